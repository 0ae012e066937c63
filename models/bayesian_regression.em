# Bayesian linear regression, or ridge regression with its penalty estimated.
# The weights w are one draw for the whole table. EM finds their variance and that of the noise.
param a      : real
param tau2   : positive
param sigma2 : positive

data     x[P]
latent   w[P] once ~ MvNormal(0, tau2)
observed y         ~ Normal(a + w @ x, var=sigma2)
