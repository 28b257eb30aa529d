"""The one training loop, with its devices, precision, feature cache and processes."""
