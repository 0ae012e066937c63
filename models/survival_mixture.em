# Right-censored lifetimes from K kinds of unit, each with a Weibull distribution of its own.
const K = 2

param pi[K]    : simplex
param shape[K] : positive
param scale[K] : positive

data     event
latent   z    ~ Categorical(pi)
observed time ~ Censored(Weibull(shape[z], scale=scale[z]), event=event)
