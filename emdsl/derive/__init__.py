"""From a model to its EM algorithm. Nothing here knows a distribution by name: it reads log-densities."""
