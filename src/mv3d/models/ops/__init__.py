"""Fast forms of layers. Each has a literal twin in the tests."""
