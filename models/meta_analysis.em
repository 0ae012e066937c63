# Random-effects meta-analysis.
# Each study reports an effect y with a known variance v; the true effects vary around mu.
param mu   : real
param tau2 : positive

data     v
latent   effect ~ Normal(mu, var=tau2)
observed y      ~ Normal(effect, var=v)
