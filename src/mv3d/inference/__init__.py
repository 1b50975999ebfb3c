"""A loaded network, and shapes or batches, to outputs."""
