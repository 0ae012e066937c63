# A joint latent class model. A subject's class sets both the course of a marker over the visits and the time to an event.
const K = 2

param pi[K]    : simplex
param a[K]     : real
param b[K]     : real
param v        : positive
param shape    : positive
param scale[K] : positive

data     visit
data     event
latent   z    per subject ~ Categorical(pi)
observed y                ~ Normal(a[z] + b[z] * visit, var=v)
observed time per subject ~ Censored(Weibull(shape, scale=scale[z]), event=event)
