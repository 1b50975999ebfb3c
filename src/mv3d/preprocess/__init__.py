"""One shape and a column's config in, arrays out: for datasets and for inference alike. It never imports torch."""
