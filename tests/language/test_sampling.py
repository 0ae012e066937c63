"""Draws of series against plain loops over the same random numbers, and each built-in law's draws against its mean."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import emdsl
from emdsl.algebra.symbols import ROW
from emdsl.errors import FitError, Source
from emdsl.language.model import recursions
from emdsl.language.model.check import check_model
from emdsl.language.model.distributions import Prelude
from emdsl.language.model.sampling import draw, known_values
from emdsl.rows.blocks import Block

A = np.array([[0.5, 0.3], [-0.2, 0.6]])
COVARIANCE = np.array([[1, 0.5], [0.5, 2]])
MOVES = np.array([[0.9, 0.1], [0.3, 0.7]])
REGIMES = "param M[2, 2] : simplex\nparam b[2] : real\nlatent z ~ Markov([0.5, 0.5], M)\n"
LENGTHS = [[700], [300, 1, 2, 40, 5, 5, 9, 9]]


def model_of(text):
    return check_model("test", Source("test", text), {})


def drawn(text, lengths, begun=None, cells=None, **params):
    """Draws series of these lengths. They are told apart by the rows' marks, so the text needs no `per`."""
    model, count = model_of(text), sum(lengths)
    first = np.isin(np.arange(count), np.cumsum([0, *lengths]))
    known = known_values(model, {name: np.array(value, float) for name, value in params.items()}, {})
    rows = Block(cells=cells or {}, weight=np.ones(count), first=first)
    return draw(model, known, rows, np.random.default_rng(0), begun=begun)


def by_loop(step, lengths, kept=None, shape=()):
    """Calls `step(rng, past, row)` for the first row of each series, then the second, and so on."""
    rng, starts = np.random.default_rng(0), np.cumsum([0, *lengths])
    paths = [[np.zeros(shape)] * 2 for _ in lengths]
    for time in range(max(lengths)):
        for past, start, length in zip(paths, starts, lengths):
            if time < length:
                value = step(rng, past, start + time)
                past.append(
                    value if kept is None else np.where(np.isnan(kept[start + time]), value, kept[start + time])
                )
    return np.concatenate([past[2:] for past in paths]).T


def before(column, back=1):
    return np.roll(column, back, -1)


@pytest.fixture(params=["recurrence", "recurrence in parts", "steps"])
def either_way(request, monkeypatch):
    if request.param == "steps":
        monkeypatch.setattr(recursions, "STEP_COST", 0)
    else:
        monkeypatch.delattr(recursions._Drawing, "by_steps")
    if request.param == "recurrence in parts":
        monkeypatch.setattr(recursions, "CELLS", 500)


@pytest.mark.parametrize("lengths", LENGTHS)
def test_an_autoregression_goes_on_from_the_values_that_are_kept(either_way, lengths):
    text = "param b : real\ndata w\nobserved y ~ Normal(1 + b * w * previous(y) - previous(y, 2) / 4, sd=1 + w)"
    w, kept = np.linspace(0, 1, sum(lengths)), np.full(sum(lengths), np.nan)
    kept[[0, 1, 100, 305]] = 7, 8, 9, 10

    def step(rng, past, row):
        return rng.normal(1 + 0.8 * w[row] * past[-1] - past[-2] / 4, 1 + w[row])

    y = drawn(text, lengths, {"y": kept}, {"w": w}, b=0.8)["y"]
    assert y == pytest.approx(by_loop(step, lengths, kept)) and y[100] == 9


@pytest.mark.parametrize("lengths", LENGTHS)
def test_a_vector_autoregression(either_way, lengths):
    text = "param A[2, 2] : real\nparam S[2, 2] : covariance\nobserved y[2] ~ MvNormal(1 + A @ previous(y), S)"

    def step(rng, past, row):
        return 1 + A @ past[-1] + np.linalg.cholesky(COVARIANCE) @ rng.normal(size=2)

    assert drawn(text, lengths, A=A, S=COVARIANCE)["y"] == pytest.approx(by_loop(step, lengths, shape=2))


