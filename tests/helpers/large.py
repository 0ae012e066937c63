"""Models that are long or deep, as text. Each kind once made the compiler slow."""

from collections.abc import Iterable


def lines(*parts: str | Iterable[str]) -> str:
    return "\n".join(line for part in parts for line in ([part] if isinstance(part, str) else part)) + "\n"


def regression(count: int, law: str, *more: str, shape: str = "", index: str = "", domain: str = "real") -> str:
    mean = " + ".join(f"b{i}{index} * x{i}" for i in range(count))
    return lines(
        f"param a{shape} : real",
        (f"param b{i}{shape} : {domain}" for i in range(count)),
        (f"data x{i}" for i in range(count)),
        more,
        f"observed y ~ {law.format(f'a{index} + {mean}')}",
    )


def nested(depth: int, step: str, law: str = "Normal({}, sd=1)") -> str:
    lets = (f"let a{i + 1} = {step.replace('@', f'a{i}')}" for i in range(depth))
    return lines("param a0 : real", ["data x"] * ("x" in step.split()), lets, f"observed y ~ {law.format(f'a{depth}')}")


def switches(count: int) -> str:
    mean = " + ".join(f"b{i} * z{i}" for i in range(count))
    return lines(
        (f"param p{i} : probability\nparam b{i} : real\nlatent z{i} ~ Bernoulli(p{i})" for i in range(count)),
        f"param a : real\n{VARIANCE}\nobserved y ~ Normal(a + {mean}, var=s2)",
    )


def peaks(count: int, law: str, *more: str) -> str:
    mean = " + ".join(f"h{i} * exp(-(e - c{i})^2 / (2 * w{i}^2))" for i in range(count))
    declarations = (f"param h{i} : positive\nparam c{i} : real\nparam w{i} : positive" for i in range(count))
    return lines(declarations, "param bg : positive\ndata e", more, f"observed y ~ {law.format(f'bg + {mean}')}")


def fourier(count: int) -> str:
    mean = " + ".join(f"a{i} * cos({i} * w * t) + b{i} * sin({i} * w * t)" for i in range(1, count + 1))
    declarations = (f"param a{i} : real\nparam b{i} : real" for i in range(1, count + 1))
    return lines(
        declarations, VARIANCE, f"param m : real\nparam w : positive\ndata t\nobserved y ~ Normal(m + {mean}, var=s2)"
    )


def polynomial(degree: int) -> str:
    mean = " + ".join(f"b[{i + 1}] * x^{i}" for i in range(degree + 1))
    return lines(f"param b[{degree + 1}] : real", VARIANCE, f"data x\nobserved y ~ Normal({mean}, var=s2)")


def ordered_logit(levels: int, covariates: int) -> str:
    cuts = [" + ".join(["c", *(f"g{j}" for j in range(i))]) for i in range(levels - 1)]
    below = ["0", *(f"logistic({cut} - eta)" for cut in cuts), "1"]
    return lines(
        "param c : real",
        (f"param g{j} : positive" for j in range(levels - 2)),
        (f"param b{i} : real\ndata x{i}" for i in range(covariates)),
        "let eta = " + " + ".join(f"b{i} * x{i}" for i in range(covariates)),
        f"observed y ~ Categorical([{', '.join(f'{b} - {a}' for a, b in zip(below, below[1:]))}])",
    )


def genotypes(alleles: int) -> str:
    """With inbreeding."""
    cells = [
        f"p[{i}]^2 + f * p[{i}] * (1 - p[{i}])" if i == j else f"2 * p[{i}] * p[{j}] * (1 - f)"
        for i in range(1, alleles + 1)
        for j in range(i, alleles + 1)
    ]
    return lines(f"param p[{alleles}] : simplex\nparam f : probability\nobserved y ~ Categorical([{', '.join(cells)}])")


def growth(classes: int, curve: str, *more: str) -> str:
    return lines(
        f"param pi[{classes}] : simplex\nparam top : positive\nparam k : positive\nparam cv : positive",
        more,
        f"latent age ~ Categorical(pi)\nlet m = {curve}\nobserved y ~ Normal(m, var=(cv * m)^2)",
    )


