# Those with z = 0 are cured, and never have the event. The covariates set the log odds of not being cured.
param a     : real
param b[P]  : real
param shape : positive
param scale : positive

data     event
data     x[P]
latent   z    ~ Bernoulli(logistic(a + b @ x))
observed time ~ Censored(Cases(z + 1, Point(inf), Weibull(shape, scale=scale)), event=event)
