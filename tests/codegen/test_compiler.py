"""Models that the compiler must accept, and at a bounded cost."""

import ast
import gc
import tracemalloc

import numpy as np
import pytest
from helpers.large import LARGE
from helpers.sweeps import STANDING, only
from helpers.world import EVERY_MODEL, LAYERED, ZOO, bundled, parsed
from scipy import stats

import emdsl
from emdsl.codegen.numpy import library
from emdsl.codegen.tensor.schedule import live
from emdsl.fit.linking import shapes as shapes_of

MAX_CODE = 150_000  # characters


def m_steps(text, data, start, count):
    """Plain EM by the emitted module alone."""
    scope = {}
    exec(parsed(text).source(), scope)
    return scope["fit"](data, start, max_iter=count, tol=0)


BOUNDED = [name for name in LARGE if not name.endswith(("_100", "_90", "_60")) or name == "normal_100"]
LARGEST_OF_EACH_FORM = {name.rpartition("_")[0]: name for name in BOUNDED}.values()


@pytest.mark.parametrize("name", only(list(LARGEST_OF_EACH_FORM)[1::2], BOUNDED))
@pytest.mark.slow
def test_code_and_lesson_stay_short(name):
    model = emdsl.parse(LARGE[name])
    assert len(model.source()) < MAX_CODE and len(str(model.derive())) < MAX_CODE


@pytest.mark.parametrize("name", ["regression_mixture", "confirmatory_factors", "logistic_mixed", "tobit"])
def test_a_fit_runs_the_code_that_is_shown(name):
    def statements(source):
        return {ast.dump(node) for node in ast.parse(source).body if not isinstance(node, ast.Import | ast.ImportFrom)}

    assert statements(bundled(name)._compiler.usual.source) < statements(bundled(name).source())


def test_each_kernel_that_can_be_copied_can_be_imported():
    assert library.homes().keys() == set(filter(str.isidentifier, library.definitions()))


def test_a_model_is_compiled_once_for_each_setting_of_its_consts():
    two, again, three = (emdsl.load("poisson_mixture", K=count)._compiler.usual for count in (2, 2, 3))
    assert two is again and two.source != three.source


@pytest.mark.parametrize("is_on", [False, True])
def test_a_refusal_leaves_the_garbage_collector_as_it_was(is_on):
    (gc.enable if is_on else gc.disable)()
    try:
        with pytest.raises(emdsl.Error, match="does not depend"):
            emdsl.parse("param a[2] : real\nobserved y ~ Normal(a[1], sd=1)")
        assert gc.isenabled() == is_on
    finally:
        gc.enable()


def features(text):
    """Yields the model's built-in laws, its chain of eliminations, its kinds of update and its tensor operations."""
    compiled = parsed(text)._compiler.usual
    model, derivation, program = compiled.model, compiled.derivation, compiled.program
    for whole in filter(None, [*(v.law for v in model.variables), *(param.prior for param in model.params)]):
        laws = (whole, *whole.branches)
        yield from (law.name for law in laws if not hasattr(law, "distribution") or law.distribution.built_in)
    yield tuple(map(type, derivation.e_step.steps))
    for update in derivation.updates:
        domains = (type(model.param(array.name).domain) for array in update.arrays)
        yield from ((type(update), domain, bool(getattr(update, "on_rows", None))) for domain in domains)
    for function in (*program.on_rows, program.m_step, *program.about_the_mode.values()):
        yield from ((type(t.operation), str(getattr(t.operation, "function", ""))) for t in live(function))


@pytest.mark.exhaustive
def test_the_models_of_the_usual_run_stand_for_all():
    texts = EVERY_MODEL | LAYERED
    covered = {feature for name in STANDING for feature in features(texts[name])}
    assert {name: lacking for name, text in texts.items() if (lacking := set(features(text)) - covered)} == {}


def test_named_covariates_give_least_squares_in_one_step():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 60)) + 100, rng.normal(size=60)
    start = {"a": 0, "s2": 1, **{f"b{i}": 0 for i in range(12)}}
    params, _ = m_steps(LARGE["normal_12"], {"y": y, **{f"x{i}": x[i] for i in range(12)}}, start, 1)
    want = np.linalg.lstsq(np.c_[np.ones(60), x.T], y)[0]
    assert [params["a"], *(params[f"b{i}"] for i in range(12))] == pytest.approx(want)


