# Hamilton's model: the mean switches between regimes, and the distance from it is an autoregression.
param A[2, 2] : simplex
param mu[2]   : real
param phi     : real
param sigma   : positive

latent   z ~ Markov(stationary(A), A)
observed y ~ Normal(mu[z] + phi * (previous(y) - mu[previous(z)]), sd=sigma)
