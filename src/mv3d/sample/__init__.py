"""Surface in, points out."""
