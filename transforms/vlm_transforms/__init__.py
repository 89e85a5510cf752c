"""Pixels: the changes, trials and pictures of KiVA, and drawn scenes."""
