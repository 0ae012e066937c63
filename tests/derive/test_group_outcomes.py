"""`observed ... per`: an outcome that a group has once. The likelihoods are written out with SciPy."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import emdsl

RNG = np.random.default_rng(0)
SUBJECT = np.repeat(np.arange(50), RNG.integers(2, 6, 50))
FIRST, LAST = np.diff(SUBJECT, prepend=-1) > 0, np.diff(SUBJECT, append=50) > 0
CLASS, AGE = RNG.integers(2, size=50), RNG.normal(size=50)
LIFE = RNG.exponential(np.where(CLASS, 3, 10) * np.exp(0.3 * AGE))
TIME, EVENT, Y = np.minimum(LIFE, 12), 1.0 * (LIFE < 12), 3 * CLASS[SUBJECT] + RNG.normal(size=len(SUBJECT))
TABLE = {"subject": SUBJECT, "y": Y, "time": TIME[SUBJECT], "event": EVENT[SUBJECT], "age": AGE[SUBJECT]}
JOINT = """
    param pi[2] : simplex
    param mu[2] : real
    param a[2] : real
    param b : real
    data event
    data age
    latent z per subject ~ Categorical(pi)
    observed y ~ Normal(mu[z], sd=1)
    observed time per subject ~ Censored(Exponential(scale=exp(a[z] + b * age)), event=event)
"""


@pytest.fixture(scope="module")
def fit():
    return emdsl.parse(JOINT).fit(TABLE, se=True)


def by_hand(params, weights=1):
    life = stats.expon(scale=np.exp(params["a"][:, None] + params["b"] * AGE))
    visits = [np.bincount(SUBJECT, weights * stats.norm.logpdf(Y, mu)) for mu in params["mu"]]
    return np.log(params["pi"] @ np.exp(visits + np.where(EVENT, life.logpdf(TIME), life.logsf(TIME)))).sum()


def test_it_counts_once(fit):
    assert fit.loglik == approx(by_hand(fit.params))
    assert all(by_hand(fit.params | {"b": fit.params["b"] + step}) < fit.loglik for step in (-1e-3, 1e-3))
    assert f"{EVENT.sum():.0f} exact, {50 - EVENT.sum():.0f} right-censored" in str(fit.summary())


@pytest.mark.parametrize("backend", ["numpy", "fast"])
@pytest.mark.slow
def test_the_weights_of_its_rows_do_not_multiply_it(backend):
    weights = 1 + np.arange(len(Y)) % 3
    fit = emdsl.parse(JOINT).fit(TABLE, weights=weights, backend=backend, restarts=2)
    assert fit.loglik == approx(by_hand(fit.params, weights))


@pytest.mark.parametrize("given", [FIRST, LAST])
@pytest.mark.parametrize("columns", [("time", "event"), ("time", "event", "age")])
def test_one_row_of_the_group_may_give_it(fit, given, columns):
    once = TABLE | {name: np.where(given, TABLE[name], np.nan) for name in columns}
    assert emdsl.parse(JOINT).fit(once, restarts=3).loglik == approx(fit.loglik)
    assert fit.predict(once)["z_1"] == approx(fit.predict(TABLE)["z_1"])


@pytest.mark.parametrize("column", ["time", "event", "age"])
def test_rows_that_disagree_are_refused(column):
    changed = np.where((SUBJECT == 7) & LAST, 1 - TABLE[column] % 1 - (TABLE[column] == 1), TABLE[column])
    with pytest.raises(emdsl.Error, match=f"the column '{column}' changes within subject '7'"):
        emdsl.parse(JOINT).fit(TABLE | {column: changed})


def test_a_plain_line_on_such_a_column_is_shown_the_form():
    with pytest.raises(emdsl.Error, match="observed time per subject ~"):
        emdsl.parse(JOINT.replace("time per subject", "time")).fit(TABLE)


def test_it_is_drawn_once_for_each_group(fit):
    drawn = fit.sample(data=TABLE)
    assert all((drawn[name] == drawn[name][FIRST][SUBJECT]).all() for name in ("time", "event"))
    assert len(set(drawn["time"])) > 20 and drawn["time"].max() <= 12


def test_a_covariate_in_one_row_is_enough_to_draw_it_and_to_predict_it(fit):
    design = {"subject": SUBJECT, "age": np.where(LAST, TABLE["age"], np.nan)}
    whole = design | {"age": TABLE["age"]}
    assert fit.sample(data=TABLE | design | {"time": np.where(LAST, TABLE["time"], np.nan)})["y"] == approx(
        fit.sample(data=TABLE)["y"]
    )
    assert fit.predict(design | {"y": Y}, fitted=True)["z_1"] == approx(
        fit.predict(whole | {"y": Y}, fitted=True)["z_1"]
    )


def test_a_group_that_lacks_it_and_its_covariate_is_fitted_but_not_predicted(fit):
    lacking = TABLE | {name: np.where(SUBJECT == 7, np.nan, TABLE[name]) for name in ("time", "event", "age")}
    fits = (emdsl.parse(JOINT).fit(table, restarts=2) for table in (lacking, lacking | {"age": TABLE["age"]}))
    assert next(fits).loglik == approx(next(fits).loglik)
    with pytest.raises(emdsl.Error, match="the column 'age' is empty for subject '7'"):
        fit.predict(lacking)


def test_it_cannot_depend_on_what_each_row_draws():
    with pytest.raises(emdsl.Error, match="time is shared between rows, so it cannot depend on y"):
        emdsl.parse(JOINT.replace("b * age", "b * age + y"))


def test_a_class_of_the_group_may_be_known_for_some_groups():
    known = np.where(np.arange(50) % 3 == 0, CLASS + 1, np.nan)
    fit = emdsl.parse("""
        param pi[2] : simplex
        param mu[2] : real
        observed z per subject ~ Categorical(pi)
        observed y ~ Normal(mu[z], sd=1)
    """).fit({"subject": SUBJECT, "y": Y, "z": known[SUBJECT]})
    visits = np.exp([np.bincount(SUBJECT, stats.norm.logpdf(Y, mu)) for mu in fit.params["mu"]])
    assert fit.loglik == approx(np.log(fit.params["pi"] @ (visits * (known != [[2], [1]]))).sum())
