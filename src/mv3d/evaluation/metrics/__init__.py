"""Scores, as functions over arrays."""
