# Test items that can be guessed. The data say little of the chance c, so its prior has its mode at one in five.
param a[D] : real
param b[D] : real
param c[D] : probability ~ Beta(5, 17)

latent   ability   ~ Normal(0, var=1)
observed x[d in D] ~ Bernoulli(c[d] + (1 - c[d]) * logistic(b[d] + a[d] * ability))
