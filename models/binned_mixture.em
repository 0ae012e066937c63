# A normal mixture fitted to a histogram: a row for each bin, with its count as --weights. An empty end is open.
const K = 2

param pi[K]    : simplex
param mu[K]    : real
param sigma[K] : positive

latent   z ~ Categorical(pi)
observed y ~ IntervalCensored(Normal(mu[z], sd=sigma[z])) from low, high
