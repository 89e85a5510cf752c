"""Showing runs and their results to people."""
