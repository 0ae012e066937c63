# VII: spheres of varying size.
# Each class has one variance for all columns.
const K = 2

param pi[K]     : simplex
param mu[K, D]  : real
param sigma2[K] : positive

latent   z         ~ Categorical(pi)
observed x[d in D] ~ Normal(mu[z, d], var=sigma2[z])
