# Samejima's graded response model: ordered answers, each item with a slope and cuts of its own.
param a[D]           : real
param cuts[D, C - 1] : ordered

latent   trait     ~ Normal(0, var=1)
observed x[d in D] ~ OrderedLogistic(a[d] * trait, cuts[d])
