# Test items that differ in how sharply they discriminate (a) and in how easy they are (b).
param a[D] : real
param b[D] : real

latent   ability   ~ Normal(0, var=1)
observed x[d in D] ~ Bernoulli(logistic(b[d] + a[d] * ability))

let difficulty[d in D] = -b[d] / a[d]
