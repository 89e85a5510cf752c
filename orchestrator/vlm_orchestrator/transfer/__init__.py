"""Results in and out, in the files that each benchmark's own scripts write."""
