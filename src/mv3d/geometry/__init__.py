"""Meshes, readers, normalisation and camera rigs: pure functions over arrays."""
