"""Functions of matrices: chains in continuous time against R's msm, other uses against SciPy, and kernels by mpmath."""

import mpmath
import numpy as np
import pytest
from helpers.world import DATA, EVERY_MODEL, LAYERED, at, bundled, parsed
from scipy import linalg, special, stats

import emdsl
from emdsl.numerics.matrix_functions import det, expm, expm_sum, stationary

RNG = np.random.default_rng(0)
CAV = """
param q[7] : positive
data gap
let Q = [[-q[1] - q[2], q[1], 0, q[2]], [q[3], -q[3] - q[4] - q[5], q[4], q[5]],
         [0, q[6], -q[6] - q[7], q[7]], [0, 0, 0, 0]]
let P = expm(Q * 5)
observed state per patient ~ Categorical(expm(Q * gap)[previous(state)])
"""
MISREAD = """
param q[5] : positive
param a[2] : simplex
param b[3] : simplex
param c[2] : simplex
data gap
let Q = [[-q[1] - q[2], q[1], 0, q[2]], [0, -q[3] - q[4], q[3], q[4]], [0, 0, -q[5], q[5]], [0, 0, 0, 0]]
let E = [[a[1], a[2], 0, 0], [b[1], b[2], b[3], 0], [0, c[1], c[2], 0], [0, 0, 0, 1]]
latent z per patient ~ Markov([1, 0, 0, 0], expm(Q * gap))
observed state ~ Categorical(E[z])
"""
PATIENT, GAP, STATE = np.loadtxt(DATA / "cav.csv", delimiter=",", skiprows=1).T


@pytest.mark.parametrize("unit", [1, 3e7, 1e-4])
def test_the_stages_after_a_transplant_in_any_unit_of_time(unit):
    """The expected values are those of msm 1.7."""
    fit = parsed(CAV).fit({"patient": PATIENT, "gap": GAP * unit, "state": STATE}, se=True)
    assert fit.loglik == pytest.approx(-1993.04354, abs=1e-4)
    assert fit.params["q"] * unit == pytest.approx(
        [0.12608, 0.04864, 0.23788, 0.30509, 0.07585, 0.15063, 0.33442], 1e-3
    )
    assert fit.se["q"] * unit == pytest.approx([0.008959, 0.004804, 0.03527, 0.03441, 0.0221, 0.03773, 0.04603], 2e-3)
    assert fit.derived["P"] == pytest.approx(linalg.expm(5 * fit.derived["Q"]))


def test_the_stages_with_misclassification():
    """The errors of `b` are by the delta method from msm's covariance, with which its `ematrix.msm` disagrees."""
    fit = parsed(MISREAD).fit(DATA / "cav.csv", se=True, restarts=1)
    assert fit.loglik == pytest.approx(-1986.99658, abs=1e-4)
    assert fit.params["q"] == pytest.approx([0.09856, 0.04672, 0.20132, 0.0622, 0.3671], 2e-3)
    assert fit.se["q"] == pytest.approx([0.007882, 0.004794, 0.02856, 0.0205, 0.0488], 5e-3)
    assert [fit.se["a"][1], *fit.se["b"][::2], fit.se["c"][0]] == pytest.approx(
        [0.0034, 0.03738, 0.01397, 0.03845], 5e-3
    )


def two_rates(up, down):
    return np.array([[-up, up], [down, -down]])


G, GAPS = np.arange(60) // 6, RNG.uniform(0.1, 3, 60) * (np.arange(60) % 6 > 0)
S = np.cumsum(RNG.random(60) < 0.15 * GAPS) % 2
VISITS, TIMES = {"g": G, "gap": GAPS, "s": S + 1}, GAPS.reshape(10, 6).cumsum(1).ravel()


def moves_by_group(rates):
    logs = [np.log(linalg.expm(rates(n) * GAPS[n])[S[n - 1], S[n]]) for n in np.flatnonzero(GAPS)]
    return np.reshape(logs, (10, 5)).sum(1)


