# Repeated counts that vary more than a Poisson's, with a random intercept for each group.
param a    : real
param b[P] : real
param tau2 : positive
param size : positive

data     x[P]
latent   u per group ~ Normal(0, var=tau2)
observed y ~ NegativeBinomial(mean=exp(a + b @ x + u), size=size)