def test_nested_squares_reach_the_mean():
    params, _ = m_steps(LARGE["squares_7"], {"y": [0.7, 0.9]}, {"a0": 3.3}, 3)
    value = params["a0"]
    for _ in range(7):
        value = value * value / 4 + 1 / 2
    assert value == pytest.approx(0.8)


def test_a_beta_with_a_one_has_a_formula():
    u = np.array([0.2, 0.5, 0.9])
    fit = parsed(ZOO["beta_with_a_one"]).fit({"u": u, "v": u}, restarts=1)
    assert set(fit.updates.values()) == {"closed-form"}
    assert fit.params == pytest.approx({"a": -1 / np.log(u).mean(), "b": -1 / np.log(1 - u).mean()})


@pytest.mark.parametrize(
    "name", ["branch_indexed_by_class", "branch_with_own_covariance", "tests_by_powers", "intercept_and_levels"]
)
def test_every_update_has_a_formula(name):
    derivation = parsed(ZOO[name])._compiler.usual.derivation
    assert not any(derivation.is_numeric(param.name) for param in derivation.model.params)


@pytest.mark.parametrize(
    "law, y",
    [
        ("Poisson(a / (a + 2))", [1, 2, 3]),
        ("Normal(exp(-a), sd=1)", [-1, -2]),
        ("Bernoulli(1 - exp(-a))", [1, 1]),
        ("Beta(1 + a / (a + 2), 2)", [0.8, 0.9]),
    ],
)
def test_a_root_that_has_passed_through_infinity_is_followed(law, y):
    """In each, the likelihood rises for ever with a."""
    text = f"param a : positive\nobserved y ~ {law}"
    (_, before), (params, after) = (m_steps(text, {"y": y}, {"a": 1}, count) for count in (0, 2))
    assert params["a"] > 2 and after > before


def test_a_branch_still_has_its_index_checked():
    with pytest.raises(emdsl.Error, match="the index is 3"):
        emdsl.parse(ZOO["branch_indexed_by_class"].replace("4 * rate[z - 1]", "rate[z]"))


def test_a_copied_label_is_the_same_label():
    """The second column lacks the first label, so by itself it would be numbered differently."""
    text = """param p[C] : simplex
        param stay : probability
        observed x1 ~ Categorical(p)
        latent z ~ Bernoulli(stay)
        observed x2 ~ Cases(z + 1, Categorical([1/3, 1/3, 1/3]), Point(x1))"""
    data = {"x1": ["ant", "bee", "cat", "cat", "bee", "bee"], "x2": ["bee", "bee", "cat", "cat", "bee", "cat"]}
    fit = emdsl.parse(text).fit(data, init={"stay": 0.3}, restarts=1)
    assert fit.params["stay"] == pytest.approx(0.5, abs=1e-4)  # 4/6 agree, which is stay + (1 - stay) / 3


def test_a_redundant_parameter_keeps_its_value():
    params, _ = m_steps(ZOO["only_their_sum"], {"y": [1.0, 2, 6]}, {"a": 0, "b": 5}, 1)
    assert params == pytest.approx({"a": -2, "b": 5})
    assert "keeps its value" in " ".join(str(parsed(ZOO["only_their_sum"]).derive()).split())


def test_a_timestamp_is_no_flat_direction():
    rng = np.random.default_rng(0)
    t = rng.normal(0, 30, 300)
    y = rng.poisson(np.exp(1 + t / 60))
    text = "param a : real\nparam b : real\ndata t\nobserved y ~ Poisson(exp(a + b * t))"
    near, far = (m_steps(text, {"t": t + origin, "y": y}, {"a": 0, "b": 0}, 20)[1] for origin in (0, 1.7e9))
    assert far == pytest.approx(near, abs=1e-5)


