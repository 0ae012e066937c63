# Several series share one factor, which is an autoregression.
param mu[D]     : real
param lambda[D] : real
param psi[D]    : positive
param phi       : real

latent   f         ~ Markov(Normal(0, var=1), Normal(phi * previous(f), var=1))
observed y[d in D] ~ Normal(mu[d] + lambda[d] * f, var=psi[d])
