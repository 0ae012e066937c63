# Raters score items, and each has an effect of its own. Not every rater need see every item.
param mu      : real
param v_rater : positive
param v_item  : positive
param v       : positive

latent   u per rater ~ Normal(0, var=v_rater)
latent   w per item  ~ Normal(0, var=v_item)
observed y           ~ Normal(mu + u + w, var=v)
