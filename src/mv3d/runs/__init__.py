"""A run's files, and the devices that its network runs on."""
