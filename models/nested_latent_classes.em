# Latent classes at three levels: a region's type shapes its schools', and a school's its pupils'.
const T = 2
const S = 2
const K = 2
param top[T]       : simplex
param middle[T, S] : simplex
param low[S, K]    : simplex
param p[K, D]      : probability

latent   u per region         ~ Categorical(top)
latent   w per region, school ~ Categorical(middle[u])
latent   z                    ~ Categorical(low[w])
observed x[d in D]            ~ Bernoulli(p[z, d])
