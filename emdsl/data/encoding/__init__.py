"""Cells as the arrays of a model's variables: the levels and sizes, then each batch, with every value checked."""
