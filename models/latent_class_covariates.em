# Latent class analysis in which covariates change the odds of each class.
const K = 2

param a[K]       : real
param b[K, P]    : real
param p[K, D, C] : simplex

let odds_ratio[k in K, j in P] = exp(b[k, j])

data     w[P]
latent   z         ~ Categorical(softmax(a + b @ w))
observed x[d in D] ~ Categorical(p[z, d])