@pytest.mark.parametrize("x", [G % 2, RNG.normal(size=60)], ids=["two values", "continuous"])
def test_rates_with_a_covariate_and_their_errors(x):
    text = "param a[2] : real\nparam b : real\ndata gap\ndata x\nlet q = exp(a + [b * x, 0])\n"
    text += "observed s per g ~ Categorical(expm([[-q[1], q[1]], [q[2], -q[2]]] * gap)[previous(s)])"
    fit = parsed(text).fit(VISITS | {"x": x}, se=True, restarts=1)

    def loglik(point):
        return moves_by_group(lambda n: two_rates(*np.exp(point[:2] + [point[2] * x[n], 0]))).sum()

    top, steps = np.r_[fit.params["a"], fit.params["b"]], 1e-3 * np.eye(3)
    bends = [[sum(i * j * loglik(top + i * u + j * v) for i in (1, -1) for j in (1, -1)) for u in steps] for v in steps]
    assert fit.loglik == pytest.approx(loglik(top))
    assert [*fit.se["a"], fit.se["b"]] == pytest.approx(np.linalg.inv(-np.array(bends) / 4e-6).diagonal() ** 0.5, 1e-3)


def test_rates_by_a_class_of_the_group():
    w, q = [0.3, 0.7], [[0.2, 0.5], [2, 1]]
    by_class = [np.log(share) + moves_by_group(lambda _, rates=rates: two_rates(*rates)) for share, rates in zip(w, q)]
    fit = at(LAYERED["rates by a class of the group"], VISITS, w=w, q=q)
    assert fit.predict(VISITS)["loglik"].sum() == pytest.approx(special.logsumexp(by_class, 0).sum())


def test_a_hidden_chain_takes_its_gaps_from_the_times():
    text = "param q[2] : positive\ndata t\nlet Q = [[-q[1], q[1]], [q[2], -q[2]]]\n"
    text += "latent z per g ~ Markov([1/2, 1/2], expm(Q * (t - previous(t))))\nobserved y ~ Normal(20 * z, sd=1)"
    fit = parsed(text).fit({"g": G, "t": TIMES, "y": 20.0 * (S + 1)}, restarts=1)
    moves = moves_by_group(lambda _: two_rates(*fit.params["q"])).sum()
    assert fit.loglik == pytest.approx(moves + 10 * np.log(0.5) + 60 * stats.norm.logpdf(0))


def test_a_forecast_moves_on_by_the_gaps():
    visits = {"patient": [1, 1, 1, 1, 1], "gap": [0, 1, 1, 2, 3]}
    fit = at(EVERY_MODEL["multistate"], visits | {"state": [1, 2, 1, 2, 3]}, q=[0.4, 0.1, 0.3, 0.2])
    rates = np.array([[-0.5, 0.4, 0.1], [0.3, -0.5, 0.2], [0, 0, 0]])
    columns = fit.predict(visits | {"state": [1, 1, 2, np.nan, np.nan]}, fitted=True)
    for row, time in ((3, 2), (4, 5)):
        shares = [columns[f"state_mean_{state}"][row] for state in (1, 2, 3)]
        assert shares == pytest.approx(linalg.expm(rates * time)[1], abs=0.01)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"gap": [0, 1, -1, 0, 1, 2]}, "negative in step 3 of patient '1'"),
        ({"state": [1, 2, 1, 1, 3, 2]}, "row 6 cannot happen"),
        ({"state": ["well", "ill", "well", "well", "ill", "dead"]}, "give their order with --levels"),
        ({"gap": [0, 0, 1, 0, 1, 2]}, "row 2 cannot happen"),
    ],
)
def test_visits_that_cannot_be_are_refused(change, message):
    table = {"patient": [1, 1, 1, 2, 2, 2], "gap": [0, 1, 1, 0, 1, 2], "state": [1, 2, 1, 1, 2, 3]}
    with pytest.raises(emdsl.Error, match=message):
        bundled("multistate").fit(table | change, restarts=1, max_iter=5)


