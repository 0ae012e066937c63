# A first-order autoregression about a mean, seen with noise. It starts from its stationary distribution.
param mu  : real
param phi : interval(-1, 1)
param q   : positive
param r   : positive

latent   x ~ Markov(Normal(0, var=q / (1 - phi^2)), Normal(phi * previous(x), var=q))
observed y ~ Normal(mu + x, var=r)