def test_labels_cost_rows_and_not_rows_times_levels():
    levels, text = 3000, "param p[C] : simplex\nobserved y ~ Categorical(p)"
    y = 1.0 + np.arange(2 * levels) % levels
    parsed(text).source()
    tracemalloc.start()
    params, loglik = m_steps(text, {"y": y}, {"p": np.random.default_rng(0).dirichlet(np.ones(levels))}, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < levels * len(y) / 4
    assert params["p"] == pytest.approx(1 / levels) and loglik == pytest.approx(-len(y) * np.log(levels))


LEVELS = "param a : real\nparam f[3] : real\ndata level in 3\n"
TWO = "param a : real\nparam b[3] : real\ndata x[3]\n"
CLASSES = "param pi[2] : simplex\nlatent z ~ Categorical(pi)\n"

# Each model with a direction in which its likelihood is exactly flat. The third covariate is a sum of the other two.
FLAT = {
    "normal levels": LEVELS + "observed y ~ Normal(a + f[level], sd=1)",
    "Poisson levels": LEVELS + "observed y ~ Poisson(exp(a + f[level]))",
    "levels and a slope": LEVELS + "param b : real\ndata w\nobserved y ~ Poisson(exp(a + f[level] + b * w))",
    "a covariate of the level": LEVELS + "param b : real\ndata u\nobserved y ~ Normal(f[level] + a + b * u, sd=1)",
    "two factors": LEVELS + "param g[3] : real\ndata kind in 3\nobserved y ~ Normal(a + f[level] + g[kind], sd=1)",
    "collinear": TWO + "observed y ~ Normal(a + b @ x, sd=1)",
    "collinear counts": TWO + "observed y ~ Poisson(exp(a + b @ x))",
    "softmax": "param a[3] : real\nparam c[3] : real\ndata w\nobserved kind ~ Categorical(softmax(a + c * w))",
    "softmax alone": "param a[3] : real\nobserved kind ~ Categorical(softmax(a))",
    "Rasch": CLASSES + "param t[2] : real\nparam b[4] : real\nobserved v[j in 4] ~ Bernoulli(logistic(t[z] - b[j]))",
    "a product": "param a : positive\nparam b : positive\ndata w\nobserved y ~ Poisson(1 + a * b * w^2)",
}


@pytest.mark.parametrize("seed", only([0], range(3)))
@pytest.mark.parametrize("name", FLAT)
def test_nothing_drifts_along_a_flat_direction(name, seed):
    rng = np.random.default_rng(seed)
    x, level, able = rng.normal(size=(200, 2)), rng.integers(1, 4, 200), rng.random((200, 1)) < 0.5
    data = {
        "x": np.c_[x, 0.3 * x[:, 0] + 0.7 * x[:, 1]],
        "w": x[:, 0],
        "level": level,
        "u": 0.1 * level,
        "kind": rng.integers(1, 4, 200),
        "y": rng.poisson(3, 200),
        "v": rng.random((200, 4)) < 0.1 + 0.8 * able,
    }
    shapes = shapes_of(parsed(FLAT[name])._ir, {})
    start = {param.name: rng.uniform(0.2, 0.8, shapes[param.name]) for param in parsed(FLAT[name])._ir.params}
    start |= {"pi": [0.5, 0.5], "t": [-1, 1]} if "pi" in start else {}
    settled, loglik = m_steps(FLAT[name], data, start, 60)
    later, same = m_steps(FLAT[name], data, settled, 30)
    assert same == pytest.approx(loglik, abs=1e-9)
    for key, value in settled.items():
        assert np.abs(value).max() < 6 and later[key] == pytest.approx(value, abs=1e-6), key


def test_a_narrow_density_of_the_users_is_accepted():
    text = "distribution Spike(x | m) on real\n    pdf exp(-((x - m) / 0.001)^2 / 2) / (0.001 * sqrt(2 * PI))\n"
    assert parsed(text + "param m : real\nobserved x ~ Spike(m)").fit([5.001, 5.003]).params["m"] == pytest.approx(
        5.002
    )


def test_models_compiled_in_one_process_do_not_share_their_latents():
    """Both posteriors hold E[log ratio], of a latent whose bounds differ."""
    rng = np.random.default_rng(0)
    y, start = rng.integers(0, 11, 50), {"a": 2.0, "b": 3.0}
    head = "param a : positive\nparam b : positive\n"
    share = head + "latent ratio ~ Beta(a, b)\nobserved y ~ Binomial(10, ratio)"
    rate = head + "latent ratio ~ Gamma(a, rate=b)\nobserved y ~ Poisson(ratio)"
    for text, law in ((share, stats.betabinom(10, 2, 3)), (rate, stats.nbinom(2, 3 / 4))):
        assert m_steps(text, {"y": y}, start, 0)[1] == pytest.approx(law.logpmf(y).sum())
        assert m_steps(text, {"y": y}, start, 1)[1] > law.logpmf(y).sum()
