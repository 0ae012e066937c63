# The zero-truncated Poisson: a count of zero leaves no row. EM treats those rows as missing data.
param lambda : positive

observed y ~ Truncated(Poisson(lambda), lower=1)
