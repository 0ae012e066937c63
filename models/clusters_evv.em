# EVV: ellipsoids of one volume, and varying shape and orientation.
# The classes' covariance matrices have the same determinant.
const K = 2

param pi[K]          : simplex
param mu[K, D]       : real
param shape[K, D, D] : unit_determinant
param volume         : positive

latent   z    ~ Categorical(pi)
observed x[D] ~ MvNormal(mu[z], volume * shape[z])
