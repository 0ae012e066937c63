# EII: spheres of one size.
# One variance serves all classes and columns.
const K = 2

param pi[K]    : simplex
param mu[K, D] : real
param sigma2   : positive

latent   z         ~ Categorical(pi)
observed x[d in D] ~ Normal(mu[z, d], var=sigma2)
