"""Formulas as rows of symbols, and documents in each format."""
