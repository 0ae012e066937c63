# The Rasch model: the log odds of a right answer are a person's ability plus the item's easiness.
param b[D]   : real
param sigma2 : positive

latent   ability   ~ Normal(0, var=sigma2)
observed x[d in D] ~ Bernoulli(logistic(b[d] + ability))
