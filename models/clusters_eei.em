# EEI: along the columns, of one volume and shape.
# Each column has one variance for all classes.
const K = 2

param pi[K]     : simplex
param mu[K, D]  : real
param sigma2[D] : positive

latent   z         ~ Categorical(pi)
observed x[d in D] ~ Normal(mu[z, d], var=sigma2[d])
