# People answer items, one answer to a row, and both are drawn from populations. By Laplace's approximation.
param mu       : real
param v_person : positive
param v_item   : positive

latent   u per person ~ Normal(0, var=v_person)
latent   w per item   ~ Normal(0, var=v_item)
observed y            ~ Bernoulli(logistic(mu + u + w))
