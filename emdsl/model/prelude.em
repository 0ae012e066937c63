# The built-in scalar distributions. The compiler knows nothing about them beyond these lines.
# An argument that ends in = must be named, because textbooks disagree about it.

distribution Bernoulli(x | p : probability) on counts(0, 1)
    logpdf x * log(p) + (1 - x) * log(1 - p)

distribution Binomial(x | n : counts, p : probability) on counts(0, n)
    logpdf lgamma(n + 1) - lgamma(x + 1) - lgamma(n - x + 1) + x * log(p) + (n - x) * log(1 - p)

distribution Poisson(x | rate : interval(0, inf)) on counts
    logpdf x * log(rate) - rate - lgamma(x + 1)

distribution Geometric(x | p : probability) on counts
    logpdf log(p) + x * log(1 - p)

distribution Normal(x | mean, sd= : positive) on real
    logpdf -log(2 * PI) / 2 - log(sd) - (x - mean)^2 / (2 * sd^2)

distribution Normal(x | mean, var= : positive) on real
    logpdf -log(2 * PI) / 2 - log(var) / 2 - (x - mean)^2 / (2 * var)

distribution Normal(x | mean, precision= : positive) on real
    logpdf -log(2 * PI) / 2 + log(precision) / 2 - precision * (x - mean)^2 / 2

distribution LogNormal(x | mean, sd= : positive) on positive
    logpdf -log(x) - log(2 * PI) / 2 - log(sd) - (log(x) - mean)^2 / (2 * sd^2)

distribution LogNormal(x | mean, var= : positive) on positive
    logpdf -log(x) - log(2 * PI) / 2 - log(var) / 2 - (log(x) - mean)^2 / (2 * var)

distribution LogNormal(x | mean, precision= : positive) on positive
    logpdf -log(x) - log(2 * PI) / 2 + log(precision) / 2 - precision * (log(x) - mean)^2 / 2

distribution Gamma(x | shape : positive, rate= : positive) on positive
    logpdf shape * log(rate) - lgamma(shape) + (shape - 1) * log(x) - rate * x

distribution Gamma(x | shape : positive, scale= : positive) on positive
    logpdf -shape * log(scale) - lgamma(shape) + (shape - 1) * log(x) - x / scale

distribution InverseGamma(x | shape : positive, scale= : positive) on positive
    logpdf shape * log(scale) - lgamma(shape) - (shape + 1) * log(x) - scale / x

distribution Exponential(x | rate= : positive) on interval(0, inf)
    logpdf log(rate) - rate * x

distribution Exponential(x | scale= : positive) on interval(0, inf)
    logpdf -log(scale) - x / scale

distribution Beta(x | a : positive, b : positive) on interval(0, 1)
    logpdf lgamma(a + b) - lgamma(a) - lgamma(b) + (a - 1) * log(x) + (b - 1) * log(1 - x)

distribution Uniform(x | a, b) on interval(a, b)
    logpdf -log(b - a)

distribution NegativeBinomial(x | mean= : positive, size= : positive) on counts
    logpdf lgamma(x + size) - lgamma(size) - lgamma(x + 1) - size * log(1 + mean / size)
        + x * (log(mean) - log(size + mean))

distribution Weibull(x | shape : positive, scale= : positive) on positive
    logpdf log(shape) - log(scale) + (shape - 1) * (log(x) - log(scale)) - exp(shape * (log(x) - log(scale)))

distribution LogLogistic(x | shape : positive, scale= : positive) on positive
    logpdf log(shape) - log(x) + log(logistic(shape * (log(x) - log(scale))))
        + log(logistic(shape * (log(scale) - log(x))))

distribution StudentT(x | df : positive, location, scale= : positive) on real
    logpdf lgamma((df + 1) / 2) - lgamma(df / 2) - log(df * PI) / 2 - log(scale)
        - (df + 1) / 2 * log(1 + (x - location)^2 / (df * scale^2))

distribution Laplace(x | location, scale= : positive) on real
    logpdf -log(2 * scale) - abs(x - location) / scale

# An angle may be given in any turn. The density integrates to one over each.
distribution VonMises(x | mean, concentration= : positive) on real
    logpdf concentration * cos(x - mean) - log(2 * PI) - log(besseli(0, concentration))
