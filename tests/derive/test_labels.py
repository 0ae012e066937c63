"""Latents that a row's labels index, against dense normal likelihoods and importance sampling."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers.world import LAYERED, at, bundled, parsed
from scipy import optimize, special, stats

import emdsl

pytestmark = pytest.mark.filterwarnings("ignore:.*has no column for")
RNG, TEAMS = np.random.default_rng(0), np.array(["Ayr", "Bath", "Cork", "Derby", "Ely", "Fife"])
# Ayr never plays at home, nor Fife away. So the two columns have as many labels, but not the same ones.
HOME, AWAY = np.array([(home, away) for home in range(1, 6) for away in range(5) if home != away] * 3).T
AT_HOME, AT_AWAY = np.eye(6)[HOME], np.eye(6)[AWAY]
DESIGN, STRENGTH = AT_HOME - AT_AWAY, RNG.normal(size=6)
GAMES = pd.DataFrame({"home": TEAMS[HOME], "away": TEAMS[AWAY], "y": RNG.normal(0.3 + DESIGN @ STRENGTH)})
MARGINS, S = LAYERED["paired margins"], np.array([[0.5, 0.2], [0.2, 0.3]])


@pytest.mark.parametrize("text", [MARGINS, MARGINS.replace("away in T", "away in U")], ids=["one size", "two sizes"])
def test_both_columns_number_the_teams_alike(text):
    def loglik(h, tau, sigma):
        return stats.multivariate_normal(cov=tau**2 * DESIGN @ DESIGN.T + sigma**2 * np.eye(63)).logpdf(GAMES.y - h)

    best = optimize.minimize(lambda values: -loglik(*values), np.ones(3))
    assert parsed(text).fit(GAMES).loglik == pytest.approx(-best.fun, abs=1e-6)


def test_so_they_do_for_a_parameter():
    text = "param f[T] : real\ndata home in T\ndata away in U\nobserved y ~ Normal(f[home] - f[away], sd=1)"
    fitted = parsed(text).fit(GAMES).predict(GAMES, fitted=True)["y_mean"]
    assert fitted == pytest.approx(DESIGN @ np.linalg.lstsq(DESIGN, GAMES.y)[0], abs=1e-6)


def test_a_team_is_predicted_under_its_name_and_a_new_one_needs_a_row_in_the_fit():
    fixture = pd.DataFrame({"home": ["Ayr", "Goole"], "away": ["Fife", "Bath"]})
    with pytest.raises(emdsl.Error, match="'Goole' is none of the levels .* fit again with a row that has it"):
        parsed(MARGINS).fit(GAMES).predict(fixture, fitted=True)
    fit = pickle.loads(pickle.dumps(parsed(MARGINS).fit(pd.concat([GAMES, fixture]))))
    h, (tau, sigma) = fit.params.values()
    means = np.linalg.solve(DESIGN.T @ DESIGN + (sigma / tau) ** 2 * np.eye(6), DESIGN.T @ (GAMES.y - h))
    predicted = fit.predict(fixture, fitted=True)
    assert [predicted[f"u_{team}"][0] for team in (*TEAMS, "Goole")] == pytest.approx([*means, 0], abs=1e-6)
    assert predicted["y_mean"] == pytest.approx([h + means[0] - means[5], h - means[1]])


def test_a_round_robin_has_the_dense_likelihood_and_closed_forms():
    actor, partner = np.nonzero(1 - np.eye(4))
    dyad = np.minimum(actor, partner) * 4 + np.maximum(actor, partner)
    design = np.eye(8)[2 * actor] + np.eye(8)[2 * partner + 1]

    def law(mu, S, s):
        spread = design @ np.kron(np.eye(4), S) @ design.T + s[0] ** 2 * (dyad[:, None] == dyad)
        return stats.multivariate_normal(np.full(12, mu), spread + s[1] ** 2 * np.eye(12))

    y = law(1, S, [0.5, 0.5]).rvs(20, 0)
    table = {name: np.tile(line, 20) for name, line in {"actor": actor, "partner": partner, "dyad": dyad}.items()}
    fit = parsed(LAYERED["round robin"]).fit(table | {"team": np.arange(240) // 12, "y": y.ravel()}, restarts=1)
    assert fit.loglik == pytest.approx(law(**fit.params).logpdf(y).sum(), abs=1e-8)
    assert set(fit.updates.values()) == {"closed-form"}


def test_two_axes_are_drawn_together_along_the_last():
    teams = {"home": np.arange(4000), "away": np.arange(4000)[::-1], "season": np.zeros(4000)}
    text = LAYERED["columns by label"].replace("- w * e[away, d]", "- w")
    drawn = parsed(text).sample({"S": S, "v": [1e-6, 1e-6], "w": 0}, data=teams)
    assert np.cov(drawn["y1"], drawn["y2"]) == pytest.approx(S, abs=0.04)


def by_importance(log_likelihood, covariance):
    """Integrates over a normal vector, by draws from a t law about the mode."""
    prior = stats.multivariate_normal(cov=covariance)
    top = optimize.minimize(lambda e: -log_likelihood(e) - prior.logpdf(e), np.zeros(len(covariance)))
    proposal = stats.multivariate_t(top.x, top.hess_inv, 8, seed=0)
    draws = proposal.rvs(20_000)
    return special.logsumexp(log_likelihood(draws) + prior.logpdf(draws) - proposal.logpdf(draws)) - np.log(20_000)


def test_wins_have_the_likelihood_that_sampling_finds():
    won = 1 * (GAMES.y.to_numpy() > 0)
    fit = bundled("bradley_terry").fit(GAMES.assign(won=won))
    advantage, tau = fit.params.values()

    def log_likelihood(s):
        return special.log_expit((2 * won - 1) * (advantage + s @ DESIGN.T)).sum(-1)

    assert fit.loglik == pytest.approx(by_importance(log_likelihood, tau**2 * np.eye(6)), abs=0.06)


def test_so_do_goals_by_attack_and_defence():
    attack, defence = np.eye(12)[::2], np.eye(12)[1::2]
    design = np.r_[AT_HOME @ attack - AT_AWAY @ defence, AT_AWAY @ attack - AT_HOME @ defence]
    rng = np.random.default_rng(1)
    goals = rng.poisson(np.exp(design @ rng.multivariate_normal([0, 0], S, 6).ravel()))
    games = GAMES.assign(scored=goals[:63], conceded=goals[63:])
    predicted = at(LAYERED["attack and defence"], games, a=[0, 0], S=S).predict(games)

    def log_likelihood(e):
        return stats.poisson.logpmf(goals, np.exp(e @ design.T)).sum(-1)

    assert predicted["loglik"].sum() == pytest.approx(by_importance(log_likelihood, np.kron(np.eye(6), S)), abs=0.06)
    assert {"e_Ayr_1", "e_Fife_2"} <= set(predicted)


@pytest.mark.parametrize("missing", [(), ("y",)])
@pytest.mark.parametrize("name", ["paired margins", "multiple membership", "two strengths and an edge"])
def test_no_array_has_an_entry_for_each_row_and_label(name, missing):
    shapes = parsed(LAYERED[name])._compiler.given(missing).row_shapes
    assert {str(size) for shape in shapes for size in shape} <= {"M"}
