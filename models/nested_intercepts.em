# Three levels: rows in classes in schools. Class 1 of one school is not class 1 of another.
param mu       : real
param v_school : positive
param v_class  : positive
param v        : positive

latent   u per school        ~ Normal(0, var=v_school)
latent   w per school, class ~ Normal(0, var=v_class)
observed y                   ~ Normal(mu + u + w, var=v)
