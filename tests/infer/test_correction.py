"""Laplace's approximation with its correction, against integrals on fine grids."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import emdsl

STATE = """param mu : real
param phi : interval(-1, 1)
param q : positive
latent h{} ~ Markov(Normal(mu, var=q / (1 - phi^2)), Normal(mu + phi * (previous(h) - mu), var=q))
"""
OUTCOMES = {
    "Poisson(exp(h))": lambda h: stats.poisson(np.exp(h)),
    "Bernoulli(logistic(h))": lambda h: stats.bernoulli(special.expit(h)),
}


def on_a_grid(y, law, mu, phi, q, first=()):
    """Returns the log-likelihood by the forward algorithm on 90 values of the state."""
    deviation = np.sqrt(q / (1 - phi**2))
    h, step = np.linspace(mu - 6 * deviation, mu + 6 * deviation, 90, retstep=True)
    moves = step * stats.norm.pdf(h, mu + phi * (h[:, None] - mu), q**0.5)
    start = step * stats.norm.pdf(h, mu, deviation)
    total, message = 0, start
    for at, emission in enumerate(np.nan_to_num(law(h).pmf(y[:, None]), nan=1)):
        message = (start if at in (0, *first) else message @ moves) * emission
        total, message = total + np.log(message.sum()), message / message.sum()
    return total


@pytest.mark.parametrize("outcome, per", list(zip(OUTCOMES, ("", " per site"))))
@pytest.mark.slow
def test_a_state_through_a_link_has_its_true_maximum(outcome, per, tmp_path):
    model, first = emdsl.parse(STATE.format(per) + f"observed y ~ {outcome}"), (100, 200) if per else ()
    table = {"site": np.arange(300) // 100} if per else {}
    y = model.sample({"mu": -0.5, "phi": 0.7, "q": 0.8}, 300, data=table or None, seed=1)["y"].astype(float)
    y[10:14] = np.nan
    fit = model.fit(table | {"y": y}, se=True, restarts=1)
    estimates, errors = (np.array(list(values.values())) for values in (fit.params, fit.se))
    best = optimize.minimize(
        lambda z: -on_a_grid(y, OUTCOMES[outcome], *(estimates + errors * z), first), np.zeros(3), tol=1e-2
    )
    assert fit.loglik == pytest.approx(-best.fun, abs=0.02) and np.abs(best.x).max() < 0.2
    assert abs(fit.to_dict()["integration"]["correction"]) > 0.1
    fit.save(tmp_path / "fit.json")
    assert emdsl.load_fit(tmp_path / "fit.json").predict(table | {"y": y})["loglik"].sum() == pytest.approx(fit.loglik)


def test_two_states_are_corrected_by_draws():
    """The sum of two like autoregressions is a third, which a grid can integrate."""
    law = "Markov(Normal(0, var=q / 0.75), Normal(previous({}) / 2, var=q))"
    lines = [f"latent {name} ~ {law.format(name)}" for name in "gh"]
    model = emdsl.parse("\n".join(["param q : positive", *lines, "observed y ~ Bernoulli(logistic(g + h))"]))
    y = model.sample({"q": 2}, 120, seed=0)["y"].astype(float)
    fit = model.fit({"y": y}, restarts=1)
    exact = on_a_grid(y, OUTCOMES["Bernoulli(logistic(h))"], 0, 0.5, 2 * fit.params["q"])
    assert fit.loglik == pytest.approx(exact, abs=0.05) and fit.to_dict()["integration"]["correction"] > 0.15


def test_three_answers_a_person_give_the_estimates_of_the_true_likelihood():
    rng, (z, weights) = np.random.default_rng(0), np.polynomial.hermite_e.hermegauss(41)
    person, item = np.repeat(np.arange(150), 3), rng.integers(2, size=450)
    y = 1 * (rng.random(450) < special.expit(2.5 * rng.normal(size=150)[person] + np.array([-0.8, 0.6])[item]))
    text = "param v : positive\nlatent u per person ~ Normal(0, var=v)\nlatent w per item ~ Normal(0, sd=1)\n"
    fit = emdsl.parse(text + "observed y ~ Bernoulli(logistic(u + w))").fit(
        {"person": person, "item": item, "y": y}, se=True
    )
    line, step = np.linspace(-3, 3, 31, retstep=True)
    effects = np.array(np.meshgrid(line, line)).reshape(2, -1)
    kinds, counts = np.unique(np.sort((2 * item + y).reshape(-1, 3)), axis=0, return_counts=True)

    def loglik(log_v):
        odds = effects[kinds // 2][..., None] + np.exp(log_v / 2) * z
        people = special.expit((2 * (kinds % 2) - 1)[..., None, None] * odds).prod(1) @ weights / weights.sum()
        return special.logsumexp(counts @ np.log(people) + stats.norm.logpdf(effects).sum(0)) + 2 * np.log(step)

    best = optimize.minimize_scalar(lambda log_v: -loglik(log_v), (1, 2)).x
    error = (2 * loglik(best) - loglik(best + 0.1) - loglik(best - 0.1)) ** -0.5 * 0.1
    assert fit.to_dict()["integration"]["correction"] > 3 and not fit.warnings
    assert fit.loglik == pytest.approx(loglik(best), abs=0.05)
    assert abs(np.log(fit.params["v"]) - best) < error / 5
    assert fit.se["v"] / fit.params["v"] == pytest.approx(error, rel=0.05)


def test_series_that_share_each_years_shock_have_their_dense_likelihood():
    rng = np.random.default_rng(0)
    year, firm = (grid.ravel() for grid in np.indices((12, 5)))
    text = STATE.format(" per firm") + "param v : positive\nlatent u per year ~ Normal(0, var=v)\n"
    y = rng.normal(size=12)[year] + rng.normal(size=5)[firm] + rng.normal(size=60)
    table = {"year": year, "firm": firm, "y": y}
    fit = emdsl.parse(text + "observed y ~ Normal(h + u, var=0.5)").fit(table, restarts=1)
    mu, phi, q, v = fit.params.values()
    covariance = (firm[:, None] == firm) * q / (1 - phi**2) * phi ** np.abs(year[:, None] - year)
    covariance += v * (year[:, None] == year) + np.eye(60) / 2
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(table["y"], np.full(60, mu), covariance))
    with pytest.raises(emdsl.Error, match="future of year"):
        fit.predict(table, ahead=2)


def test_a_series_that_lacks_its_per_is_not_taken_to_cross_the_groups():
    text = STATE.format("") + "latent u per id ~ Normal(0, sd=1)\nobserved y ~ Normal(h + u, sd=1)"
    with pytest.raises(emdsl.Error, match="Add to its line: per id"):
        emdsl.parse(text).fit({"id": np.arange(40) // 8, "y": np.sin(np.arange(40))})


def test_a_level_far_from_zero_is_found_under_heavy_tails():
    """From a level of zero every reading is an outlier, and the log joint is not concave."""
    y = 5000 + np.cumsum((rng := np.random.default_rng(1)).normal(0, 30, 60)) + 80 * rng.standard_t(3, 60)
    fit = emdsl.parse("""param q : positive param s : positive
        latent level ~ Markov(Normal(0, sd=inf), Normal(previous(level), var=q))
        observed y ~ StudentT(4, level, scale=s)""").fit({"y": y})
    grid, step = np.linspace(y.min() - 600, y.max() + 600, 500, retstep=True)
    moves, chances = stats.norm.pdf(grid[:, None], grid, fit.params["q"] ** 0.5) * step, np.full(500, step)
    for reading in y:
        chances = moves @ (last := chances * stats.t.pdf(reading, 4, grid, fit.params["s"]))
    assert fit.loglik == pytest.approx(np.log(last.sum()), abs=0.01)
    assert fit.predict({"y": y})["level"][-1] == pytest.approx(grid @ last / last.sum(), abs=10)
