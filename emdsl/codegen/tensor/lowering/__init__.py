"""A derivation as a tensor program."""
