# EVI: along the columns, of one volume and varying shape.
# The product of the variances is the same in each class.
const K = 2

param pi[K]       : simplex
param mu[K, D]    : real
param shape[K, D] : unit_product
param volume      : positive

latent   z         ~ Categorical(pi)
observed x[d in D] ~ Normal(mu[z, d], var=volume * shape[z, d])
