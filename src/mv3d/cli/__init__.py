"""Flags in, one pipeline call, a result printed."""
