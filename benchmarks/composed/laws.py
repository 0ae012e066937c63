"""The laws that an outcome may have, each written around a linear predictor."""

from dataclasses import dataclass, field

DENSITIES = {
    "Logistic": """distribution Logistic(x | m, s : positive) on real
    logpdf -(x - m) / s - log(s) - 2 * log(1 + exp(-(x - m) / s))
    cdf logistic((x - m) / s)""",
    "Gumbel": """distribution Gumbel(x | m, s : positive) on real
    pdf exp(-(x - m) / s - exp(-(x - m) / s)) / s""",
    "Extreme": """distribution Extreme(x | m, s : positive, xi) on real
    logpdf -log(s) - (1 + 1 / xi) * log(1 + xi * (x - m) / s) - (1 + xi * (x - m) / s)^(-1 / xi)""",
    "Rayleigh": """distribution Rayleigh(x | s) on positive
    pdf x / s^2 * exp(-x^2 / (2 * s^2))
    cdf 1 - exp(-x^2 / (2 * s^2))""",
    "Lomax": """distribution Lomax(x | k : positive, s : positive) on positive
    pdf k / s * (1 + x / s)^(-k - 1)
    cdf 1 - (1 + x / s)^(-k)""",
    "Wald": """distribution Wald(x | m : positive, k : positive) on positive
    pdf sqrt(k / (2 * PI * x^3)) * exp(-k * (x - m)^2 / (2 * m^2 * x))""",
    "Kumaraswamy": """distribution Kumaraswamy(x | a : positive, b : positive) on interval(0, 1)
    pdf a * b * x^(a - 1) * (1 - x^a)^(b - 1)
    cdf 1 - (1 - x^a)^b""",
    "Maxwell": """distribution Maxwell(x | m : positive, nu : positive) on counts(0, 12)
    logpdf x * log(m) - nu * lgamma(x + 1) - log(sum(m^(j - 1) * exp(-nu * lgamma(j)) for j in 13))""",
    "Lindley": """distribution Lindley(x | t : positive) on counts
    pdf t^2 * (x + t + 2) / (t + 1)^(x + 3)""",
}

# The values that a law of each kind usually gives: a low one, a high one, and one for a point mass.
LANDMARKS = {"real": (-0.5, 1.5, 0), "positive": (0.4, 2.5, 0), "share": (0.2, 0.8, 0), "count": (1, 4, 0)}


@dataclass(frozen=True)
class Law:
    """In its text, `{eta}` is the predictor, and `{w}` a factor for a positive latent. `#` is the outcome's name."""

    kind: str  # one of `LANDMARKS`, or "angle", "label" or "vector"
    text: str
    params: dict[str, tuple[str, object]] = field(default_factory=dict)  # each with its declaration and its true value
    weight: float = 1  # how often it is drawn
    columns: int = 0  # that it draws together

    @property
    def name(self) -> str:
        return self.text.partition("(")[0]


SCALE, SHAPE = {"s#": (": positive", 0.8)}, {"k#": (": positive", 2.5)}
CUTS = {"cuts#": ("[3] : ordered", [-1, 0.2, 1.3])}
MATRIX = {"S#": ("[2, 2] : covariance", [[1, 0.3], [0.3, 0.6]]), "m#": (": real", 0.5)}

LAWS = [
    Law("real", "Normal({eta}, sd=s#)", SCALE, 4),
    Law("real", "Normal({eta}, var=s#)", SCALE, 4),
    Law("real", "Normal({eta}, precision=k#{w})", SHAPE, 3),
    Law("real", "StudentT(k#, {eta}, scale=s#)", {"k#": (": positive", 4), **SCALE}, 0.7),
    Law("real", "Laplace({eta}, scale=s#)", SCALE, 0.5),
    Law("real", "Logistic({eta}, s#)", SCALE),
    Law("real", "Gumbel({eta}, s#)", SCALE, 0.5),
    Law("real", "Extreme({eta}, s#, xi#)", {"xi#": (": real init 0.1", 0.15), **SCALE}, 0.4),
    Law("angle", "VonMises({eta}, concentration=k#)", SHAPE, 0.5),
    Law("positive", "LogNormal({eta}, sd=s#)", SCALE, 2),
    Law("positive", "Exponential(rate=exp({eta}){w})", {}, 2),
    Law("positive", "Gamma(k#, rate=k# * exp({eta}){w})", SHAPE),
    Law("positive", "InverseGamma(k#, scale=exp({eta}){w})", SHAPE, 0.5),
    Law("positive", "Weibull(k#, scale=exp({eta}))", {"k#": (": positive", 1.4)}, 2),
    Law("positive", "LogLogistic(k#, scale=exp({eta}))", SHAPE),
    Law("positive", "Rayleigh(exp({eta}))", {}, 0.7),
    Law("positive", "Lomax(k#, 2 * exp({eta}))", SHAPE, 0.5),
    Law("positive", "Wald(exp({eta}), k#)", SHAPE, 0.5),
    Law("share", "Beta(k# * logistic({eta}), k# * (1 - logistic({eta})))", {"k#": (": positive", 6)}),
    Law("share", "Kumaraswamy(k#, 0.5 + exp({eta}))", {"k#": (": positive", 1.5)}, 0.5),
    Law("count", "Poisson(2 * exp({eta}){w})", {}, 3),
    Law("count", "NegativeBinomial(mean=2 * exp({eta}), size=k#)", SHAPE),
    Law("count", "Geometric(logistic({eta} - 1))"),
    Law("count", "Binomial(6, logistic({eta}))", {}, 1.5),
    Law("count", "Maxwell(2 * exp({eta}), k#)", {"k#": (": positive", 1.2)}, 0.5),
    Law("count", "Lindley(exp({eta}) / 2)", {}, 0.5),
    Law("label", "Bernoulli(logistic({eta}))", {}, 1.5),
    Law("label", "Bernoulli(Phi({eta}))", {}, 0.5),
    Law("label", "Categorical(softmax([0, {eta}, m#]))", {"m#": (": real", 0.3)}, 0.7),
    Law("label", "OrderedLogistic({eta}, cuts#)", CUTS),
    Law("label", "OrderedProbit({eta}, cuts#)", CUTS, 0.7),
    Law("vector", "MvNormal([{eta}, m#], S#)", MATRIX, 1.5, columns=2),
    Law("vector", "Dirichlet([2 * exp({eta}), k#, 3])", SHAPE, 0.4, columns=3),
    Law("vector", "Multinomial(softmax([0, {eta}, m#]))", {"m#": (": real", 0.3)}, 0.4, columns=3),
]
