# Counts in two parts: a logistic regression for whether there is any, and a Poisson one for how many if there is.
param g0   : real
param g[P] : real
param b0   : real
param b[P] : real

data     x[P]
latent   z ~ Bernoulli(logistic(g0 + g @ x))
observed y ~ Cases(z + 1, Point(0), Truncated(Poisson(exp(b0 + b @ x)), lower=1))
