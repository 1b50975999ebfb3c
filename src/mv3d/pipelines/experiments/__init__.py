"""Commands that train or score many times, for one table."""
