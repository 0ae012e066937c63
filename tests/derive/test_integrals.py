"""Missing cells that need nodes, and integrals that factorise, against likelihoods written by hand."""

import numpy as np
import pytest
from helpers.sweeps import only
from pytest import approx
from scipy import special, stats

import emdsl

NODES, WEIGHTS = special.roots_hermitenorm(61)
WEIGHTS /= WEIGHTS.sum()


def with_gaps(rng, values, share=0.3):
    return np.where(rng.random(np.shape(values)) < share, np.nan, values)


def bernoulli(y, eta):
    return np.where(np.isnan(y), 1, special.expit((2 * y - 1) * eta))


def over_gaps(x, mean, sd, chance):
    """A normal covariate's density times a chance [..., row, node], or in a gap the chance's mean."""
    values = np.where(np.isnan(x)[:, None], np.reshape(mean, (-1, 1)) + sd * NODES, x[:, None])
    return chance(values) @ WEIGHTS * np.nan_to_num(stats.norm.pdf(x, mean, sd), nan=1)


# Each gives a model's text, a table, and its log-likelihood as a function of the parameters.


def selection(rng):
    x, (noise, other) = rng.normal(size=300), rng.normal(size=(2, 300))
    works = 0.3 + x + 0.6 * noise + 0.8 * other > 0
    wage = np.where(works, 1000 + 50 * noise, np.nan)
    text = """param m : real param s : positive param g[2] : real param rho : interval(-1, 1) data x
        observed wage ~ Normal(m, sd=s)
        observed works ~ Bernoulli(Phi((g[1] + g[2] * x + rho * (wage - m) / s) / sqrt(1 - rho^2)))"""

    def loglik(m, s, g, rho):
        eta = g[0] + g[1] * x
        seen = stats.norm.logpdf(wage, m, s) + special.log_ndtr((eta + rho * (wage - m) / s) / np.sqrt(1 - rho**2))
        return np.where(works, seen, special.log_ndtr(-eta)).sum()

    return text, {"x": x, "wage": wage, "works": works}, loglik


def six_covariates(rng):
    x = rng.normal(size=(300, 6)) + rng.normal(size=(300, 1))
    y = 1.0 * (rng.random(300) < special.expit(x @ [0.5, -0.5, 0.3, 0, 0.4, -0.2]))
    x = with_gaps(rng, x, 0.07)
    text = """param m[P] : real param S[P, P] : covariance param a : real param b[P] : real
        observed x[P] ~ MvNormal(m, S) observed y ~ Bernoulli(logistic(a + b @ x))"""

    def loglik(m, S, a, b):
        total = 0
        for row, answer in zip(x, y):
            seen = ~np.isnan(row)
            gain = np.linalg.solve(S[seen][:, seen], S[seen]).T
            mean, variance = m + gain @ (row - m)[seen], max(b @ (S - gain @ S[seen]) @ b, 0)
            total += stats.multivariate_normal.logpdf(row[seen], m[seen], S[seen][:, seen])
            total += np.log(bernoulli(answer, a + b @ mean + np.sqrt(variance) * NODES) @ WEIGHTS)
        return total

    return text, {"x": x, "y": y}, loglik


def a_gamma_covariate_of_survival(rng):
    dose, logs = rng.gamma(3, 0.5, 200), np.linspace(-9, 3.5, 401)
    time, end = rng.weibull(1.5, 200) * np.exp(1 - 0.5 * dose), rng.uniform(0, 4, 200)
    time, died, dose = np.minimum(time, end), time < end, with_gaps(rng, dose)
    text = """param k : positive param r : positive param shape : positive param a : real param b : real data died
        observed dose ~ Gamma(k, rate=r)
        observed time ~ Censored(Weibull(shape, scale=exp(a + b * dose)), event=died)"""

    def loglik(k, r, shape, a, b):
        def joint(x):
            law, t = stats.weibull_min(shape, scale=np.exp(a + b * x)), time[:, None]
            return stats.gamma.pdf(x, k, scale=1 / r) * np.where(died[:, None], law.pdf(t), law.sf(t))

        integral = joint(np.exp(logs)) @ (np.exp(logs) * np.gradient(logs))
        return np.log(np.where(np.isnan(dose), integral, joint(dose[:, None])[:, 0])).sum()

    return text, {"dose": dose, "time": time, "died": died}, loglik


def a_covariate_in_a_mixed_model(rng):
    x, group = rng.normal(size=150), np.arange(150) // 5
    y = 1.0 * (rng.random(150) < special.expit(x + rng.normal(0, 1.2, 30)[group]))
    x = with_gaps(rng, x)
    text = """param m : real param s : positive param b : real param tau : positive
        latent u per g ~ Normal(0, sd=tau) observed x ~ Normal(m, sd=s) observed y ~ Bernoulli(logistic(b * x + u))"""

    def loglik(m, s, b, tau):
        rows = over_gaps(x, m, s, lambda x: bernoulli(y[:, None], b * x + tau * NODES[:, None, None]))
        return np.log(WEIGHTS @ rows.reshape(-1, 30, 5).prod(2)).sum()

    return text, {"x": x, "y": y, "g": group}, loglik


