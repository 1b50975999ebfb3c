"""Shards to a run. It never imports OpenGL."""
