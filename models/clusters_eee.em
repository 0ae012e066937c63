# EEE: ellipsoids that are all alike.
# The classes share one covariance matrix.
const K = 2

param pi[K]       : simplex
param mu[K, D]    : real
param Sigma[D, D] : covariance

latent   z    ~ Categorical(pi)
observed x[D] ~ MvNormal(mu[z], Sigma)
