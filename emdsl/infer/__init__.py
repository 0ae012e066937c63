"""Judges a maximum: its dimension, its one conventional form, its edges, and its standard errors."""
