# Lifetimes with several causes of failure.
# The shape does not separate from the data, so it is updated by Newton steps over the rows.
distribution Weibull(t | shape, scale) on positive
    pdf shape / scale * (t / scale)^(shape - 1) * exp(-(t / scale)^shape)

const K = 2

param pi[K]    : simplex
param shape[K] : positive
param scale[K] : positive

latent   z ~ Categorical(pi)
observed t ~ Weibull(shape[z], scale[z])
