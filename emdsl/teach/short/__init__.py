"""The lesson's algorithm as a student would write it in NumPy: one line for each equation, and rows first."""
