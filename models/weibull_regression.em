# Accelerated failure times: the covariates stretch a Weibull lifetime. The event is 1 where it was seen, else 0.
param shape : positive
param a     : real
param b[P]  : real

data     event
data     x[P]
observed time ~ Censored(Weibull(shape, scale=exp(a + b @ x)), event=event)

let hazard_ratio[j in P] = exp(-shape * b[j])
