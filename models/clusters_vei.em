# VEI: along the columns, of one shape and varying volume.
# The classes' variances are in proportion.
const K = 2

param pi[K]     : simplex
param mu[K, D]  : real
param shape[D]  : unit_product
param volume[K] : positive

latent   z         ~ Categorical(pi)
observed x[d in D] ~ Normal(mu[z, d], var=volume[z] * shape[d])
