# VVI: along the columns, of varying volume and shape.
# Each class has a variance for each column.
const K = 2

param pi[K]        : simplex
param mu[K, D]     : real
param sigma2[K, D] : positive

latent   z         ~ Categorical(pi)
observed x[d in D] ~ Normal(mu[z, d], var=sigma2[z, d])
