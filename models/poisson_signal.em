# A Poisson signal over a background whose rate b is known. Only the sum of the two counts is seen.
param lambda : positive

data     b
latent   s ~ Poisson(lambda)
latent   e ~ Poisson(b)
observed y ~ Point(s + e)