def test_independent_columns_and_two_lines_that_feed_each_other(either_way):
    text = """param A[2, 2] : real
    observed x[d in 2] ~ Normal(A[d] @ previous(x) + previous(y, 2) / 5, sd=1)
    observed y ~ Laplace(x[2] / 2 - previous(x)[1], scale=1)"""
    values = drawn(text, [4000], A=A)
    x, y = values["x"], values["y"]
    noise = np.vstack([x - A @ before(x) - before(y, 2) / 5, (y - x[1] / 2 + before(x[0])) / 2**0.5])[:, 2:]
    assert np.cov(np.vstack([noise, before(noise)])) == pytest.approx(np.eye(6), abs=0.1)


def test_a_trend_goes_on_from_the_states_that_are_kept(either_way):
    text = """param q : positive
    latent level ~ Markov(Normal(50, sd=1), Normal(previous(level) + previous(slope), var=q))
    latent slope ~ Markov(Normal(0, sd=1), Normal(previous(slope), var=q))
    observed y ~ Normal(level, var=q)"""
    level, slope = np.full((2, 200), np.nan)
    level[10], slope[10] = 3, 2
    y = drawn(text, [100, 100], {"level": level, "slope": slope}, q=1e-12)["y"]
    assert y[10:100] == pytest.approx(3 + 2 * np.arange(90), abs=0.01) and y[[0, 100]] == pytest.approx(50, abs=5)


def test_regimes_choose_the_slope(either_way):
    values = drawn(REGIMES + "observed y ~ Normal(b[z] * previous(y), sd=z)", [10_000], M=MOVES, b=[0.9, -0.5])
    z, y = values["z"].astype(int), values["y"]
    assert [np.mean(z[before(z) == state] == 1) for state in (1, 2)] == pytest.approx(MOVES[:, 0], abs=0.03)
    assert stats.kstest((y - np.array([0.9, -0.5])[z - 1] * before(y)) / z, "norm").pvalue > 0.01


def test_a_chain_goes_on_from_the_state_that_is_kept():
    kept = np.array([np.nan, 2, np.nan, np.nan, 2, np.nan, 1, np.nan])
    z = drawn(REGIMES + "observed y ~ Normal(b[z], sd=1)", [8], {"z": kept}, M=[[0, 1], [1, 0]], b=[0, 1])["z"]
    assert z[1:].tolist() == [2, 1, 2, 2, 1, 1, 2]


@pytest.mark.parametrize("lengths", [[3000], [100] * 30])
def test_a_chain_that_its_own_outcome_drives(lengths):
    text = """param b[2] : real
    latent z ~ Markov([0.5, 0.5], [softmax([0, previous(y)]), [0.3, 0.7]])
    observed y ~ Normal(b[z], sd=0.01)"""
    z = drawn(text, lengths, b=[-2, 2])["z"]
    assert [np.mean(z[before(z) == state] == 1) for state in (1, 2)] == pytest.approx([0.88, 0.3], abs=0.04)


def count_after(rng, past, row):
    """The first row of a series takes its past for a count of one."""
    return rng.poisson(np.e * (1 + (past[-1] if past[2:] else 1)) ** 0.5)


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize(
    ("law", "step"),
    [
        ("Normal(0, var=1 + b * previous(y)^2)", lambda rng, y, _: rng.normal(0, (1 + y[-1] ** 2 / 2) ** 0.5)),
        ("Poisson(exp(1 + b * log(1 + previous(y))))", count_after),
        ("Normal(b * previous(y) * (previous(y) > 0), sd=1)", lambda rng, y, _: rng.normal(max(y[-1], 0) / 2)),
        ("Bernoulli([0.2, b][previous(y) + 1])", lambda rng, y, _: rng.binomial(1, 0.5 if y[-1] else 0.2)),
        ("Censored(Normal(b * previous(y), sd=1), lower=0)", lambda rng, y, _: rng.normal(max(y[-1], 0) / 2)),
    ],
)
def test_nonlinear_recursions(law, step, lengths):
    kept = np.full(sum(lengths), np.nan)
    kept[[50, *np.cumsum([0, *lengths[:-1]])]] = 1
    y = drawn(f"param b : probability\nobserved y ~ {law}", lengths, {"y": kept}, b=0.5)["y"]
    assert y == pytest.approx(by_loop(step, lengths, kept))


