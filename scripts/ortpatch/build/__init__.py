"""Pins -> sources -> patched tree -> objects -> wheel. Standard library only."""
