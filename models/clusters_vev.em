# VEV: ellipsoids of one shape, and varying volume and orientation.
# The columns of U[k] are the principal axes of class k.
const K = 2

param pi[K]      : simplex
param mu[K, D]   : real
param U[K, D, A] : orthogonal
param shape[A]   : unit_product
param volume[K]  : positive

let Sigma[k in K] = volume[k] * U[k] @ diag(shape) @ transpose(U[k])

latent   z    ~ Categorical(pi)
observed x[D] ~ MvNormal(mu[z], Sigma[z])
