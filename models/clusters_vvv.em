# VVV: ellipsoids of any volume, shape and orientation.
# Each class has its own covariance matrix.
const K = 2

param pi[K]          : simplex
param mu[K, D]       : real
param Sigma[K, D, D] : covariance

latent   z    ~ Categorical(pi)
observed x[D] ~ MvNormal(mu[z], Sigma[z])
