"""Text to verdicts: choices, claims and judges."""
