# Concentrations, each with the limit of its assay. A value at or below its limit was not detected.
param mu    : real
param sigma : positive

data     limit
observed y ~ Censored(LogNormal(mu, sd=sigma), lower=limit)
