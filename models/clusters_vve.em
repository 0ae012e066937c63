# VVE: ellipsoids of one orientation, and varying volume and shape.
# The columns of U are the principal axes, along which each class has its own variances.
const K = 2

param pi[K]        : simplex
param mu[K, D]     : real
param U[D, A]      : orthogonal
param sigma2[K, A] : positive

let Sigma[k in K] = U @ diag(sigma2[k]) @ transpose(U)

latent   z    ~ Categorical(pi)
observed x[D] ~ MvNormal(mu[z], Sigma[z])
