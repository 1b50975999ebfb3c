"""A run and new meshes to answers. Here the two stages meet: it both renders and runs a network."""
