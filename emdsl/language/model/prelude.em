# The built-in scalar distributions. The compiler knows nothing about them beyond these lines.
# An argument that ends in = must be named, because textbooks disagree about it.
# A law has no cdf where no formula keeps its digits in both tails. It is then integrated.

distribution Bernoulli(x | p : probability) on counts(0, 1)
    logpdf x * log(p) + (1 - x) * log(1 - p)

distribution Binomial(x | n : counts, p : probability) on counts(0, n)
    logpdf lgamma(n + 1) - lgamma(x + 1) - lgamma(n - x + 1) + x * log(p) + (n - x) * log(1 - p)
    cdf 1 - betainc(x + 1, n - x, p)

distribution Poisson(x | rate : interval(0, inf)) on counts
    logpdf x * log(rate) - rate - lgamma(x + 1)
    cdf 1 - gammainc(x + 1, rate)

distribution Geometric(x | p : probability) on counts
    logpdf log(p) + x * log(1 - p)
    cdf 1 - (1 - p)^(x + 1)

distribution Normal(x | mean, sd= : positive) on real
    logpdf -log(2 * PI) / 2 - log(sd) - (x - mean)^2 / (2 * sd^2)
    cdf Phi((x - mean) / sd)

distribution Normal(x | mean, var= : positive) on real
    logpdf -log(2 * PI) / 2 - log(var) / 2 - (x - mean)^2 / (2 * var)
    cdf Phi((x - mean) / sqrt(var))

distribution Normal(x | mean, precision= : positive) on real
    logpdf -log(2 * PI) / 2 + log(precision) / 2 - precision * (x - mean)^2 / 2
    cdf Phi((x - mean) * sqrt(precision))

distribution LogNormal(x | mean, sd= : positive) on positive
    logpdf -log(x) - log(2 * PI) / 2 - log(sd) - (log(x) - mean)^2 / (2 * sd^2)
    cdf Phi((log(x) - mean) / sd)

distribution LogNormal(x | mean, var= : positive) on positive
    logpdf -log(x) - log(2 * PI) / 2 - log(var) / 2 - (log(x) - mean)^2 / (2 * var)
    cdf Phi((log(x) - mean) / sqrt(var))

distribution LogNormal(x | mean, precision= : positive) on positive
    logpdf -log(x) - log(2 * PI) / 2 + log(precision) / 2 - precision * (log(x) - mean)^2 / 2
    cdf Phi((log(x) - mean) * sqrt(precision))

distribution Gamma(x | shape : positive, rate= : positive) on positive
    logpdf shape * log(rate) - lgamma(shape) + (shape - 1) * log(x) - rate * x
    cdf gammainc(shape, rate * x)

distribution Gamma(x | shape : positive, scale= : positive) on positive
    logpdf -shape * log(scale) - lgamma(shape) + (shape - 1) * log(x) - x / scale
    cdf gammainc(shape, x / scale)

distribution InverseGamma(x | shape : positive, scale= : positive) on positive
    logpdf shape * log(scale) - lgamma(shape) - (shape + 1) * log(x) - scale / x
    cdf 1 - gammainc(shape, scale / x)

distribution Exponential(x | rate= : positive) on interval(0, inf)
    logpdf log(rate) - rate * x
    cdf 1 - exp(-rate * x)

distribution Exponential(x | scale= : positive) on interval(0, inf)
    logpdf -log(scale) - x / scale
    cdf 1 - exp(-x / scale)

distribution Beta(x | a : positive, b : positive) on interval(0, 1)
    logpdf lgamma(a + b) - lgamma(a) - lgamma(b) + (a - 1) * log(x) + (b - 1) * log(1 - x)
    cdf betainc(a, b, x)

distribution Uniform(x | a, b) on interval(a, b)
    logpdf -log(b - a)
    cdf (x - a) / (b - a)

distribution NegativeBinomial(x | mean= : positive, size= : positive) on counts
    logpdf lgamma(x + size) - lgamma(size) - lgamma(x + 1) - size * log(1 + mean / size)
        + x * (log(mean) - log(size + mean))
    cdf 1 - betainc(x + 1, size, mean / (size + mean))

distribution Weibull(x | shape : positive, scale= : positive) on positive
    logpdf log(shape) - log(scale) + (shape - 1) * (log(x) - log(scale)) - exp(shape * (log(x) - log(scale)))
    cdf 1 - exp(-exp(shape * (log(x) - log(scale))))

distribution LogLogistic(x | shape : positive, scale= : positive) on positive
    logpdf log(shape) - log(x) + log(logistic(shape * (log(x) - log(scale))))
        + log(logistic(shape * (log(scale) - log(x))))
    cdf logistic(shape * (log(x) - log(scale)))

distribution StudentT(x | df : positive, location, scale= : positive) on real
    logpdf lgamma((df + 1) / 2) - lgamma(df / 2) - log(df * PI) / 2 - log(scale)
        - (df + 1) / 2 * log(1 + (x - location)^2 / (df * scale^2))

distribution Laplace(x | location, scale= : positive) on real
    logpdf -log(2 * scale) - abs(x - location) / scale

# An angle may be given in any turn. The density integrates to one over each.
distribution VonMises(x | mean, concentration= : positive) on real
    logpdf concentration * cos(x - mean) - log(2 * PI) - log(besseli(0, concentration))
