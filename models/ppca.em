# Probabilistic principal components.
# Q directions explain the columns up to one noise variance. Cells may be missing.
const Q = 2

param mu[D]   : real
param W[D, Q] : real
param sigma2  : positive

latent   f[q in Q] ~ Normal(0, var=1)
observed x[d in D] ~ Normal(mu[d] + W[d] @ f, var=sigma2)
