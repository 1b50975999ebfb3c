"""Shape search: the index, and its ranking. The name `mv3d.search` belongs to the function."""
