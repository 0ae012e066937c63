# Repeated ratings on an ordered scale, with a random intercept for each group.
param cuts[C - 1] : ordered
param b[P]        : real
param tau2        : positive

data     x[P]
latent   u per group ~ Normal(0, var=tau2)
observed y ~ OrderedLogistic(b @ x + u, cuts)
