"""A model from a seed: latents, then outcomes that use them, then the ways in which those are recorded."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import emdsl
from composed.laws import DENSITIES, LANDMARKS, LAWS, Law

Table = dict[str, np.ndarray]
ROWS, GROUP_ROWS = 144, 6
SLOPE = " + b * x"  # without it, a model is one that it contains


@dataclass(frozen=True)
class Latent:
    lines: str
    effect: str  # what it adds to a predictor. Without one, it is a factor
    params: dict[str, tuple[str, object]]
    weight: float = 1
    dimensions: int = 0  # of the integral over it
    selector: str = ""  # 1 or 2, for `Cases`


SHARES, CONTRAST = {"pi": ("[K] : simplex", [0.4, 0.6])}, {"c": (": real", 1.6)}
MOVES = {"A": ("[2, 2] : simplex", [[0.85, 0.15], [0.2, 0.8]])}
TAU, NOISE, SHAPE = {"tau": (": positive", 0.6)}, {"q": (": positive", 0.4)}, {"nu": (": positive", 4)}
PHI = {"phi": (": interval(-1, 1)", 0.6)}
BY_CLASS = " + [0, c][z]"

CLASSES = [
    Latent("latent z ~ Categorical(pi)", BY_CLASS, SHARES | CONTRAST, 4, selector="z"),
    Latent("latent z ~ Bernoulli(p)", " + c * z", {"p": (": probability", 0.6)} | CONTRAST, 1.5, selector="z + 1"),
    Latent(
        "latent z ~ Categorical(softmax([0, g0 + g1 * v]))",
        BY_CLASS,
        {"g0": (": real", 0.4), "g1": (": real", 1)} | CONTRAST,
        selector="z",
    ),
    Latent(
        "latent z ~ Truncated(Poisson(lam), upper=4)",
        " + c * z",
        {"lam": (": positive", 1), "c": (": real", 0.6)},
        selector="1 + (z > 0)",
    ),
    Latent("latent z per g ~ Categorical(pi)", BY_CLASS, SHARES | CONTRAST, 2, selector="z"),
    Latent("latent z ~ Markov([0.5, 0.5], A)", BY_CLASS, MOVES | CONTRAST, selector="z"),
    Latent("latent z per g ~ Markov(stationary(A), A)", BY_CLASS, MOVES | CONTRAST, selector="z"),
]
CONTINUOUS = [
    Latent("latent u ~ Normal(0, sd=0.6)", " + u", {}, 1, 1),
    Latent("latent w ~ Gamma(nu, rate=nu)", "", SHAPE, 1.5, 1),
    Latent("latent u ~ Beta(nu, 2)", " + u", SHAPE, 0.3, 1),
    Latent("latent u per g ~ Normal(0, var=tau)", " + u", TAU, 4, 1),
    Latent("latent u per g ~ StudentT(5, 0, scale=tau)", " + u", TAU, 0.3, 1),
    Latent("latent w per g ~ Gamma(nu, rate=nu)", "", SHAPE, 1.5, 1),
    Latent("latent w per g ~ LogNormal(0, sd=tau)", "", TAU, 0.3, 1),
    Latent(
        "latent u[2] per g ~ MvNormal([0, 0], G)",
        " + u[1] + u[2] * x",
        {"G": ("[2, 2] : covariance", [[0.5, 0.1], [0.1, 0.3]])},
        0.8,
        2,
    ),
    Latent(
        "latent u per g ~ Normal(0, var=tau)\nlatent e per g, h ~ Normal(0, var=q)", " + u + e", TAU | NOISE, 0.6, 2
    ),
    Latent("latent u per g ~ Normal(0, var=tau)\nlatent e per h ~ Normal(0, var=q)", " + u + e", TAU | NOISE, 1, 1),
    Latent("latent u ~ Markov(Normal(0, var=q / (1 - phi^2)), Normal(phi * previous(u), var=q))", " + u", NOISE | PHI),
    Latent("latent u per g ~ Markov(Normal(0, sd=1), Normal(previous(u), var=q * dt))", " + u", NOISE),
]
FIRST_WITH_ONCE = 2000  # the tests name models by earlier seeds, which must go on giving those
FIRST_WITH_RATES = 5000
IN_CONTINUOUS_TIME = Latent(
    "latent z per g ~ Markov([0.5, 0.5], expm([[-leave[1], leave[1]], [leave[2], -leave[2]]] * dt))",
    BY_CLASS,
    {"leave": ("[2] : positive", [0.25, 0.35])} | CONTRAST,
    1.5,
    selector="z",
)
ONCE = [
    Latent("latent u once ~ Normal(0, sd=0.6)", " + u * v", {}, 0.6, 1),
    Latent("latent e once ~ Normal(0, sd=0.5)\nlatent u per g ~ Normal(0, var=tau)", " + u + e * v", TAU, 0.4, 2),
]
FIRST_WITH_LABELS = 3000
LABELLED = [
    Latent("latent u[i in T] once ~ Normal(0, var=tau)", " + u[home] - u[away]", TAU, 1, 5),
    Latent(
        "latent u[i in T, 2] per g ~ MvNormal(0, G)",
        " + u[home, 1] - u[away, 2]",
        {"G": ("[2, 2] : covariance", [[0.5, 0.1], [0.1, 0.3]])},
        0.6,
        10,
    ),
]
FIRST_WITH_ORIGINS = 7000
FIRST_WITH_LAGS = 6000
LAGGED = [
    Latent("latent u ~ Markov(Normal(0, sd=1), Normal(phi * previous(u, 2), var=q))", " + u", NOISE | PHI),
    Latent("latent u ~ Markov(Normal(0, sd=inf), Normal(-previous(u) - previous(u, 2), var=q / 9))", " + u", NOISE),
    Latent("latent u per g ~ Markov(Normal(0, var=q), Point(phi * previous(u)))", " + u", NOISE | PHI),
]


@dataclass
class Outcome:
    name: str
    law: Law
    text: str  # of its law, before any censoring
    columns: int = 0  # that are independent
    per: str = ""
    censoring: str = "{}"
    record: Callable[[Table, np.random.Generator], None] | None = None  # censors the values that were drawn
    has_origin: bool = False

    def line(self, is_recorded: bool) -> str:
        axis = f"[d in {self.columns}]" if self.columns else f"[{self.law.columns}]" if self.law.columns else ""
        law = self.censoring.format(self.text) if is_recorded or not self.record else self.text
        sources = ", ".join(self.names(is_recorded))
        behind, law = self._by_latents(axis) if self.has_origin and law == self.text else ("", law)
        return f"{behind}observed {self.name}{axis}{self.per} ~ {law} from {sources}"

    def _by_latents(self, axis: str) -> tuple[str, str]:
        """The same probit or Poisson outcome, as the lines of its latents and a function of those."""
        argument, at = self.text[self.text.index("(") + 1 : -1], "[d]" * bool(axis)
        first, second = f"{self.name}_first", f"{self.name}_second"
        if self.law.name == "Bernoulli":
            return f"latent {first}{axis} ~ Normal({argument[4:-1]}, sd=1)\n", f"Point({first}{at} > 0)"
        lines = (f"latent {name}{axis} ~ Poisson({argument} / 2)\n" for name in (first, second))
        return "".join(lines), f"Point({first}{at} + {second}{at})"

    def names(self, is_recorded: bool = True) -> list[str]:
        if is_recorded and self.censoring.startswith("Interval"):
            return [f"{self.name}_low", f"{self.name}_high"]
        return [f"{self.name}{at + 1}" for at in range(self.columns or self.law.columns)] or [self.name]


@dataclass
class Composition:
    seed: int
    params: dict[str, tuple[str, object]] = field(default_factory=dict)
    latents: list[Latent] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    has_gaps: bool = False
    has_weights: bool = False

    @property
    def truth(self) -> dict[str, np.ndarray]:
        return {name: np.array(value, float) for name, (_, value) in self._used(self._variables(True)).items()}

    def _variables(self, is_recorded: bool) -> str:
        lines = [*(latent.lines for latent in self.latents), *(y.line(is_recorded) for y in self.outcomes)]
        return "\n".join(lines)

    def _used(self, variables: str) -> dict[str, tuple[str, object]]:
        return {name: declared for name, declared in self.params.items() if name in words(variables)}

    def text(self, is_recorded: bool = True, has_slope: bool = True) -> str:
        variables = self._variables(is_recorded).replace(SLOPE, SLOPE * has_slope)
        densities = [text for name, text in DENSITIES.items() if name in words(variables)]
        params = [f"param {name} {declared}" for name, (declared, _) in self._used(variables).items()]
        data = [f"data {name}" for name in ("x", "v", "dt", "entry", "y_event", "t_event") if name in words(variables)]
        data += [f"data {name} in T" for name in ("home", "away") if name in words(variables)]
        return "\n".join(["const K = 2", *densities, *params, *data, variables]) + "\n"

    def table(self) -> Table:
        """Drawn by the model without its censoring by events or bins, which is then done here."""
        rng = np.random.default_rng([self.seed, 1])
        table = self._design(rng)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # any first values will do
            drawn = emdsl.parse(self.text(is_recorded=False)).sample(self.truth, data=table, seed=self.seed)
        table |= {name: np.array(drawn[name], float) for y in self.outcomes for name in y.names(False)}
        for outcome in self.outcomes:
            if outcome.record:
                outcome.record(table, rng)
            is_gap = rng.random(ROWS) < 0.08 * self.has_gaps
            is_gap |= bool(outcome.per) and "previous" not in outcome.text and table["g"] == 2 * self.has_gaps
            for name in outcome.names()[: None if outcome.record or outcome.law.name == "Multinomial" else 1]:
                table[name] = np.where(is_gap, np.nan, table[name])
        return table | ({"count": rng.integers(1, 4, ROWS)} if self.has_weights else {})

    def _design(self, rng: np.random.Generator) -> Table:
        """Covariates are quarters, so that they can be moved far from zero without rounding."""
        group = np.arange(ROWS) // GROUP_ROWS
        design = {
            "g": group + 1,
            "h": (np.arange(ROWS) // 2 + group) % 9 + 1,
            "home": np.arange(ROWS) % 5 + 1,
            "away": (np.arange(ROWS) + 1 + np.arange(ROWS) // 5 % 4) % 5 + 1,
            "x": rng.integers(-5, 6, ROWS) / 4,
            "v": (rng.integers(-5, 6, ROWS) / 4)[group],
            "dt": rng.integers(0, 4, ROWS) / 2,
            "entry": rng.integers(0, 3, ROWS) / 8,
        }
        totals = (y.names() for y in self.outcomes if y.law.name == "Multinomial")
        return design | {name: rng.integers(1, 4, ROWS) for names in totals for name in names}


def words(text: str) -> set[str]:
    return set("".join(letter if letter.isalnum() or letter == "_" else " " for letter in text).split())


def chosen(rng: np.random.Generator, options: list):
    weights = np.array([option.weight for option in options], float)
    return options[rng.choice(len(options), p=weights / weights.sum())]


def compose(seed: int) -> Composition:
    rng, model = np.random.default_rng(seed), Composition(seed)
    classes = CLASSES + [IN_CONTINUOUS_TIME] * (seed >= FIRST_WITH_RATES)
    continuous = CONTINUOUS + ONCE * (seed >= FIRST_WITH_ONCE) + LABELLED * (seed >= FIRST_WITH_LABELS)
    continuous += LAGGED * (seed >= FIRST_WITH_LAGS)
    model.latents += [chosen(rng, classes)] if rng.random() < 0.55 else []
    model.latents += [chosen(rng, continuous)] if rng.random() < (0.25 if model.latents else 0.75) else []
    for latent in model.latents:
        model.params |= latent.params
    model.outcomes.append(_outcome(model, "y", rng))
    if rng.random() < 0.3:
        model.outcomes.append(_outcome(model, "t", rng))
    is_series = "Markov" in model.text() or "previous" in model.text()
    model.has_gaps, model.has_weights = rng.random() < 0.3, rng.random() < 0.2 and not is_series
    return model


def _outcome(model: Composition, name: str, rng: np.random.Generator) -> Outcome:
    """The first outcome has the covariate. The second may depend on the first, or be drawn once for each group."""
    lines = "\n".join(latent.lines for latent in model.latents)
    is_tied = "previous" in lines or "e per" in lines or "u[" in lines  # most laws are refused or slow with these
    law = chosen(rng, LAWS[:3] if is_tied and rng.random() < (0.75 if "per h" not in lines else 0.4) else LAWS)
    is_shared = name == "t" and "per g" in lines and rng.random() < 0.5
    latents = [latent for latent in model.latents if not is_shared or _is_of_a_group(latent)]
    selector = next((latent.selector for latent in latents if latent.selector), "")
    has_cases = bool(selector) and rng.random() < 0.45
    columns = 3 if not law.columns and rng.random() < 0.12 else 0

    eta = "0" if "cuts#" in law.params else "a#[d]" if columns else "a#"
    model.params[f"a{name}"] = ("[3] : real", [0.2, -0.3, 0.5]) if columns else (": real", 0.2)
    eta += SLOPE if name == "y" else ""
    model.params["b"] = (": real", 0.5)
    for latent in latents:
        is_factor = not latent.effect and "{w}" in law.text
        eta += "" if is_factor or has_cases and latent.selector else latent.effect or " + log(w)"
    earlier, per = "", " per g" * is_shared
    if name == "y" and law.kind in ("real", "count") and not columns and rng.random() < 0.12:
        earlier = "previous(y)" if law.kind == "real" else "log(1 + previous(y))"
        per = " per g" if "per g" in lines or rng.random() < 0.3 else ""
    elif name == "t" and not is_shared and len(model.outcomes[0].names()) == 1 and rng.random() < 0.3:
        earlier = "" if model.outcomes[0].record else "y" if model.outcomes[0].law.kind != "positive" else "log(1 + y)"
    if earlier:
        eta, model.params[f"r{name}"] = f"{eta} + r# * {earlier}", (": real", 0.15)

    factor = " * w" if any(not latent.effect for latent in latents) else ""
    text = _truncated(law, law.text.format(eta=eta, w=factor), rng, is_shared)
    model.params |= {key.replace("#", name): declared for key, declared in law.params.items()}
    text = f"Cases({selector}, {_other_case(model, law, name, rng)}, {text})" if has_cases else text
    outcome = Outcome(name, law, text.replace("#", name), columns, per)
    outcome.has_origin = model.seed >= FIRST_WITH_ORIGINS and not per and text.startswith(("Poisson", "Bernoulli(Phi"))
    if law.kind in LANDMARKS and (rng.random() < 0.35 or "inf" in text):
        _censor(outcome, rng, by_limits=bool(columns or earlier.count("previous")))
    return outcome


def _is_of_a_group(latent: Latent) -> bool:
    is_drawn_once = all("per g ~" in line and "Markov" not in line for line in latent.lines.splitlines())
    return is_drawn_once and words(latent.effect).isdisjoint({"x", "home"})


def _truncated(law: Law, text: str, rng: np.random.Generator, is_shared: bool) -> str:
    if law.kind not in LANDMARKS or rng.random() > 0.15:
        return text
    low, high, _ = LANDMARKS[law.kind]
    bounds = [f"lower={low / 2 if law.kind in ('positive', 'share') else low - (law.kind == 'real')}"]
    bounds += [f"upper={high + 0.1 if law.kind == 'share' else high + 3}"]
    bounds += ["lower=entry"] * (law.kind == "positive" and not is_shared)
    return f"Truncated({text}, {rng.choice(bounds)})"


def _other_case(model: Composition, law: Law, name: str, rng: np.random.Generator) -> str:
    """A point mass, noise, or another law of the same kind."""
    if law.kind in LANDMARKS and rng.random() < 0.5:
        return "Point(inf)" if law.kind == "positive" and rng.random() < 0.5 else f"Point({LANDMARKS[law.kind][2]})"
    if law.kind == "label" and rng.random() < 0.7:
        return "Point(0)" if law.name == "Bernoulli" else "Point(2)"
    if law.kind in ("real", "share") and rng.random() < 0.25:
        return "Uniform(-9, 9)" if law.kind == "real" else "Uniform(0, 1)"
    other = chosen(rng, [other for other in LAWS if other.kind == law.kind]) if law.kind in LANDMARKS else law
    model.params |= {key.replace("#", f"{name}2"): declared for key, declared in other.params.items()}
    model.params[f"a{name}2"] = (": real", -1.2)
    return other.text.format(eta="0" if "cuts#" in other.params else "a#", w="").replace("#", f"{name}2")


def _censor(outcome: Outcome, rng: np.random.Generator, by_limits: bool) -> None:
    name, kind, (low, high, _) = outcome.name, outcome.law.kind, LANDMARKS[outcome.law.kind]
    low = low + 1 if kind == "count" else low
    limits = [f"upper={high}", f"lower={low}, upper={high}", *[f"lower={low}"] * ("inf" not in outcome.text)]
    rows = np.arange(ROWS) // GROUP_ROWS * GROUP_ROWS if outcome.per else np.arange(ROWS)

    def follow_up(table: Table, rng: np.random.Generator) -> None:
        ends = rng.uniform(low, high + (high - low) * (kind != "share"), ROWS)[rows]
        ends = np.round(ends) if kind == "count" else ends
        table[f"{name}_event"], table[name] = 1.0 * (table[name] <= ends), np.minimum(table[name], ends)

    def bins(table: Table, rng: np.random.Generator) -> None:
        cuts = np.arange(low, high + 1) if kind == "count" else np.linspace(low, high, 5)
        ends, at = np.r_[np.nan, cuts, np.nan], np.searchsorted(cuts, table.pop(name))
        table[f"{name}_low"], table[f"{name}_high"] = ends[at], ends[at + 1]

    way = "limits" if by_limits else rng.choice(["limits", "event", "bins"], p=[0.4, 0.4, 0.2])
    outcome.censoring, outcome.record = {
        "limits": (f"Censored({{}}, {rng.choice(limits)})", None),
        "event": (f"Censored({{}}, event={name}_event)", follow_up),
        "bins": ("IntervalCensored({})", bins),
    }[way]
