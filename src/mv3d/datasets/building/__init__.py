"""Filling a column's shards, on this machine or on Ray."""
