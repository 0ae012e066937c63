# A level that wanders, seen with noise. Nothing is known of where it begins.
const spread = inf
param q : positive
param r : positive

latent   level ~ Markov(Normal(0, sd=spread), Normal(previous(level), var=q))
observed y     ~ Normal(level, var=r)
