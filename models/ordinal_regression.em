# Proportional odds, for an outcome with ordered levels.
# Give the order of labels with --levels. For a probit model write OrderedProbit.
param cuts[C - 1] : ordered
param b[P]        : real

let odds_ratio[j in P] = exp(b[j])

data     x[P]
observed y ~ OrderedLogistic(b @ x, cuts)
