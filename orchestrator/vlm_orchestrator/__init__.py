"""Evaluate vision-language models."""
