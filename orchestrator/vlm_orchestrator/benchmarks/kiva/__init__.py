"""KiVA: visual analogies, from naming a change to applying it."""
