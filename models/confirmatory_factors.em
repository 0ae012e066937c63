# Confirmatory factor analysis.
# Each column measures one of F correlated factors: column d measures factor[d].
const F = 3
const D = 9
const factor = [1, 1, 1, 2, 2, 2, 3, 3, 3]

param mu[D]   : real
param w[D]    : real
param psi[D]  : positive
param C[F, F] : correlation

let measures[d in D, q in F] = factor[d] == q

latent   f[F]      ~ MvNormal(0, C)
observed x[d in D] ~ Normal(mu[d] + w[d] * (measures[d] @ f), var=psi[d])
