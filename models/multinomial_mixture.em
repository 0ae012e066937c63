# Classes of counts over several categories, such as the words of documents.
const K = 2

param pi[K]   : simplex
param p[K, D] : simplex

latent   z    ~ Categorical(pi)
observed x[D] ~ Multinomial(p[z])
