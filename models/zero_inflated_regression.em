# Poisson regression with too many zeros.
# The covariates x set the rate, and w the odds of a row that can only be zero.
param a    : real
param b[P] : real
param c    : real
param g[Q] : real

let rate_ratio[j in P] = exp(b[j])
let odds_ratio[j in Q] = exp(g[j])

data     x[P]
data     w[Q]
latent   zero ~ Bernoulli(logistic(c + g @ w))
observed y    ~ Cases(zero + 1, Poisson(exp(a + b @ x)), Point(0))
