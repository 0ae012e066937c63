# A level that wanders, seen with noise. Set the first level's spread well above the size of the data.
const spread = 1000
param q : positive
param r : positive

latent   level ~ Markov(Normal(0, sd=spread), Normal(previous(level), var=q))
observed y     ~ Normal(level, var=r)
