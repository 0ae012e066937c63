# Paired comparisons: who wins, one game to a row. The teams' strengths are drawn from one population.
param advantage : real
param tau       : positive

data     home in T
data     away in T
latent   s[t in T] once ~ Normal(0, sd=tau)
observed won            ~ Bernoulli(logistic(advantage + s[home] - s[away]))
