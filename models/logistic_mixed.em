# Repeated yes-or-no outcomes, with a random intercept for each group.
param a    : real
param b[P] : real
param tau2 : positive

data     x[P]
latent   u per group ~ Normal(0, var=tau2)
observed y ~ Bernoulli(logistic(a + b @ x + u))
