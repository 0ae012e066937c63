"""The checked, frozen model: how it is built from a syntax tree, and draws from it."""
