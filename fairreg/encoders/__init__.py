"""Base classes that spare an encoder's author the preprocessing."""