def test_a_series_that_overflows_leaves_the_next_alone():
    y = drawn("param b : real\nobserved y ~ Normal(b * previous(y), sd=1)", [2000, 5], b=2)["y"]
    assert np.isinf(y[1999]) and np.isfinite(y[2000:]).all()


def test_an_argument_that_leaves_its_range_is_reported():
    with pytest.raises(FitError, match="cannot draw y: an argument"):
        drawn("param b : real\nobserved y ~ Normal(0, sd=1 + b * previous(y))", [500], b=3)


def test_many_short_series_with_long_lags_take_little_memory():
    text = "param b : real\nobserved y ~ Normal(b * previous(y) + b * previous(y, 30), sd=1)"
    tracemalloc.start()
    drawn(text, [40] * 5000, b=0.3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 8 * 200_000


@pytest.mark.parametrize(
    "distribution", [one for named in Prelude().values() for one in named], ids=lambda one: one.name
)
def test_a_built_in_laws_generator_and_mean_agree_with_its_density(distribution):
    choices = {"p": 0.3, "a": 2, "b": 3, "n": 7, "shape": 5, "df": 6}
    arguments = ", ".join(f"{formal.name}={choices.get(formal.name, 0.7)}" for formal in distribution.formals)
    text = f"param m : real\nobserved x ~ Normal(m, sd=1)\nobserved y ~ {distribution.name}({arguments})"
    law, y, at = model_of(text).variable("y").law, drawn(text, [4000], m=0)["y"], {ROW: np.ones(1, int)}
    if distribution.is_angle:
        assert np.isnan(law.mean({}, at)) and stats.circmean(y) == pytest.approx(0.7, abs=0.15)
        return
    assert law.mean({}, at) == pytest.approx(law.mean_within(-np.inf, np.inf, {}, at), rel=1e-6)
    for point in np.quantile(y, [[0.2], [0.8]], method="inverted_cdf"):
        below, _ = law.tails(point, point, {}, at, None)
        assert below == pytest.approx(np.mean(y < point) + np.mean(y == point) / 2, abs=0.03)


@pytest.mark.parametrize("cdf", ["1 / (1 + exp(m - x))", "exp(x - m) / (1 + exp(x - m))"])
def test_a_users_law_is_drawn_by_its_cdf_where_every_row_has_its_own_arguments(cdf):
    model = emdsl.parse(f"""
        distribution Mine(x | m) on real
            logpdf m - x - 2 * log(1 + exp(m - x))
            cdf {cdf}
        param b : real
        data t
        observed y ~ Mine(b * t)""")
    t = np.linspace(-30, 30, 3000)
    assert stats.kstest(model.sample({"b": 2}, data={"t": t})["y"] - 2 * t, "logistic").pvalue > 0.01


@pytest.mark.parametrize("start", [0.5, 60])  # where the cdf has digits to spare, and where it has none
def test_a_users_law_is_drawn_beyond_a_bound_that_each_row_has(start):
    """An exponential time forgets how long it has lasted."""
    model = emdsl.parse("""
        distribution Mine(x | r : positive) on positive
            pdf r * exp(-r * x)
            cdf 1 - exp(-r * x)
        param r : positive
        data entry
        observed y ~ Truncated(Mine(r), lower=entry)""")
    entry = start + np.linspace(0, 2, 500)
    assert stats.kstest(model.sample({"r": 1}, data={"entry": entry})["y"] - entry, "expon").pvalue > 0.01
