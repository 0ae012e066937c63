# Counts whose rates differ from row to row, by a normal distribution on the log scale.
param mu     : real
param sigma2 : positive

latent   u ~ Normal(mu, var=sigma2)
observed y ~ Poisson(exp(u))
