# Yes or no, for rows in classes in schools. The two levels are integrated by quadrature, one inside the other.
param alpha    : real
param beta[P]  : real
param v_school : positive
param v_class  : positive

data     x[P]
latent   u per school        ~ Normal(0, var=v_school)
latent   w per school, class ~ Normal(0, var=v_class)
observed y                   ~ Bernoulli(logistic(alpha + x @ beta + u + w))
