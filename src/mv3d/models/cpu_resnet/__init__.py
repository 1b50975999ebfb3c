"""A ResNet's training pass for CPUs without a half type. Activations are float32, contiguous and (N, H, W, C)."""
