"""Real unknowns in which the log joint is quadratic, or is taken to be."""
