"""A tensor program as a NumPy module that stands alone."""
