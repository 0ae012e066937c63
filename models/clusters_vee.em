# VEE: ellipsoids of one shape and orientation, and varying volume.
# The classes' covariance matrices are in proportion.
const K = 2

param pi[K]       : simplex
param mu[K, D]    : real
param shape[D, D] : unit_determinant
param volume[K]   : positive

latent   z    ~ Categorical(pi)
observed x[D] ~ MvNormal(mu[z], volume[z] * shape)
