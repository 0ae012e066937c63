# EVE: ellipsoids of one volume and orientation, and varying shape.
# The columns of U are the principal axes of every class.
const K = 2

param pi[K]       : simplex
param mu[K, D]    : real
param U[D, A]     : orthogonal
param shape[K, A] : unit_product
param volume      : positive

let Sigma[k in K] = volume * U @ diag(shape[k]) @ transpose(U)

latent   z    ~ Categorical(pi)
observed x[D] ~ MvNormal(mu[z], Sigma[z])