VARIANCE, NORMAL = "param s2 : positive", "Normal({}, var=s2)"
CLASS = "param pi[2] : simplex\nlatent z ~ Categorical(pi)"
EFFECT = "param t2 : positive\nlatent u per g ~ Normal(0, var=t2)"
BERTALANFFY = "top * (1 - exp(-k * (age + t0)))"

LARGE = {
    **{f"normal_{n}": regression(n, NORMAL, VARIANCE) for n in (5, 12, 30, 100)},
    **{f"poisson_{n}": regression(n, "Poisson(exp(({}) / 50))") for n in (12, 100)},
    **{f"logistic_{n}": regression(n, "Bernoulli(logistic({}))") for n in (12, 100)},
    **{f"mixture_{n}": regression(n, NORMAL, VARIANCE, CLASS, shape="[2]", index="[z]") for n in (12, 100)},
    **{f"mixed_{n}": regression(n, "Normal(u + {}, var=s2)", VARIANCE, EFFECT) for n in (12, 100)},
    "robust_30": regression(30, "Normal({}, var=s2 / h)", VARIANCE, "latent h ~ Gamma(3, rate=3)"),
    "nonnegative_30": regression(30, NORMAL, VARIANCE, domain="positive"),
    "squares_7": nested(7, "@ * @ / 4 + 1/2"),
    "squares_30": nested(30, "@ * @ / 4 + 1/2"),
    "doubling_11": nested(11, "sin(@) + cos(@)"),
    "logistic_map_10": nested(10, "@ * (1 - @ / 9) + x / 9"),
    "power_1000": "param mu : real\nobserved y ~ Normal((mu + 1)^1000, sd=1)",
    "pure_power_1000": "param mu : positive\nobserved y ~ Poisson(mu^1000)",
    "shifted_power_1000": "param mu : positive\nobserved y ~ Poisson(((mu + 1)^1000 + 1)^(1/1000))",
    "falling_power_1000": "param p : probability\nobserved y ~ Bernoulli(1 - (1 - p)^1000)",
    "switches_4": switches(4),
    "switches_8": switches(8),
    "peaks_3": peaks(3, NORMAL, VARIANCE),
    "peaks_10": peaks(10, NORMAL, VARIANCE),
    "counted_peaks_10": peaks(10, "Poisson({})"),
    "fourier_12": fourier(12),
    "polynomial_15": polynomial(15),
    "ordered_logit_10": ordered_logit(10, 8),
    "genotypes_8": genotypes(8),
    "bertalanffy_4": growth(4, BERTALANFFY, "param t0 : positive"),
    "bertalanffy_8": growth(8, BERTALANFFY, "param t0 : positive"),
    "richards_8": growth(8, "top * (1 + v * exp(-k * (age - t0)))^(-1 / v)", "param t0 : real\nparam v : positive"),
    "three_point_cross": lines(
        "param r : probability\nparam s : probability\nparam e : probability",
        "let a = r * (1 - e) + e * (1 - r)\nlet b = s * (1 - e) + e * (1 - s)",
        "let u = [(1 - a)^2, 2 * a * (1 - a), a^2]\nlet v = [(1 - b)^2, 2 * b * (1 - b), b^2]",
        f"observed y ~ Categorical([{', '.join(f'u[{i}] * v[{j}]' for i in (1, 2, 3) for j in (1, 2, 3))}])",
    ),
    "items_60": lines(
        CLASS, (f"param p{i}[2] : probability\nobserved y{i} ~ Bernoulli(p{i}[z])" for i in range(60))
    ),
    "measures_90": lines(
        CLASS,
        (f"param m{i}[2] : real\nparam v{i}[2] : positive" for i in range(90)),
        (f"observed y{i} ~ Normal(m{i}[z], var=v{i}[z])" for i in range(90)),
    ),
    "indicators_20": lines(
        "latent f ~ Normal(0, var=1)",
        (f"param m{i} : real\nparam l{i} : real\nparam v{i} : positive" for i in range(20)),
        (f"observed y{i} ~ Normal(m{i} + l{i} * f, var=v{i})" for i in range(20)),
    ),
}  # fmt: skip
