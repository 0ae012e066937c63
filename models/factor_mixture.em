# A mixture of factor analysers.
# Clusters in many dimensions, each stretched along a few directions of its own.
const K = 2
const Q = 1

param pi[K]      : simplex
param mu[K, D]   : real
param W[K, D, Q] : real
param psi[D]     : positive

latent   z         ~ Categorical(pi)
latent   f[q in Q] ~ Normal(0, var=1)
observed x[d in D] ~ Normal(mu[z, d] + W[z, d] @ f, var=psi[d])