def test_rates_must_add_up_to_zero():
    with pytest.raises(emdsl.Error, match="must add up to 0"):
        emdsl.parse(CAV.replace("-q[1] - q[2]", "-q[1]"))


def as_rates(moves):
    """The diagonal is worked out in many digits, so that each row adds up to zero there too."""
    moves = mpmath.matrix((moves * (1 - np.eye(len(moves)))).tolist())
    return moves - mpmath.diag(moves * mpmath.ones(moves.rows, 1))


def floats(matrix):
    return np.array(matrix.tolist() if isinstance(matrix, mpmath.matrix) else matrix, float)


def derivative(function, matrix, *directions):
    if not directions:
        return function(matrix)
    step = mpmath.mpf(10) ** -25
    up, down = (derivative(function, matrix + by * directions[0], *directions[1:]) for by in (step, -step))
    return (up - down) / (2 * step)


RATES = {
    "repeated eigenvalues": np.eye(4, k=1),
    "complex eigenvalues": np.roll(np.eye(3), 1, 1),
    "stiff": np.array([[0, 1e9, 1e-7], [1, 0, 0], [0, 1e-3, 0]]),
}


@pytest.mark.parametrize("name", RATES)
@pytest.mark.parametrize("order", range(3))
@mpmath.workdps(100)
def test_the_exponential_keeps_its_digits(name, order):
    exact = [as_rates(RATES[name] * RNG.uniform(1, 2, RATES[name].shape) ** (at > 0)) for at in range(order + 1)]
    checked, matrices = [[0, 1e-12, 5, 400, 1e18], [0.3, 1e12], [5]][order], [floats(part)[..., None] for part in exact]
    times = np.r_[checked, RNG.random(12)]
    shared = expm(times, *matrices)
    for place, time in enumerate(checked):
        want = floats(derivative(mpmath.expm, exact[0] * time, *exact[1:]))
        for got in (shared[..., place], expm(time, *map(floats, exact))):
            assert got == pytest.approx(want, rel=1e-12, abs=1e-13 * np.abs(want).max() if order else 0)
    if order:
        weights = RNG.random(shared.shape) * (times < 1e3)
        # Weights are no rates, so here the rounding grows with the fastest rate times the gap.
        tolerance = 1e-5 if name == "stiff" else 1e-10
        assert expm_sum(times, weights, *matrices) == pytest.approx((weights * shared).sum(), tolerance)


@pytest.mark.parametrize(
    "moves",
    [10 ** -RNG.uniform(0, 20, (5, 5)), 1e-9 * np.eye(5, k=1) + np.eye(5, k=-1), np.triu(RNG.random((5, 5)))],
    ids=["rare", "a ladder", "absorbing"],
)
@mpmath.workdps(130)
def test_a_stationary_distribution_keeps_its_digits(moves):
    def solved(rates):
        return mpmath.ones(1, 5) * (mpmath.ones(5) - rates) ** -1

    matrices = [moves, *moves * RNG.normal(size=(2, 5, 5))]
    shares, *slopes = (floats(derivative(solved, *map(as_rates, matrices[:count])))[0] for count in (1, 2, 3))
    with np.errstate(divide="ignore"):
        assert stationary(moves) == pytest.approx(shares, rel=1e-12, abs=1e-60)
        assert stationary(floats(as_rates(moves))) == pytest.approx(shares, rel=1e-12, abs=1e-60)
        for count, want in enumerate(slopes, 2):
            assert (np.abs(stationary(*matrices[:count]) - want) < 1e-8 * shares + 1e-50).all()


@mpmath.workdps(130)
def test_a_singular_matrix_has_the_derivatives_of_its_determinant():
    matrices = RNG.normal(size=(4, 5, 5))
    matrices[0, 0] = matrices[0, 1]
    for count in (2, 3, 4):
        want = derivative(mpmath.det, *(mpmath.matrix(part.tolist()) for part in matrices[:count]))
        assert det(*matrices[:count]) == pytest.approx(float(want))
