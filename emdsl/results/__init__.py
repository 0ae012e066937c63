"""A fit, and what can be done with one: summaries, standard errors, selection, prediction, sampling, plots."""
