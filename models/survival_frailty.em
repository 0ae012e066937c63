# Proportional hazards on a Weibull baseline. The rows of a group share a gamma frailty, whose variance is 1 / nu.
distribution Hazard(t | k : positive, r : positive) on positive
    pdf r * k * t^(k - 1) * exp(-r * t^k)
    cdf 1 - exp(-r * t^k)

param nu    : positive
param shape : positive
param a     : real
param b[P]  : real

data     event
data     x[P]
latent   w per group ~ Gamma(nu, rate=nu)
observed time ~ Censored(Hazard(shape, w * exp(a + b @ x)), event=event)
