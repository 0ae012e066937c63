# ARMA(1, 1) about a mean, with its exact likelihood. The states are an autoregression and its value in the row before.
param mu    : real
param phi   : interval(-1, 1)
param theta : interval(-1, 1)
param v     : positive

latent   before ~ Markov(Normal(0, var=v / (1 - phi^2)), Point(previous(x)))
latent   x      ~ Markov(Normal(phi * before, var=v), Normal(phi * previous(x), var=v))
observed y      ~ Point(mu + x + theta * before)