def a_covariate_of_a_group(rng):
    size, group = rng.normal(2, 1, 40), np.arange(160) // 4
    y = rng.normal((size + rng.normal(size=40))[group], 0.5)
    size = with_gaps(rng, size)
    text = """param m : real param s : positive param b : real param tau : positive param e : positive
        observed size per g ~ Normal(m, sd=s) latent u per g ~ Normal(0, sd=tau)
        observed y ~ Normal(b * size + u, sd=e)"""

    def loglik(m, s, b, tau, e):
        total, loadings = 0, np.r_[1, [b] * 4]
        spread = s**2 * np.outer(loadings, loadings) + np.pad(tau**2 + e**2 * np.eye(4), (1, 0))
        for cells in np.c_[size, y.reshape(40, 4)]:
            seen = ~np.isnan(cells)
            total += stats.multivariate_normal.logpdf(cells[seen], m * loadings[seen], spread[seen][:, seen])
        return total

    return text, {"size": size[group], "y": y, "g": group}, loglik


def a_covariate_in_classes(rng):
    z = rng.random(250) < 0.4
    x = rng.normal(3 * z, 1)
    y, x = rng.poisson(np.exp(1 + np.where(z, 0.4, -0.5) * x)), with_gaps(rng, x)
    text = """param pi[2] : simplex param m[2] : real param a : real param b[2] : real latent z ~ Categorical(pi)
        observed x ~ Normal(m[z], sd=1) observed y ~ Poisson(exp(a + b[z] * x))"""
    grid = np.linspace(-8, 10, 901)

    def loglik(pi, m, a, b):
        def joint(x):
            chances = (stats.poisson.pmf(y[:, None], np.exp(a + b[k] * x)) for k in range(2))
            return sum(pi[k] * stats.norm.pdf(x, m[k]) * chance for k, chance in enumerate(chances))

        return np.log(np.where(np.isnan(x), joint(grid) @ np.gradient(grid), joint(x[:, None])[:, 0])).sum()

    return text, {"x": x, "y": y}, loglik


def a_skew_t_with_gaps(rng):
    h, scales = 3 / rng.gamma(3, size=(150, 1)), np.exp(np.linspace(-4, 8, 241))
    x = with_gaps(rng, h * [1, -0.5] + np.sqrt(h) * (rng.normal(size=(150, 2)) + rng.normal(size=(150, 1))), 0.15)
    text = """param drift[2] : real param S[2, 2] : covariance latent h ~ InverseGamma(3, scale=3)
        observed x[2] ~ MvNormal(drift * h, cov=S * h)"""

    def density(row, drift, S):
        seen = ~np.isnan(row)
        scores = (row - scales[:, None] * drift)[:, seen] / np.sqrt(scales[:, None])
        given = stats.multivariate_normal.pdf(scores, cov=S[seen][:, seen]) / scales ** (seen.sum() / 2)
        return given @ (stats.invgamma.pdf(scales, 3, scale=3) * scales) / 20

    return text, {"x": x}, lambda drift, S: sum(np.log(density(row, drift, S)) for row in x if not np.isnan(row).all())


def an_effect_with_heavy_tails(rng):
    y, grid = rng.binomial(5, special.expit(rng.standard_t(2, 150))), np.sinh(np.linspace(-12, 12, 2401))
    text = """param s : positive latent h ~ Gamma(1, rate=1) latent u ~ Normal(0, var=s / h)
        observed y ~ Binomial(5, logistic(u))"""

    def loglik(s):
        joint = stats.t.pdf(grid, 2, scale=np.sqrt(s)) * stats.binom.pmf(y[:, None], 5, special.expit(grid))
        return np.log(joint @ np.hypot(1, grid) / 100).sum()

    return text, {"y": y}, loglik


def bifactor_loglik(chance, passage):
    """`chance` takes the general and the specific scores, and gives [general, specific, person, item]."""
    chances = chance(NODES[10:-10, None, None, None], NODES[10:-10, None, None])
    weights = WEIGHTS[10:-10]
    parts = (np.einsum("v,qvn->qn", weights, chances[..., passage == t].prod(-1)) for t in np.unique(passage))
    return np.log(weights @ np.prod(list(parts), 0)).sum()


def predictors(rng, count, passage):
    return rng.normal(size=(count, 1)) + rng.normal(size=(count, passage.max() + 1))[:, passage]


