"""The offline stage: meshes to shards. It never imports torch."""
