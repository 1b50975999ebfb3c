"""What people look at while and after a command runs."""
