# K kinds of person, each of which finds other items easy.
const K = 2

param pi[K]     : simplex
param b[K, D]   : real
param sigma2[K] : positive

latent   z         ~ Categorical(pi)
latent   ability   ~ Normal(0, var=sigma2[z])
observed x[d in D] ~ Bernoulli(logistic(b[z, d] + ability))
