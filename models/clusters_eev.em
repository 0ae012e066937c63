# EEV: ellipsoids of one volume and shape, and varying orientation.
# The columns of U[k] are the principal axes of class k, along which all have the same variances.
const K = 2

param pi[K]      : simplex
param mu[K, D]   : real
param U[K, D, A] : orthogonal
param sigma2[A]  : positive

let Sigma[k in K] = U[k] @ diag(sigma2) @ transpose(U[k])

latent   z    ~ Categorical(pi)
observed x[D] ~ MvNormal(mu[z], Sigma[z])
