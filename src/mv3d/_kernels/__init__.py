"""What every numba kernel is built with."""
