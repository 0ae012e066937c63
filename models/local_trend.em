# A level and its slope both wander. Set their first spread well above the size of the data.
const spread = 1000
param q_level : positive
param q_slope : positive
param r       : positive

latent   slope ~ Markov(Normal(0, sd=spread), Normal(previous(slope), var=q_slope))
latent   level ~ Markov(Normal(0, sd=spread), Normal(previous(level) + previous(slope), var=q_level))
observed y     ~ Normal(level, var=r)
