# A level, a slope and a season all wander: Harvey's basic structural model. Nothing is known of where they begin.
const period = 12
const spread = inf
param q_level  : positive
param q_slope  : positive
param q_season : positive
param r        : positive

latent   slope  ~ Markov(Normal(0, sd=spread), Normal(previous(slope), var=q_slope))
latent   level  ~ Markov(Normal(0, sd=spread), Normal(previous(level) + previous(slope), var=q_level))
latent   season ~ Markov(Normal(0, sd=spread), Normal(-sum(previous(season, k) for k in period - 1), var=q_season))
observed y      ~ Normal(level + season, var=r)
