"""One module for each command, which reads as that command's outline."""
