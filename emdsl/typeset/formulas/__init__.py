"""Expressions as rows of symbols, in the notation of a textbook."""
