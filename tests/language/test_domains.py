"""Each domain's coordinates against differences, and fits in it against closed forms and SciPy."""

import itertools

import numpy as np
import pytest
from helpers.sweeps import examples, only
from helpers.world import DATA
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize, special, stats

import emdsl
from emdsl.codegen.runtime.newton import newton
from emdsl.language.domains import DOMAINS, Interval

EVERY = {domain.name: domain for domain in (*DOMAINS, Interval(-2, 5), Interval(3), Interval(high=4))}
DIMENSIONS = {"simplex": lambda d: d - 1, "covariance": lambda d: d * (d + 1) // 2}
DIMENSIONS |= {"unit_product": lambda d: d - 1, "unit_determinant": lambda d: d * (d + 1) // 2 - 1}
DIMENSIONS |= dict.fromkeys(["correlation", "orthogonal"], lambda d: d * (d - 1) // 2)
IRIS = np.loadtxt(DATA / "iris.csv", delimiter=",", skiprows=1, usecols=range(4))


def member(domain, size, seed):
    rng, shape = np.random.default_rng(seed), (2, *[size] * max(1, domain.axes))
    return domain.constrain(rng.normal(size=shape)), np.ones(shape, bool), rng


def generated(test):
    drawn = given(size=st.integers(1, 5), seed=st.integers(0, 10**6))
    return pytest.mark.parametrize("name", EVERY)(examples(15)(drawn(test)))


@generated
def test_coordinates_lead_to_members_and_back(name, size, seed):
    domain = EVERY[name]
    x, slots, rng = member(domain, size, seed)
    for value in (x, domain.neutral(slots), domain.drawn(x.shape, rng), domain.jittered(x, slots, rng)):
        assert domain.keeps_rule(value, False)
        assert (domain.low - 1e-12 <= value).all() and (value <= domain.high + 1e-12).all()
        assert domain.constrain(domain.unconstrain(value)) == pytest.approx(value, abs=1e-9)
        assert domain.project(value) == pytest.approx(value, abs=1e-12)


@generated
def test_the_chain_rule_and_the_dimension_are_those_of_differences(name, size, seed):
    domain = EVERY[name]
    x, slots, rng = member(domain, size, seed)
    u, free, slope = domain.unconstrain(x), domain.free(x, slots), rng.normal(size=x.shape)
    assert free.sum() == 2 * DIMENSIONS.get(name, lambda d: d)(size)
    steps = 1e-6 * np.eye(x.size)[free.ravel()].reshape(-1, *x.shape)
    jacobian = np.reshape([domain.constrain(u + s) - domain.constrain(u - s) for s in steps], (-1, x.size)) / 2e-6
    assert domain.chain_rule(x, u, slope)[free] == pytest.approx(jacobian @ slope.ravel(), rel=1e-5, abs=1e-6)
    if free.any():
        assert np.linalg.matrix_rank(jacobian, 1e-8) == free.sum()
        moves = domain.tangents(x, 0)[0].reshape(x.size, -1).T  # Newton's directions span the same plane
        assert np.linalg.matrix_rank(np.vstack([jacobian, moves]), 1e-6) == np.linalg.matrix_rank(moves) == free.sum()


@generated
def test_newton_never_leaves_the_domain(name, size, seed):
    domain = EVERY[name]
    start, _, rng = member(domain, size, seed)
    target = rng.normal(0, 2, start.shape)  # seldom a member

    def q(params, along, curved=True):
        sums = {"value": -((params["x"] - target) ** 2).sum() / 2}
        if along is None:
            return sums
        flat = along["x"].reshape(start.size, along["x"].shape[-1])
        return sums | {"slope": (target - params["x"]).ravel() @ flat, "curvature": -flat.T @ flat}

    with np.errstate(all="ignore"):
        (x,) = newton(q, {"x": start}, {"x": domain}, 0, steps=10)
    assert domain.keeps_rule(x, True) and (domain.low <= x).all() and (x <= domain.high).all()
    assert q({"x": x}, None)["value"] >= q({"x": start}, None)["value"] - 1e-12


def test_an_orthogonal_number_is_a_sign():
    y = np.random.default_rng(0).normal(1, 1, 30)
    fit = emdsl.parse("param Q[1, 1] : orthogonal\nparam s : positive\nobserved y ~ Normal(Q[1, 1], sd=s)").fit(y)
    assert fit.n_params == 1 and fit.params["s"] == pytest.approx(np.sqrt(np.mean((y - 1) ** 2)))


def test_correlations_of_columns_with_small_variances_have_a_maximum_for_each_pattern_of_signs():
    x = np.random.default_rng(3).normal(size=(200, 5)) * 0.3
    scatter, below = x.T @ x, np.tril_indices(5, -1)

    def loss(numbers):
        root = np.eye(5)
        root[below] = numbers
        root /= np.linalg.norm(root, axis=1, keepdims=True)
        return 200 * np.log(root.diagonal()).sum() + np.trace(linalg.cho_solve((root, True), scatter)) / 2

    starts = [
        np.outer(signs, signs)[below] * np.where(below[1] == 0, 2, 0.1)
        for signs in itertools.product([1], *[[1, -1]] * 4)
    ]
    best = min(optimize.minimize(loss, start).fun for start in starts) + 500 * np.log(2 * np.pi)
    fit = emdsl.parse("param R[D, D] : correlation\nobserved x[D] ~ MvNormal(0, R)").fit(x)
    assert fit.loglik == pytest.approx(-best, abs=1e-3)


@pytest.mark.parametrize("matrix", [-np.eye(3), np.eye(4)[[1, 0, 3, 2]], np.eye(3)[[1, 2, 0]], np.diag([1.0, -1])])
def test_half_turns_and_permutations_have_coordinates(matrix):
    u = EVERY["orthogonal"].unconstrain(matrix)
    assert np.abs(u).max() <= 1 + 1e-12
    assert EVERY["orthogonal"].constrain(u) == pytest.approx(matrix)


def test_newton_turns_a_matrix_where_only_the_domain_is_curved():
    target = np.random.default_rng(0).normal(size=(4, 4))
    best = linalg.polar(target)[0]

    def q(params, along, curved=True):
        sums = {"value": (target * params["R"]).sum()}
        if along is None:
            return sums
        count = along["R"].shape[-1]
        return sums | {"slope": np.einsum("ij,ija->a", target, along["R"]), "curvature": np.zeros((count, count))}

    start = best @ EVERY["orthogonal"].constrain(np.full((4, 4), 0.1))
    assert newton(q, {"R": start}, {"R": EVERY["orthogonal"]}, 0, steps=6)[0] == pytest.approx(best, abs=1e-7)


@given(size=st.integers(2, 12), seed=st.integers(0, 10**6), origin=st.sampled_from([0, 1e4, -1e4]))
@examples(25)
def test_newton_pools_the_entries_that_meet(size, seed, origin):
    rng = np.random.default_rng(seed)
    target, weights = origin + np.arange(size) / 2 + rng.normal(size=size), rng.uniform(1, 50, size)

    def q(params, along, curved=True):
        residual = params["m"] - target
        sums = {"value": -weights @ residual**2 / 2}
        if along is None:
            return sums
        moves = along["m"]
        return sums | {"slope": -(weights * residual) @ moves, "curvature": -moves.T * weights @ moves}

    with np.errstate(all="ignore"):
        (solution,) = newton(q, {"m": np.sort(rng.normal(size=size))}, {"m": EVERY["ordered"]}, 0)
    assert solution == pytest.approx(optimize.isotonic_regression(target, weights=weights).x, abs=1e-6)


def test_ordered_means_are_the_isotonic_regression():
    rng, group = np.random.default_rng(1), np.repeat(np.arange(6), 20)
    y = np.array([0, 1, 0.3, 2, 2.5, 4])[group] + rng.normal(0, 0.5, 120) - 1e4
    model = emdsl.parse("param m[G] : ordered\nparam s : positive\ndata g in G\nobserved y ~ Normal(m[g], sd=s)")
    fit = model.fit({"g": group + 1, "y": y})
    assert fit.params["m"] == pytest.approx(optimize.isotonic_regression(y.reshape(6, 20).mean(1)).x, abs=1e-5)
    assert fit.warnings == ["m[3] equals the entry before it at the maximum, on the boundary of the order."]


MIXTURE = """
const K = 5
param pi[K] : simplex
param mu[K] : {}
param s[K] : positive
latent z ~ Categorical(pi)
observed y ~ Normal(mu[z], sd=s[z])
"""


@pytest.mark.parametrize("seed", only([1], range(3)))
@pytest.mark.slow
def test_an_order_only_names_the_classes_of_a_mixture(seed):
    rng = np.random.default_rng(seed)
    z = rng.choice(5, 600, p=[0.1, 0.3, 0.15, 0.25, 0.2])
    data = {"y": 1000 + 40 * z + rng.normal(0, np.array([8, 4, 6, 9, 3])[z])}
    free, fit = (emdsl.parse(MIXTURE.format(domain)).fit(data, se=True) for domain in ("real", "ordered"))
    order = np.argsort(free.params["mu"])
    assert (fit.loglik, fit.n_params, fit.warnings) == (pytest.approx(free.loglik, abs=1e-5), 14, [])
    for name in ("pi", "mu", "s"):
        assert fit.params[name] == pytest.approx(free.params[name][order], rel=1e-4)
        assert fit.se[name] == pytest.approx(free.se[name][order], rel=1e-2)


def test_proportional_odds_with_their_errors():
    rng = np.random.default_rng(2)
    x = rng.normal(50, 10, 500)
    y = 1 + np.searchsorted([4, 5, 6.5], 0.1 * x + rng.logistic(size=500))
    fit = emdsl.parse("""
        param cuts[3] : ordered
        param b : real
        data x
        let F[c in 3] = logistic(cuts[c] - b * x)
        observed y ~ Categorical([F[1], F[2] - F[1], F[3] - F[2], 1 - F[3]])
    """).fit({"x": x, "y": y}, se=True)

    def loglik(at):
        cuts = np.r_[-np.inf, at[:3], np.inf]
        return np.log(special.expit(cuts[y] - at[3] * x) - special.expit(cuts[y - 1] - at[3] * x)).sum()

    best = optimize.minimize(lambda at: -loglik(at), [4, 5, 6.5, 0.1], method="Nelder-Mead", tol=1e-10)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert np.r_[fit.se["cuts"], fit.se["b"]] == pytest.approx(errors(loglik, best.x), rel=1e-2)


def errors(loglik, at, step=1e-4):
    steps = step * np.eye(len(at))
    hessian = [
        [loglik(at + a + b) - loglik(at + a - b) - loglik(at - a + b) + loglik(at - a - b) for a in steps]
        for b in steps
    ]
    return np.sqrt(np.linalg.inv(-np.array(hessian) / (4 * step**2)).diagonal())


SCALED = """
param mu[D] : real
param sd[D] : positive
param C[D, D] : correlation
let Sigma[i in D, j in D] = sd[i] * sd[j] * C[i, j]
observed x[D] ~ MvNormal(mu, Sigma)
"""


@pytest.mark.slow
def test_a_correlation_is_pearsons_with_fishers_interval():
    fit, r = emdsl.parse(SCALED).fit({"x": IRIS}, se=True), np.corrcoef(IRIS.T)
    below = np.tril_indices(4, -1)
    assert (fit.n_params, fit.warnings) == (14, [])
    assert fit.params["C"] == pytest.approx(r, abs=1e-5)
    assert fit.se["C"][below] == pytest.approx((1 - r[below] ** 2) / np.sqrt(150), rel=1e-2)
    low, high = np.tanh(np.arctanh(r[1, 0]) + np.array([-1, 1]) * stats.norm.ppf(0.975) / np.sqrt(150))
    table = fit.table()
    assert len(table["low"]) == 14
    assert (table["low"][8], table["high"][8]) == pytest.approx((low, high), abs=1e-3)


FACTORS = """
const factor = [1, 1, 1, 2, 2, 2]
param w[6] : real
param psi[6] : positive
param C[2, 2] : correlation
latent f[2] ~ MvNormal([0, 0], C)
observed x[d in 6] ~ Normal(w[d] * f[factor[d]], var=psi[d])
"""


def two_factors(r, seed):
    rng = np.random.default_rng(seed)
    f = rng.multivariate_normal([0, 0], [[1, r], [r, 1]], 400)
    return np.repeat(f, 3, 1) * [1, 0.8, -0.5, 0.7, 0.9, 1.1] + rng.normal(0, 0.6, (400, 6))


@pytest.mark.parametrize("seed", range(4))
def test_each_factors_loadings_add_up_to_a_positive_number(seed):
    x = two_factors(-0.5, 0)
    fit = emdsl.parse(FACTORS).fit({"x": x}, seed=seed)
    w, psi, c = (fit.params[name] for name in ("w", "psi", "C"))
    assert np.sign(w).tolist() == [1, 1, -1, 1, 1, 1] and c[1, 0] == pytest.approx(-0.5, abs=0.1)
    sigma = np.outer(w, w) * np.kron(c, np.ones((3, 3))) + np.diag(psi)
    assert fit.loglik == pytest.approx(stats.multivariate_normal(cov=sigma).logpdf(x).sum())


@pytest.mark.parametrize("seed", only([1], [1, 6]))
@pytest.mark.slow
def test_two_factors_that_are_one_are_said_to_be_singular(seed):
    x = two_factors(1, seed)
    x[:, [0, 3]] += np.random.default_rng(0).normal(0, 0.4, (400, 1))  # the halves agree more than each does within
    fit = emdsl.parse(FACTORS).fit({"x": x}, se=True)
    one = emdsl.parse("""
        param w[6] : real
        param psi[6] : positive
        latent f ~ Normal(0, var=1)
        observed x[d in 6] ~ Normal(w[d] * f, var=psi[d])
    """).fit({"x": x}, se=True)
    assert fit.loglik == pytest.approx(one.loglik, abs=3e-4)
    assert fit.warnings == ["C is singular at the maximum: a correlation, or a multiple correlation, is 1 or -1."]
    assert fit.params["w"] == pytest.approx(one.params["w"], abs=1e-3) and one.params["w"].sum() > 0
    assert fit.se["w"] == pytest.approx(one.se["w"], rel=0.03)


@pytest.mark.parametrize("seed", only([1, 2], range(4)))
@pytest.mark.slow
def test_procrustes_finds_a_rotation_or_a_reflection(seed):
    rng = np.random.default_rng(seed)
    turn, x = stats.special_ortho_group.rvs(3, random_state=rng) * [1, 1, (-1) ** seed], rng.normal(size=(80, 3))
    y = x @ turn.T + rng.normal(0, 0.3, x.shape)
    fit = emdsl.parse(
        "param R[3, 3] : orthogonal\nparam s : positive\ndata x[3]\nobserved y[3] ~ MvNormal(R @ x, s)"
    ).fit({"x": x, "y": y})
    assert fit.params["R"] == pytest.approx(linalg.orthogonal_procrustes(x, y)[0].T, abs=1e-6)
    assert (fit.n_params, fit.warnings) == (4, [])


def test_principal_axes_are_the_eigenvectors():
    x = stats.zscore(IRIS)
    fit = emdsl.parse("""
        param R[D, D] : orthogonal
        param v[D] : positive
        let Sigma[i in D, j in D] = sum(R[i, a] * v[a] * R[j, a] for a in D)
        observed x[D] ~ MvNormal(0, Sigma)
    """).fit({"x": x}, se=True)
    values, vectors = np.linalg.eigh(x.T @ x / 150)
    order = np.argsort(fit.params["v"])
    assert fit.params["v"][order] == pytest.approx(values, rel=1e-5)
    assert np.abs(fit.params["R"][:, order]) == pytest.approx(np.abs(vectors), abs=1e-5)
    # Anderson (1963)
    others = np.where(np.eye(4), 0, np.outer(values, values) / (np.subtract.outer(values, values) + np.eye(4)) ** 2)
    assert fit.se["R"][:, order] == pytest.approx(np.sqrt(vectors**2 @ others / 150), rel=2e-2)


def test_an_upper_end_is_no_infinity():
    y = np.random.default_rng(0).normal(5, 1, 50)
    fit = emdsl.parse("param m : interval(-inf, 2)\nobserved y ~ Normal(m + m^3 / 100, var=1)").fit({"y": y})
    assert fit.params["m"] == pytest.approx(2) and not any("infinity" in warning for warning in fit.warnings)


@pytest.mark.parametrize(
    "declared, message",
    [
        ("a : ordered", "an ordered parameter is a vector"),
        ("a[3] : correlation", "a correlation is a square matrix"),
        ("a[2, 3] : orthogonal", "an orthogonal parameter is a square matrix"),
        ("a[3] : ordered ~ Gamma(2, rate=1)", "the prior of an ordered parameter must have weight on all its values"),
        ("a[2, 2] : correlation ~ InverseWishart(4, scale=1)", "InverseWishart is no prior for a correlation"),
    ],
)
def test_declarations_that_are_refused(declared, message):
    with pytest.raises(emdsl.Error, match=message):
        emdsl.parse(f"param {declared}\nobserved y ~ Normal(0, var=1)")


def test_given_values_must_lie_in_the_domain():
    with pytest.raises(emdsl.Error, match="mu must increase"):
        emdsl.parse(MIXTURE.format("ordered")).fit({"y": IRIS[:, 0]}, init={"mu": [1, 2, 4, 3, 5]})
    with pytest.raises(emdsl.Error, match="with ones on its diagonal"):
        emdsl.parse(SCALED).fit({"x": IRIS}, init={"C": -0.5})


def test_the_domains_names_are_not_reserved():
    model = emdsl.parse("""
        param ordered[2] : ordered
        param Ordered : positive
        data correlation in 2
        observed orthogonal ~ Normal(ordered[correlation], var=Ordered)
    """)
    fit = model.fit({"correlation": [1, 1, 2, 2], "orthogonal": [0, 2, 5, 7]})
    assert [*fit.params["ordered"], fit.params["Ordered"]] == pytest.approx([1, 6, 1])


META = "param mu[2] : real\nparam T[2, 2] : covariance\ndata v[2]\nobserved y[2] ~ MvNormal(mu, T + diag(v))"


def best_of_meta(y, v):
    def loss(p):
        root = np.array([[p[2], 0], [p[3], p[4]]])
        totals, errors = root @ root.T + v[:, :, None] * np.eye(2), (y - p[:2])[..., None]
        return (np.linalg.slogdet(2 * np.pi * totals)[1].sum() + (errors * np.linalg.solve(totals, errors)).sum()) / 2

    return -optimize.minimize(loss, [0, 0, 1, 0.5, 1]).fun


def trials(seed, deviations):
    rng = np.random.default_rng(seed)
    v = rng.uniform(0.2, 1, (40, 2))
    return rng.normal(size=(40, 1)) * deviations + rng.normal(size=(40, 2)) * np.sqrt(0.8 * v), v


@pytest.mark.parametrize("seed", only([24], [17, 24]))
def test_a_variance_that_vanishes_on_the_way_comes_back(seed):
    y, v = trials(seed, [0.2, 0.2])
    fit = emdsl.parse(META).fit({"y": y, "v": v})
    assert fit.loglik == pytest.approx(best_of_meta(y, v), abs=1e-5) and fit.n_params == 5


@pytest.mark.parametrize("seed", [0, 7])
@pytest.mark.slow
def test_a_covariance_in_a_sum_stays_one_though_the_likelihood_would_rise_outside(seed):
    y, v = trials(seed, [0.7, 0.5])
    best, model = best_of_meta(y, v), emdsl.parse(META)
    fit = model.fit({"y": y, "v": v}, restarts=2)
    assert fit.loglik == pytest.approx(best, abs=1e-6) and "T is singular" in " ".join(fit.warnings)
    module = {}
    exec(model.source(), module)
    params, loglik = module["fit"]({"y": y, "v": v}, {"mu": [0, 0], "T": np.eye(2)}, 200)
    assert loglik == pytest.approx(best, abs=1e-4) and np.linalg.eigvalsh(params["T"])[0] > 0


# mclust's log-likelihoods on iris with three classes.
@pytest.mark.parametrize(
    "lines, loglik",
    [
        ("param a[D, D] : covariance\nlet S[k in 3] = v[k] * a / det(a)^(1/4)", -237.560163),
        (
            "param a[D] : positive\nparam R[3, D, D] : orthogonal\n"
            "let S[k in 3] = v[k] * R[k] @ diag(a) @ transpose(R[k])",
            -186.073283,
        ),
    ],
    ids=["VEE", "VEV"],
)
@pytest.mark.slow
def test_a_scale_that_the_likelihood_leaves_free_does_not_drift(lines, loglik):
    head = "param pi[3] : simplex\nparam mu[3, D] : real\nparam v[3] : positive\n"
    model = emdsl.parse(f"{head}{lines}\nlatent z ~ Categorical(pi)\nobserved x[D] ~ MvNormal(mu[z], S[z])")
    fit = model.fit(IRIS, restarts=1, seed=1)
    assert fit.loglik == pytest.approx(loglik, abs=1e-5) and 1e-4 < np.abs(fit.params["a"]).max() < 1e4


def test_beside_an_empty_category_a_finite_threshold_is_not_said_to_run_away():
    text = "param c[2] : ordered\nobserved y ~ Categorical([Phi(c[1]), Phi(c[2]) - Phi(c[1]), 1 - Phi(c[2])])"
    fit = emdsl.parse(text).fit({"y": np.repeat([2, 3], [64, 36])})
    assert fit.params["c"][1] == pytest.approx(stats.norm.ppf(0.64), abs=1e-4)
    assert "c[1] runs to infinity" in fit.warnings[0] and ", c[2] runs" not in fit.warnings[0]
