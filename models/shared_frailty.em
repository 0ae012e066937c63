# Waiting times with a shared frailty.
# All rows of a cluster have their hazard multiplied by one gamma variable of mean one.
param rate : positive
param r    : positive

latent   h per cluster ~ Gamma(r, rate=r)
observed time          ~ Exponential(rate=rate * h)
