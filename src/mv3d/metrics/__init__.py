"""Classification and retrieval scores: arrays in, numbers out."""
