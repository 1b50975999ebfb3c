"""A run, or any model's predictions, to scores and reports."""
