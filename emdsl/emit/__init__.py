"""A derivation as a NumPy module."""
