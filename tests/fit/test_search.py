"""Maxima that starts of one kind all miss. Each expected value is SciPy's, from a likelihood written out by hand."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from helpers.sweeps import only
from helpers.world import bundled, parsed
from scipy import optimize, stats
from scipy.special import expit, logsumexp

import emdsl
from emdsl.fit.engine import collapse
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking.ranges import peaks


def rng(seed=0):
    return np.random.default_rng(seed)


def model(*lines):
    return parsed("\n".join(lines))


def highest(loglik, *starts):
    options = {"maxiter": 5000, "xatol": 1e-8, "fatol": 1e-9}
    with np.errstate(all="ignore"):
        return max(
            -optimize.minimize(lambda p: -loglik(*p), s, method="Nelder-Mead", options=options).fun for s in starts
        )


@pytest.mark.parametrize("order", [(2, 0, 3, 1), (3, 2, 1, 0)])
def test_classes_with_known_weights_get_the_right_clusters(order):
    weights, centres = np.array([0.4, 0.3, 0.2, 0.1]), 6.0 * np.array(order)
    y = rng().normal(centres[rng(1).choice(4, 500, p=weights)])
    fit = model(
        "param mu[4] : real\nlatent z ~ Categorical([0.4, 0.3, 0.2, 0.1])\nobserved y ~ Normal(mu[z], sd=1)"
    ).fit(y)
    want = highest(lambda *mu: np.log(stats.norm.pdf(y[:, None], mu) @ weights).sum(), centres)
    assert fit.loglik == pytest.approx(want, abs=1e-5)


@pytest.mark.parametrize("place", [-1.3, 0.4])
def test_a_narrow_class_inside_a_broad_one(place):
    y = np.r_[rng().normal(0, 3, 960), rng(1).normal(place, 0.02, 40)]

    def loglik(w, a, s, b, t):
        return np.log((1 - w) * stats.norm.pdf(y, a, s) + w * stats.norm.pdf(y, b, t)).sum()

    want = highest(loglik, [0.04, 0, 3, place, 0.02])
    assert bundled("normal_mixture").fit(y).loglik == pytest.approx(want, abs=1e-4)


def test_a_handful_of_close_rows_does_not_beat_real_classes():
    y = np.r_[rng().normal(0, 1, 150), rng(1).normal(2.6, 1, 150), 6.5, 6.501]
    mixture = bundled("normal_mixture")
    spike = mixture.fit(y, init={"pi": [0.99, 0.01], "mu": [1, 6.5], "sigma": [1.5, 0.001]}, restarts=1)
    fit = mixture.fit(y, init={"pi": [0.99, 0.01], "mu": [1, 6.5], "sigma": [1.5, 0.001]})
    assert spike.loglik > fit.loglik and fit.params["pi"].min() > 0.1
    assert "Passed over: 1 higher maximum" in str(fit)


@pytest.mark.parametrize("origin, unit", only([(2.45e6, 1), (0, 1e-9)], [(0, 1), (2.45e6, 1), (0, 1e-9)]))
@pytest.mark.slow
def test_a_period_is_found_in_any_units(origin, unit):
    t = np.sort(rng().uniform(0, 400, 150))
    y = 3 + 1.5 * np.sin(2 * np.pi * t / 3.71 + 1) + rng(1).normal(size=150)

    def loglik(period):
        design = np.c_[np.ones(150), np.sin(2 * np.pi * t / period), np.cos(2 * np.pi * t / period)]
        residuals = y - design @ np.linalg.lstsq(design, y)[0]
        return stats.norm.logpdf(residuals, 0, residuals.std()).sum()

    fit = model(
        "param m : real\nparam a : real\nparam b : real\nparam period : positive\nparam s : positive\ndata t",
        "observed y ~ Normal(m + a * sin(2 * PI * t / period) + b * cos(2 * PI * t / period), sd=s)",
    ).fit({"t": origin + unit * t, "y": y})
    want = -optimize.minimize_scalar(lambda p: -loglik(p), bounds=(3.7, 3.72), options={"xatol": 1e-10}).fun
    assert fit.converged and fit.loglik == pytest.approx(want, abs=1e-4)


def test_the_periodogram_peaks_at_the_frequency():
    t = rng().uniform(0, 50, 200)
    frequencies, shares = peaks(t, np.cos(7 * t)[None])
    assert frequencies[0] == pytest.approx(7, abs=0.02) and shares[0] > 0.6


@pytest.mark.slow
def test_two_lines_of_a_spectrum():
    x = np.linspace(5000, 5400, 400)

    def mean(b, h1, c1, w1, h2, c2, w2):
        return b + h1 * np.exp(-(((x - c1) / w1) ** 2)) + h2 * np.exp(-(((x - c2) / w2) ** 2))

    truth = [20, 60, 5310, 9, 25, 5071, 3]
    y = rng().poisson(mean(*truth))
    fit = model(
        "param b : positive\nparam h[2] : positive\nparam c[2] : real\nparam w[2] : positive\ndata x",
        "let line[k in 2] = exp(-((x - c[k]) / w[k])^2)\nobserved y ~ Poisson(b + h @ line)",
    ).fit({"x": x, "y": y})
    assert fit.loglik == pytest.approx(highest(lambda *p: stats.poisson.logpmf(y, mean(*p)).sum(), truth), abs=1e-4)


def test_a_maximum_on_the_edge_beyond_an_inner_one():
    y, v = np.array([1.53, 0.11, 0.25, 0.68, 1.53]), np.array([0.684, 0.558, 0.388, 0.499, 0.003])
    profile = [
        stats.norm.logpdf(y, np.average(y, weights=1 / (v + tau2)), np.sqrt(v + tau2)).sum()
        for tau2 in np.r_[0, np.geomspace(1e-4, 10, 300)]
    ]
    assert np.argmax(profile) == 0 and (np.diff(profile) > 0).any()
    text = "param mu : real\nparam t : positive\ndata v\nlatent u ~ Normal(mu, var=t)\nobserved y ~ Normal(u, var=v)"
    assert parsed(text).fit({"y": y, "v": v}).loglik == pytest.approx(profile[0], abs=1e-5)


def test_regimes_that_an_autoregression_could_absorb():
    r, y = rng(2), [0.0]
    for level in np.cumsum(r.random(300) < 0.05) % 2:
        y.append(r.normal(1.6 * level + 0.4 * y[-1], 0.8))
    lag, y = np.array(y[:-1]), np.array(y[1:])

    def loglik(stay, leave, low, high, phi, s):
        moves, ahead, total = expit([[stay, -stay], [leave, -leave]]), np.full(2, 0.5), 0
        for densities in stats.norm.pdf((y - phi * lag)[:, None], [low, high], s):
            total += np.log(ahead @ densities)
            ahead = ahead * densities / (ahead @ densities) @ moves
        return total

    fit = model(
        "param A[2, 2] : simplex\nparam a[2] : real\nparam phi : real\nparam s : positive\ndata lag",
        "latent z ~ Markov([1/2, 1/2], A)\nobserved y ~ Normal(a[z] + phi * lag, sd=s)",
    ).fit({"lag": lag, "y": y})
    want = -optimize.minimize(lambda p: -loglik(*p), [3, -3, 0, 1.6, 0.4, 0.8]).fun
    assert fit.loglik == pytest.approx(want, abs=1e-4)


def test_two_equal_components_are_a_saddle_and_not_the_fit():
    y = rng().exponential(np.repeat([1, 20], 150))
    fit = model(
        "distribution Two(y | a : positive, b : positive) on positive",
        "    pdf (a * exp(-a * y) + b * exp(-b * y)) / 2",
        "param a : positive\nparam b : positive\nobserved y ~ Two(a, b)",
    ).fit(y, init={"a": 0.1, "b": 0.1}, restarts=1)
    want = highest(lambda *p: (logsumexp(np.log(p) - np.outer(y, p), 1) - np.log(2)).sum(), [1, 0.05])
    assert fit.loglik == pytest.approx(want, abs=1e-5)


def test_a_collapse_is_seen_in_a_log_variance_too():
    text = "param m[2] : real\nparam v[2] : real\nlatent z ~ Categorical([1/2, 1/2])\n"
    with pytest.raises(emdsl.Error, match="collapsed"):
        parsed(text + "observed y ~ Normal(m[z], var=exp(v[z]))").fit(
            np.r_[rng().uniform(1, 2, 60), [4.1] * 20], restarts=1
        )


def test_the_trace_is_the_objective_at_each_iterate():
    y = rng().normal(np.repeat([0, 2], 100))
    fit = bundled("normal_mixture").fit(y, restarts=1, accelerate=False, tol=0, max_iter=1500)
    iterates = fit._record.iterates[1:]
    logliks = [np.log(stats.norm.pdf(y[:, None], p["mu"], p["sigma"]) @ p["pi"]).sum() for p in iterates[:50]]
    assert fit.trace[:50] == pytest.approx(logliks, abs=1e-10)
    assert -1e-10 < np.diff(fit.trace).min() < 0  # at the top it wavers in its last digits, and that is not hidden


def test_a_maximum_that_is_an_error_of_the_arithmetic_does_not_win(monkeypatch):
    """The module is made to overrate one of two mirror images, as a density that cancels would."""
    y = rng().normal(np.repeat([-3, 3], [140, 60]))
    mixture = model("param mu[2] : real\nlatent z ~ Categorical([0.7, 0.3])\nobserved y ~ Normal(mu[z], sd=1)")
    total, latents = Problem.total, Problem.latents

    def bonus(params):
        return 1.0 * (params["mu"][0] > 2)

    def wrong_total(self, params, *more):
        totals = total(self, params, *more)
        return totals if more else totals | {"loglik": totals["loglik"] + self.data.count * bonus(params)}

    def wrong_latents(self, params, rows):
        true_latents = latents(self, params, rows)
        return replace(true_latents, logliks=true_latents.logliks + bonus(params))

    monkeypatch.setattr(Problem, "total", wrong_total)
    monkeypatch.setattr(Problem, "latents", wrong_latents)
    assert mixture.fit(y).params["mu"].round().tolist() == [-3, 3]
    with pytest.raises(emdsl.Error, match="error of rounding"):
        mixture.fit(y, init={"mu": [3, -3]}, restarts=1)
    monkeypatch.setattr(collapse, "is_confirmed", lambda *_: True)
    assert mixture.fit(y).params["mu"].round().tolist() == [3, -3]


def test_a_chain_may_have_states_that_it_cannot_start_in():
    chain = model(
        "param p : probability\nlatent s per id ~ Markov([1, 0], [[1 - p, p], [0, 1]])",
        "observed y ~ Categorical([[1, 0], [0, 1]][s])",
    )
    y = list(itertools.chain(*([1] * alive + [2] * (8 - alive) for alive in (1, 2, 3, 6))))
    assert chain.fit({"id": np.repeat(range(4), 8), "y": y}).params["p"] == pytest.approx(4 / 12)


@pytest.mark.slow
def test_a_narrow_line_among_broad_ones():
    r = rng(3)
    a, b, s = np.array([[0, 5, 10, 2], [1, 0, -1, 0.3], [0.5, 0.4, 0.9, 0.05]])
    z, x = r.choice(4, 400, p=[0.4, 0.23, 0.3, 0.07]), r.uniform(0, 10, 400)
    y = r.normal(a[z] + b[z] * x, s[z])

    def loss(p):
        odds, a, b, logs = p.reshape(4, 4, 1)
        return -logsumexp(odds - logsumexp(odds) + stats.norm.logpdf(y, a + b * x, np.exp(logs)), 0).sum()

    want = -optimize.minimize(loss, np.r_[0, 0, 0, -2, a, b, np.log(s)]).fun
    assert bundled("regression_mixture", K=4).fit({"x": x, "y": y}).loglik == pytest.approx(want, abs=1e-4)


def test_a_class_that_the_sample_lacks():
    broad, rare = rng().normal(size=50_000), rng(1).normal(12, 0.5, 15)
    want = sum(stats.norm.logpdf(y, y.mean(), y.std()).sum() + len(y) * np.log(len(y) / 50_015) for y in (broad, rare))
    assert bundled("normal_mixture").fit(np.r_[broad, rare]).loglik == pytest.approx(want, abs=1e-4)


def test_evenly_spaced_peaks_are_matched_with_their_classes():
    z = np.minimum(rng().poisson(2, 600), 5)
    y = rng(1).normal(100 + 37 * z, 3)
    residuals = y - np.polyval(np.polyfit(z, y, 1), z)
    want = stats.norm.logpdf(residuals, 0, residuals.std()).sum() + np.log(np.bincount(z) / 600)[z].sum()
    fit = model(
        "param w[6] : simplex\nparam m : real\nparam q : positive\nparam s : positive",
        "latent z ~ Categorical(w)\nobserved y ~ Normal(m + q * z, sd=s)",
    ).fit(y)
    assert fit.loglik == pytest.approx(want, abs=1e-4)


def test_a_resonance_far_from_zero_keeps_its_digits():
    x = np.linspace(1540, 1550, 300)

    def mean(floor, strength, q, centre, width):
        return floor + strength * (q + (x - centre) / width) ** 2 / (1 + ((x - centre) / width) ** 2)

    truth = [0.1, 0.08, 0.9, 1544.9, 0.3]
    y = rng().normal(mean(*truth), 0.01)
    residuals = optimize.least_squares(lambda p: y - mean(*p), truth, x_scale="jac").fun
    fit = model(
        "param floor : real\nparam a : positive\nparam q : real\nparam c : real\nparam w : positive",
        "param s : positive\ndata x\nlet e = (x - c) / w\nobserved y ~ Normal(floor + a * (q + e)^2 / (1 + e^2), sd=s)",
    ).fit({"x": x, "y": y})
    assert fit.loglik == pytest.approx(stats.norm.logpdf(residuals, 0, residuals.std()).sum(), abs=1e-5)


def test_a_mixture_of_more_columns_than_a_neighbourhood_has_rows():
    rng = np.random.default_rng(0)
    z = np.arange(1500) % 3 == 0
    x = 1.0 * (rng.random((1500, 160)) < rng.uniform(0.1, 0.9, (2, 160))[1 * z])
    fit = emdsl.load("bernoulli_mixture", K=2).fit(x)
    assert fit.params["mu"] == pytest.approx(np.array([x[~z].mean(0), x[z].mean(0)]), abs=1e-6)


@pytest.mark.parametrize("start", ["first", "[1, 0]"])
def test_a_chain_whose_states_lie_so_far_apart_that_they_can_be_read_off(start):
    rng = np.random.default_rng(0)
    z = np.cumsum(rng.random(1500) < 0.1) % 2
    y, text = rng.poisson(100 + 1900 * z), "param first[2] : simplex\n" * (start == "first")
    text += "param A[2, 2] : simplex\nparam rate[2] : positive\n"
    fit = emdsl.parse(f"{text}latent z ~ Markov({start}, A)\nobserved y ~ Poisson(rate[z])").fit({"y": y})
    moves = np.bincount(2 * z[:-1] + z[1:]).reshape(2, 2)
    emissions = sum(stats.poisson.logpmf(y[z == k], y[z == k].mean()).sum() for k in (0, 1))
    assert fit.loglik == pytest.approx(emissions + (moves * np.log(moves / moves.sum(1, keepdims=True))).sum())
