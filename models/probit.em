# Probit regression by a latent utility: the answer is 1 where the utility u is above zero.
param a    : real
param b[P] : real

data     x[P]
latent   u ~ Normal(a + b @ x, sd=1)
observed y ~ Point(u > 0)
