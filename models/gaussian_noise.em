# Gaussian clusters of any shape, in uniform noise.
# The noise fills the box from low to high. These suit standardised columns; for others give
# the corners, as in --set low=[1,40] --set high=[6,100]. No row outside the box is noise.
const K    = 2
const low  = -5
const high = 5

param noise          : probability
param pi[K]          : simplex
param mu[K, D]       : real
param Sigma[K, D, D] : covariance

latent   noisy ~ Bernoulli(noise)
latent   z     ~ Categorical(pi)
observed x[D]  ~ Cases(noisy + 1, MvNormal(mu[z], Sigma[z]), Uniform(low, high))
