# Returns whose log variance is a first-order autoregression.
param mu  : real
param phi : interval(-1, 1)
param q   : positive

latent   h ~ Markov(Normal(mu, var=q / (1 - phi^2)), Normal(mu + phi * (previous(h) - mu), var=q))
observed y ~ Normal(0, var=exp(h))
