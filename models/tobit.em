# Tobit regression: a value at the limit is known only to lie at or below it.
const L = 0

param a     : real
param b[P]  : real
param sigma : positive

data     x[P]
observed y ~ Censored(Normal(a + b @ x, sd=sigma), lower=L)
