"""The training stage: shards to a run. It never imports OpenGL."""
