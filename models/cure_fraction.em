# Class 1 is cured, and never has the event. The covariates set the log odds of being in class 2, which does.
param a     : real
param b[P]  : real
param shape : positive
param scale : positive

data     event
data     x[P]
latent   z    ~ Categorical(softmax([0, a + b @ x]))
observed time ~ Censored(Cases(z, Point(inf), Weibull(shape, scale=scale)), event=event)
