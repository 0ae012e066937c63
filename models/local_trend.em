# A level and its slope both wander. Nothing is known of where they begin.
const spread = inf
param q_level : positive
param q_slope : positive
param r       : positive

latent   slope ~ Markov(Normal(0, sd=spread), Normal(previous(slope), var=q_slope))
latent   level ~ Markov(Normal(0, sd=spread), Normal(previous(level) + previous(slope), var=q_level))
observed y     ~ Normal(level, var=r)
