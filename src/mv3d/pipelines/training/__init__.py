"""The training stage: shards to a run, and a run to scores. It never imports OpenGL."""
