"""Numerical methods on plain arrays. They know nothing of models, and emitted modules carry copies of some."""
