"""The scikit-learn estimator: its conventions, and the tables that it takes beyond them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers.world import DATA, bundled, parsed
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.utils import estimator_checks

import emdsl
from emdsl.fit.search.driver import _Fit
from emdsl.sklearn import EM

FAITHFUL = pd.read_csv(DATA / "faithful.csv")
ROWS = FAITHFUL.to_numpy()
NORMAL = stats.multivariate_normal(ROWS.mean(0), np.cov(ROWS.T, ddof=0))

UNMET = {
    "check_fit1d": "a vector is taken as one column, as in Model.fit",
    "check_sample_weights_not_overwritten": "two classes on 4 distinct points have no maximum likelihood",
    "check_sample_weight_equivalence_on_dense_data": "30 columns on 15 rows have no maximum likelihood",
}


def single(model="gaussian_mixture", **keywords):
    """With one class, the maximum has a closed form."""
    return EM(bundled(model, K=1), restarts=1, **keywords)


@estimator_checks.parametrize_with_checks([EM()], expected_failed_checks=lambda estimator: UNMET)
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", [name for name in UNMET if "weight" in name])
def test_the_checks_of_weights_where_there_is_a_maximum(name):
    text = "param mu[D] : real\nlatent z ~ Bernoulli(0.3)\nobserved x[d in D] ~ Normal(mu[d] + z / 10, sd=1)"
    getattr(estimator_checks, name)("EM", EM(text, restarts=1, accelerate=False))


TABLES = {
    "array": ROWS,
    "lists": ROWS.tolist(),
    "objects": ROWS.astype(object),
    "frame": FAITHFUL,
    "numbered": pd.DataFrame(ROWS),
    "mixed labels": pd.DataFrame(ROWS, columns=["a", 1]),
    "polars": pl.from_pandas(FAITHFUL),
    "lazy": pl.from_pandas(FAITHFUL).lazy(),
    "arrow": pa.table(FAITHFUL),
    "records": FAITHFUL.to_records(index=False),
    "dict": FAITHFUL.to_dict("list"),
    "path": DATA / "faithful.csv",
    "file": emdsl.read(DATA / "faithful.csv", sep=","),
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table(kind):
    estimator = pickle.loads(pickle.dumps(single().fit(TABLES[kind])))
    assert estimator.score_samples(TABLES[kind]) == pytest.approx(NORMAL.logpdf(ROWS))
    assert estimator.score_samples(ROWS) == pytest.approx(NORMAL.logpdf(ROWS))


def test_a_frame_is_matched_by_name():
    estimator = single().fit(FAITHFUL.assign(note="text"))
    assert estimator.feature_names_in_.tolist() == ["eruptions", "waiting", "note"] and estimator.n_features_in_ == 3
    assert estimator.score_samples(FAITHFUL.assign(more=1.0).iloc[:, ::-1]) == pytest.approx(NORMAL.logpdf(ROWS))
    assert not {"feature_names_in_", "n_features_in_"} & vars(estimator.fit(DATA / "faithful.csv")).keys()


@pytest.mark.parametrize("model", ["normal_mixture", "gaussian_mixture"])
@pytest.mark.parametrize("form", [np.array, list, pd.Series])
def test_a_vector_is_one_column(model, form):
    x = ROWS[:, 1]
    assert single(model).fit(form(x)).score_samples(form(x)) == pytest.approx(stats.norm.logpdf(x, x.mean(), x.std()))


@pytest.mark.parametrize("form", [pd.DataFrame, np.array])
def test_labels_with_gaps(form):
    answers = form([["no", "low"], ["no", "high"], ["no", None], ["yes", "high"]])
    want = np.log([3 / 4 / 3, 3 / 4 * 2 / 3, 3 / 4, 1 / 4 * 2 / 3])
    assert single("latent_class").fit(answers).score_samples(answers) == pytest.approx(want, abs=1e-4)


def test_masked_cells_are_gaps():
    x = np.ma.masked_equal([[1.0, 2], [3, 9], [2, 4], [9, 3]], 9)
    estimator = EM("param mu[D] : real\nobserved x[d in D] ~ Normal(mu[d], sd=1)").fit(x)
    assert estimator.params_["mu"] == pytest.approx([2, 3], abs=1e-3)


def test_groups():
    model = parsed("param m : real\nlatent u per site ~ Normal(m, sd=1)\nobserved y ~ Normal(u, sd=1)")
    frame = pd.DataFrame({"site": list("aabbcc"), "y": [1.0, 2, 4, 3, 0, 2]})
    loglik = stats.multivariate_normal([2, 2], 1 + np.eye(2)).logpdf(frame.y.to_numpy().reshape(3, 2)).sum()
    assert EM(model).fit(frame).bic(frame) == pytest.approx(-2 * loglik + np.log(3))


X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["a", "b", "c"])
Y = X @ [1, -2, 4] + np.random.default_rng(1).normal(size=50)
DESIGN = np.c_[np.ones(50), X]
RESIDUALS = Y.to_numpy() - DESIGN @ np.linalg.lstsq(DESIGN, Y)[0]
LEAST_SQUARES = pytest.approx(stats.norm.logpdf(RESIDUALS, 0, RESIDUALS.std()))


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("fitted", [(X, Y), (X.assign(y=Y),)], ids=["apart", "together"])
def test_covariates_are_matched_by_name(form, fitted):
    estimator = single("regression_mixture").fit(form(fitted[0]), *fitted[1:])
    for new in (form(X), form(X[["c", "a", "b"]]), form(X.assign(note="text").iloc[:, ::-1]), X.to_numpy()):
        assert estimator.score_samples(new, Y) == LEAST_SQUARES


def test_covariates_with_other_names():
    estimator = single("regression_mixture").fit(X, Y)
    with pytest.warns(UserWarning, match="matched by position"):
        assert estimator.score_samples(X.rename(columns={"b": "B"}), Y) == LEAST_SQUARES
    with pytest.raises(ValueError, match="columns b, c, d, but the fit had a, b, c"):
        estimator.score_samples(X.assign(d=1.0).drop(columns="a"), Y)


@pytest.mark.parametrize("given", [{}, {"K": 1}])
def test_a_const_can_be_assigned(given):
    estimator = EM("normal_mixture", restarts=1, **given)
    estimator.K, estimator.note = 3, "no const"
    assert clone(estimator).K == 3 and "note" not in estimator.get_params()
    assert estimator.fit(ROWS[:, 0]).params_["mu"].shape == (3,)
    assert estimator.set_params(K=2).K == 2 and estimator.fit(ROWS[:, 0]).params_["mu"].shape == (2,)


def test_only_a_fit_that_does_not_converge_warns(recwarn):
    assert EM(restarts=1).fit(ROWS).converged_ and not recwarn
    with pytest.warns(ConvergenceWarning):
        EM(restarts=1, max_iter=1).fit(ROWS)


def test_ctrl_c_stops_a_grid_search(monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(_Fit, "_final", interrupt)
    assert not bundled("gaussian_mixture").fit(ROWS, restarts=1).converged  # there are values to report by then
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(EM(restarts=1), {"K": [1, 2]}, cv=2).fit(ROWS)


@pytest.mark.parametrize("bad", [sparse.csr_array(ROWS), ROWS[:0], ROWS[:1], ROWS * np.inf, {"x": ["a"]}, None])
def test_a_refusal_belongs_to_both_libraries_and_leaves_the_last_fit(bad):
    estimator = single().fit(ROWS)
    with pytest.raises(ValueError) as caught:
        estimator.fit(bad)
    assert isinstance(caught.value, emdsl.Error)
    assert estimator.score_samples(ROWS) == pytest.approx(NORMAL.logpdf(ROWS))


def test_fit_predict_takes_weights():
    weights, estimator = np.arange(len(ROWS)) % 3 + 1, EM(K=1, restarts=1)
    assert estimator.fit_predict(ROWS, sample_weight=weights).tolist() == [0] * len(ROWS)
    assert estimator.params_["mu"][0] == pytest.approx(np.average(ROWS, 0, weights))
