"""Standard errors, selection, prediction, sampling, saved fits, reports and the scikit-learn estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers.sweeps import only, standing
from helpers.world import BUNDLED, DATA, EVERY_MODEL, World, bundled, parsed
from scipy import stats
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import emdsl
from emdsl.fit.engine.classes import memberships
from emdsl.sklearn import EM

FAITHFUL = pd.read_csv(DATA / "faithful.csv")


def test_standard_errors_of_a_mixture_match_a_numerical_hessian():
    fit = bundled("normal_mixture").fit(FAITHFUL.waiting, se=True)
    want = {"pi": [0.031165] * 2, "mu": [0.50459, 0.69968], "sigma": [0.40096, 0.53732]}
    assert {name: se.tolist() for name, se in fit.se.items()} == {
        name: pytest.approx(se, rel=1e-3) for name, se in want.items()
    }


def test_intervals_stay_inside_the_domain():
    table = parsed("param p : probability\nobserved y ~ Bernoulli(p)").fit([1] + [0] * 29, se=True).table()
    half = 1.959964 * (1 + 1 / 29) ** 0.5
    assert [table["low"][0], table["high"][0]] == pytest.approx(
        [1 / (1 + 29 * np.exp(side * half)) for side in (1, -1)], rel=1e-3
    )


def test_what_is_not_identified_gets_a_reason_and_the_rest_a_number():
    model = parsed(
        "param a : positive\nparam b : positive\nparam m : real\nobserved y ~ Poisson(a * b)\nobserved x ~ "
        "Normal(m, sd=2)"
    )
    table = model.fit({"y": [1, 4, 2, 6], "x": [0.0, 1, 2, 5]}, se=True).table()
    assert table["note"].tolist() == ["not identified", "not identified", ""]
    assert np.isnan(table["se"][:2]).all() and table["se"][2] == pytest.approx(1)


def clearest_world(name):
    """Of some random parameters, those whose classes are best told apart."""

    def blur(seed):
        world = World(EVERY_MODEL[name], seed, count=100, group_size=8, spread=1, size=5)
        latents = memberships(world.problem, world.params).values()
        return sum(
            latent.entropy / latent.sizes.sum() + 3 * (latent.sizes.min() < 0.4 * latent.sizes.mean())
            for latent in latents
        )

    rows = 600 if name == "nested_logistic" else 3000  # whose nodes multiply
    return World(EVERY_MODEL[name], min(range(25), key=blur), count=rows, group_size=8, spread=1, size=5)


@pytest.mark.parametrize("name", standing(BUNDLED, 3))
@pytest.mark.slow
def test_fit_sample_refit_recovers_the_parameters(name, tmp_path):
    world = clearest_world(name)
    fit = world.model.fit(world.data, init=world.params, restarts=1, se=True)
    fit.save(tmp_path / "fit.json")
    rows = emdsl.load_fit(tmp_path / "fit.json").sample(data=world.data, seed=2)
    columns = fit.to_dict()["columns"]
    table = world.model.fit(rows, columns=columns, init=fit.params, restarts=1, se=True).table()
    truth = fit.table()  # near zero, a low estimate has too small an error of its own, so the larger of the two counts
    errors = ((table["estimate"] - truth["estimate"]) / np.fmax(table["se"], truth["se"]))[table["note"] == ""]
    assert len(errors) >= 1 and np.abs(errors).max() < 4
    assert fit.predict(world.data)["loglik"].sum() == pytest.approx(fit.loglik)


def test_a_users_density_is_sampled_from_its_own_formula():
    fit = bundled("weibull_mixture", K=1).fit(
        stats.weibull_min.rvs(0.7, scale=3e4, size=200, random_state=0), restarts=1
    )
    (x,) = fit.sample(20_000).values()
    assert stats.kstest(x, stats.weibull_min(fit.params["shape"][0], scale=fit.params["scale"][0]).cdf).pvalue > 0.01


def test_selection_agrees_with_scikit_learn():
    chosen = bundled("gaussian_mixture").select(FAITHFUL, K=[1, 2], restarts=3)
    peers = [GaussianMixture(k, reg_covar=0, tol=1e-10, random_state=0).fit(FAITHFUL) for k in (1, 2)]
    r = peers[1].predict_proba(FAITHFUL)
    assert chosen.best == {"K": 2} and "end of the range" in str(chosen)
    assert chosen.table()["bic"] == pytest.approx([peer.bic(FAITHFUL) for peer in peers])
    assert chosen.table()["icl"][1] == pytest.approx(peers[1].bic(FAITHFUL) + 2 * stats.entropy(r.T).sum(), abs=1e-3)


def test_a_collapsed_fit_never_wins_a_selection():
    chosen = bundled("normal_mixture").select([1.0] * 5 + [2.0] * 5, K=[1, 2])
    assert chosen.best == {"K": 1} and "collapsed" in chosen.to_dict()["fits"][1]["error"]


@pytest.mark.slow
def test_the_bootstrap_test_tells_real_classes_from_none():
    y = np.random.default_rng(0).poisson(np.repeat([2, 12], 100))
    p = bundled("poisson_mixture").select(y, K=[1, 2, 3], lrt=9, restarts=2).table()["lrt_p"]
    assert p[1] == 0.1 and p[2] > 0.1


def test_prediction_matches_columns_by_name_and_keeps_the_rest():
    fit = bundled("gaussian_mixture").fit(FAITHFUL, restarts=2)
    rows = fit.predict(pd.DataFrame({"Waiting": [80, 65, None], "z": list("abc"), "eruptions": [4.0, 3.0, 3.0]}))
    joint = [pi * stats.multivariate_normal(mu, cov).pdf([3, 65]) for pi, mu, cov in zip(*fit.params.values())]
    alone = [pi * stats.norm(mu[0], cov[0, 0] ** 0.5).pdf(3) for pi, mu, cov in zip(*fit.params.values())]
    assert list(rows) == ["Waiting", "z", "eruptions", "z_", "z_1", "z_2", "loglik"] and rows["z"].tolist() == list(
        "abc"
    )
    assert rows["z_1"][1:] == pytest.approx([joint[0] / sum(joint), alone[0] / sum(alone)])
    assert rows["loglik"][1] == pytest.approx(np.log(sum(joint)))


def test_posterior_means_of_continuous_latents():
    fit = bundled("student_t_1d").fit(DATA / "sp500.csv", restarts=1)
    mu, sigma2, nu = fit.params.values()
    assert fit.predict([9.0])["h"] == pytest.approx((nu + 1) / (nu + (9 - mu) ** 2 / sigma2))
    fit = bundled("random_intercept").fit(DATA / "dyestuff.csv")
    mu, tau2, sigma2 = fit.params.values()
    rows = fit.predict({"batch": ["x", "y", "x"], "y": [mu + 30, mu, mu + 10]})
    assert rows["b"] == pytest.approx(np.array([20, 0, 20]) * tau2 / (tau2 + sigma2 / 2), abs=1e-9)


def test_an_unlabelled_table_is_classified():
    iris = pd.read_csv(DATA / "iris.csv")
    rows = bundled("partly_labelled").fit(iris).predict(iris.drop(columns="Species"))
    assert (rows["Species"] == iris.Species).sum() == 147  # as quadratic discriminant analysis is known to get


def test_unseen_levels_and_impossible_rows():
    fit = bundled("latent_class").fit(DATA / "gss82.csv", restarts=1)
    with pytest.raises(emdsl.Error, match="row 1, column 'PURPOSE': the value 'Bad' is none of the levels"):
        fit.predict(pd.read_csv(DATA / "gss82.csv")[:1].assign(PURPOSE="Bad"))
    never = bundled("bernoulli_mixture", K=1).fit([[0, 1], [0, 0]], restarts=1)
    with pytest.warns(UserWarning, match="cannot happen"):
        assert never.predict([[1, 0], [0, 0]])["loglik"].tolist() == [-np.inf, pytest.approx(np.log(0.5))]


TITLES = [
    ("normal_mixture", "fitted distribution"),
    ("t_mixture", "95% of each class"),
    ("latent_class", "each answer"),
    ("bernoulli_mixture", "mean of x in each class"),
    ("growth_mixture", "mean of y in each class"),
    ("poisson_hmm", "most probable path"),
]


@pytest.mark.parametrize("name, title", only(TITLES[::2], TITLES))
@pytest.mark.slow
def test_reports_stand_alone_and_have_the_right_picture(name, title, tmp_path):
    world = World(EVERY_MODEL[name], count=120)
    world.model.fit(world.data, init=world.params, restarts=1, max_iter=5).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (
        title in page
        and "<math" in page
        and "data:image/png" in page
        and "http" not in page.replace("base64", "\0").split("\0")[0]
    )


def test_the_plotted_density_is_the_fitted_one():
    fit = bundled("normal_mixture").fit(FAITHFUL.waiting, restarts=1)
    x, y = fit.plot().axes[0].lines[-1].get_data()
    assert y == pytest.approx(sum(pi * stats.norm.pdf(x, mu, sd) for pi, mu, sd in zip(*fit.params.values())))


def test_the_estimator_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), EM("gaussian_mixture", K=1, restarts=2))
    search = GridSearchCV(pipeline, {"em__K": [1, 2]}, cv=KFold(2)).fit(FAITHFUL)
    x = StandardScaler().fit_transform(FAITHFUL)
    ours, theirs = search.best_estimator_[-1], GaussianMixture(2, reg_covar=0, tol=1e-12, random_state=0).fit(x)
    assert search.best_params_ == {"em__K": 2}
    assert ours.score_samples(x) == pytest.approx(theirs.score_samples(x), abs=1e-3) and ours.bic(x) == pytest.approx(
        theirs.bic(x)
    )
    assert ours.predict_proba(x).shape == (272, 2) and np.bincount(ours.predict(x)).tolist() == [175, 97]
    rows, classes = pickle.loads(pickle.dumps(ours)).sample(500)
    assert (ours.predict(rows) == classes).mean() > 0.98