def graded_passages(rng):
    passage = np.arange(15) % 5
    y = with_gaps(rng, np.digitize(predictors(rng, 300, passage) + rng.logistic(size=(300, 15)), [-1, 1]) + 1.0, 0.1)
    text = f"""const passage = {(passage + 1).tolist()}
        param a[15] : real param c : positive param cuts[15, 2] : ordered
        latent theta ~ Normal(0, sd=1) latent gamma[t in 5] ~ Normal(0, sd=1)
        observed y[j in 15] ~ OrderedLogistic(a[j] * theta + c * gamma[passage[j]], cuts[j])"""

    def loglik(a, c, cuts):
        ends = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))

        def chance(theta, gamma):
            shares = np.diff(special.expit(ends - (a * theta + c * gamma)[..., 0, :, None]))
            return np.where(np.isnan(y), 1, shares[..., np.arange(15), np.nan_to_num(y, nan=1).astype(int) - 1])

        return bifactor_loglik(chance, passage)

    return text, {"y": y}, loglik


def named_factors(rng):
    passage = np.arange(15) // 3
    y = 1.0 * (rng.random((300, 15)) < special.expit(predictors(rng, 300, passage)))
    text = "param a : positive param c[5] : positive param b[3] : real latent g ~ Normal(0, sd=1)\n"
    for t in range(1, 6):
        text += f"latent s{t} ~ Normal(0, sd=c[{t}]) observed y{t}[j in 3] ~ Bernoulli(logistic(a * g + s{t} - b[j]))\n"

    def loglik(a, c, b):
        return bifactor_loglik(lambda g, s: bernoulli(y, a * g + c[passage] * s - np.tile(b, 5)), passage)

    return text, {f"y{t + 1}": y[:, passage == t] for t in range(5)}, loglik


def passages_under_a_trait(rng):
    passage, x = np.arange(12) // 3, rng.normal(size=(100, 1))
    y = 1.0 * (rng.random((100, 12)) < special.expit(x + predictors(rng, 100, passage)))
    text = f"""const passage = {(passage + 1).tolist()} param b : real param s : positive param tau : positive data x
        latent theta ~ Normal(b * x, sd=s) latent gamma[t in 4] ~ Normal(theta, sd=tau)
        observed y[j in 12] ~ Bernoulli(logistic(gamma[passage[j]]))"""

    def loglik(b, s, tau):
        return bifactor_loglik(lambda theta, gamma: bernoulli(y, b * x + s * theta + tau * gamma), passage)

    return text, {"x": x[:, 0], "y": y}, loglik


def passages_of_a_person(rng):
    passage = np.arange(15) // 3
    y = 1.0 * (rng.random((50, 15)) < special.expit(predictors(rng, 50, passage)))
    text = """param b : real param s : positive param tau : positive data passage in T
        latent theta per person ~ Normal(b, sd=s) latent gamma[t in T] per person ~ Normal(0, sd=tau)
        observed y ~ Bernoulli(logistic(theta + gamma[passage]))"""

    def loglik(b, s, tau):
        return bifactor_loglik(lambda theta, gamma: bernoulli(y, b + s * theta + tau * gamma), passage)

    return text, {"y": y.ravel(), "passage": np.tile(passage, 50), "person": np.arange(750) // 15}, loglik


CASES = [
    selection,
    six_covariates,
    a_covariate_of_a_group,
    named_factors,
    a_skew_t_with_gaps,
    an_effect_with_heavy_tails,
    a_gamma_covariate_of_survival,
    a_covariate_in_a_mixed_model,
    a_covariate_in_classes,
    graded_passages,
    passages_under_a_trait,
    passages_of_a_person,
]


@pytest.mark.parametrize("case", only(CASES[:6], CASES))
@pytest.mark.slow
def test_a_fit_is_the_top_of_a_likelihood_written_by_hand(case):
    text, table, loglik = case(rng := np.random.default_rng(1))
    fit = emdsl.parse(text).fit(table, restarts=1)
    assert fit.loglik == approx(loglik(**fit.params), abs=2e-4) and fit.converged and not fit.warnings
    step = {name: 1e-3 * rng.normal() * value * (name != "pi") for name, value in fit.params.items()}
    for side in (1, -1):
        assert loglik(**{name: value + side * step[name] for name, value in fit.params.items()}) < fit.loglik + 2e-4


def test_a_line_may_read_each_column_of_a_vector_and_the_next():
    """Dropout depends on the last reading, and on the one that is not seen (Diggle and Kenward)."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(150, 3))
    gone = 1.0 * (rng.random((150, 2)) < special.expit(y[:, :2] - y[:, 1:] - 1))
    y[gone[:, 1] == 1, 2] = np.nan
    fit = emdsl.parse("""param g[2] : real observed y[j in 3] ~ Normal(0, sd=1)
        observed gone[k in 2] ~ Bernoulli(logistic(g[1] * y[k] + g[2] * y[k + 1] - 1))""").fit({"y": y, "gone": gone})
    earlier, later = fit.params["g"]
    first = bernoulli(gone[:, 0], earlier * y[:, 0] + later * y[:, 1] - 1) * stats.norm.pdf(y[:, :2]).prod(1)
    second = over_gaps(y[:, 2], 0, 1, lambda last: bernoulli(gone[:, 1:], earlier * y[:, 1:2] + later * last - 1))
    assert fit.loglik == approx(np.log(first * second).sum(), abs=2e-4)
