"""The dataset format: folder layouts, the catalog, shards and their receipts."""
