"""The 14 covariance structures against mclust 6.0.0, their rules against closed forms, and large selections."""

import itertools
import json

import numpy as np
import pytest
from helpers.proofreader import Proofreader, world_for
from helpers.sweeps import only
from helpers.world import DATA, World, bundled
from scipy import stats

import emdsl
from emdsl.numerics.rotations import eigenvectors, turned_in_pairs

TABLES = {
    name: np.loadtxt(DATA / f"{name}.csv", delimiter=",", skiprows=1, usecols=columns)
    for name, columns in {"iris": range(4), "faithful": range(2), "banknote": range(1, 7)}.items()
}
IRIS, FAITHFUL = TABLES["iris"], TABLES["faithful"]
CASES = [("iris", 1), ("iris", 2), ("iris", 3), ("faithful", 3), ("banknote", 2), ("banknote", 4)]
# For each case, the log-likelihood and the number of parameters from mclustBIC with its defaults.
MCLUST = {
    "eii": [(-889.516, 5), (-536.653, 10), (-401.803, 15), (-1663.625, 9), (-1131.227, 14), (-929.744, 28)],
    "vii": [(-889.516, 5), (-478.559, 11), (-384.317, 17), (-1637.467, 11), (-1115.243, 15), (-896.281, 31)],
    "eei": [(-741.018, 8), (-488.915, 13), (-361.429, 18), (-1133.478, 10), (-932.066, 19), (-840.360, 33)],
    "vei": [(-741.018, 8), (-443.067, 14), (-339.472, 20), (-1132.708, 12), (-930.455, 20), (-827.966, 36)],
    "evi": [(-741.018, 8), (-463.569, 16), (-338.789, 24), (-1132.468, 12), (-904.291, 24), (-826.553, 48)],
    "vvi": [(-741.018, 8), (-386.185, 17), (-307.181, 26), (-1131.942, 14), (-903.505, 25), (-784.166, 51)],
    "eee": [(-379.915, 14), (-296.448, 19), (-256.355, 24), (-1126.326, 11), (-793.642, 34), (-689.034, 48)],
    "vee": [(-379.915, 14), (-278.057, 20), (-237.561, 26), (-1124.614, 13), (-793.322, 35), (-669.277, 51)],
    "eve": [(-379.915, 14), (-273.496, 22), (-258.115, 30), (-1134.722, 13), (-755.405, 39), (-658.990, 63)],
    "vve": [(-379.915, 14), (-244.970, 23), (-238.043, 32), (-1126.092, 15), (-754.689, 40), (-643.976, 66)],
    "eev": [(-379.915, 14), (-259.667, 25), (-232.199, 36), (-1126.223, 13), (-743.110, 49), (-647.363, 93)],
    "vev": [(-379.915, 14), (-215.726, 26), (-186.074, 38), (-1122.781, 15), (-742.255, 50), (-633.159, 96)],
    "evv": [(-379.915, 14), (-259.016, 28), (-222.795, 42), (-1127.948, 15), (-730.882, 54), (-625.897, 108)],
    "vvv": [(-379.915, 14), (-214.355, 29), (-180.186, 44), (-1127.199, 17), (-729.952, 55), (-604.340, 111)],
}
TURNED = ["eve", "vve", "eev", "vev"]
QUICK = {("evi", 3), ("vee", 3), ("vve", 4), ("vev", 4), ("eii", 5)}


@pytest.mark.parametrize("structure, case", only(QUICK, list(itertools.product(MCLUST, range(len(CASES))))))
def test_a_default_fit_reaches_mclusts(structure, case):
    (table, k), (loglik, count) = CASES[case], MCLUST[structure][case]
    fit = bundled(f"clusters_{structure}", K=k).fit(TABLES[table])
    assert fit.loglik > loglik - 1e-3 and fit.n_params == count and fit.converged
    assert set(fit.to_dict()["updates"].values()) == {"closed-form"}
    assert all(text.startswith("only one start") for text in fit.warnings)


def test_the_likelihood_is_that_of_the_covariances_that_the_estimates_stand_for():
    fit = bundled("clusters_vev", K=3).fit(IRIS, restarts=2)
    pi, mu, axes, shape, volume = (fit.params[name] for name in ("pi", "mu", "U", "shape", "volume"))
    laws = [stats.multivariate_normal(m, v * u @ np.diag(shape) @ u.T) for m, u, v in zip(mu, axes, volume)]
    assert fit.loglik == pytest.approx(np.log(pi @ [law.pdf(IRIS) for law in laws]).sum())
    assert shape.prod() == pytest.approx(1) and (np.diff(shape) < 0).all()


@pytest.mark.parametrize("structure", ["vee", "eve", "vev"])
def test_one_class_has_the_samples_covariance_however_the_columns_differ_in_size(structure):
    units = np.array([1e6, 1, 1e-6, 1])
    fit = bundled(f"clusters_{structure}", K=1).fit(IRIS * units)
    expected = stats.multivariate_normal(IRIS.mean(0), np.cov(IRIS.T, bias=True)).logpdf(IRIS).sum()
    assert fit.loglik == pytest.approx(expected) and fit.n_params == 14 and not fit.warnings


@pytest.mark.parametrize("structure, loglik, count", [("evv", -1034.00176, 4), ("vev", -1034.00175, 5)])
def test_one_column_leaves_only_the_volumes(structure, loglik, count):
    fit = bundled(f"clusters_{structure}").fit(FAITHFUL[:, 1:], restarts=2)
    assert fit.loglik == pytest.approx(loglik, abs=1e-4) and fit.n_params == count and not fit.warnings


@pytest.mark.parametrize("structure", TURNED)
def test_dependent_columns_have_no_maximum(structure):
    with pytest.raises(emdsl.Error, match="linearly dependent"):
        bundled(f"clusters_{structure}", K=1).fit(np.c_[IRIS, IRIS[:, 0] + IRIS[:, 1]], restarts=3)


def test_noise_in_a_box_is_mclusts_with_that_volume():
    strays = np.c_[[0.5, 1, 6.5, 6, 3, 0.7, 5.8, 3.2], [95, 35, 45, 105, 38, 75, 60, 108]]
    fit = emdsl.load("gaussian_noise", low=[0, 30], high=[7, 110]).fit(np.r_[FAITHFUL, strays], restarts=4)
    assert fit.loglik == pytest.approx(-1214.212219, abs=1e-4)
    assert fit.params["noise"] == pytest.approx(0.042094, abs=1e-5)
    assert fit.n_params == 13 - 1  # mclust counts the volume too


@pytest.mark.parametrize("size", [1, 2, 5, 6])
def test_both_ways_to_turn_reach_the_least_sum_that_the_eigenvalues_allow(size):
    rng = np.random.default_rng(size)
    root, weights, turned = rng.normal(size=(size, size)), rng.random(size), np.eye(size)
    matrix = root @ root.T
    for _ in range(12):
        turned = turned_in_pairs(turned, weights[:, None, None] * matrix)
    for axes in (turned, eigenvectors(np.eye(size), weights, matrix)):
        assert axes.T @ axes == pytest.approx(np.eye(size))
        assert weights @ np.diag(axes.T @ matrix @ axes) == pytest.approx(
            np.sort(weights)[::-1] @ np.linalg.eigvalsh(matrix)
        )


@pytest.mark.parametrize(
    "params, law, numeric",
    [
        ("a[D] : unit_product; s[2] : positive", "x[d in D] ~ Normal(0, sd=s[z] * a[d])", []),
        ("a[2, D] : unit_product", "x[d in D] ~ Exponential(rate=a[z, d])", []),
        ("a[D] : unit_product; s[2] : positive", "x[d in D] ~ Poisson(s[z] * a[d])", ["a"]),
        ("C[2, D, D] : unit_determinant; s : positive", "x[D] ~ MvNormal(0, precision=s * C[z])", []),
        (
            "C[D, D] : unit_determinant; s[2] : positive",
            "x[D] ~ MvNormal(0, s[z] * C + diag([1, 2, 3]) / 9)",
            ["C", "s"],
        ),
        (
            "U[D, D] : orthogonal; w[2, D] : positive; m[2, D] : real",
            "x[D] ~ MvNormal(m[z], precision=U @ diag(w[z]) @ transpose(U))",
            [],
        ),
        ("U[D, D] : orthogonal; v[2, D] : positive", "x[D] ~ MvNormal(0, transpose(U) @ diag(v[z]) @ U)", ["U", "v"]),
    ],
)
def test_the_rules_go_by_the_form_of_q(params, law, numeric):
    lines = [f"param {declared}" for declared in ("pi[2] : simplex", *params.split("; "))]
    text = "\n".join([*lines, "latent z ~ Categorical(pi)", f"observed {law}"])
    world = World(text, count=40)
    assert [unknown.name for unknown in world.problem.program.parameters if unknown.is_numeric] == numeric
    world.check_likelihood()
    world.check_score()
    world.check_ascent()
    Proofreader(world_for(text)).read()


@pytest.fixture(scope="module")
def chosen():
    return emdsl.select("clusters_*", IRIS, K=[1, 2, 3])


@pytest.mark.slow
def test_a_screened_selection_reaches_mclusts(chosen):
    table = chosen.table()
    for model, k, loglik, count in zip(*(table[key] for key in ("model", "K", "loglik", "n_params"))):
        expected = MCLUST[model.removeprefix("clusters_")][k - 1]
        assert loglik > expected[0] - 1e-3 and count == expected[1]
    assert chosen.best == {"model": "clusters_vev", "K": 2}
    assert chosen.fit.bic == pytest.approx(561.7285, abs=1e-3)
    assert table["screened"].tolist() == (table["bic"] > chosen.fit.bic + 10).tolist()


def test_a_screened_fit_is_a_fit_of_its_own_model_and_says_what_it_is(chosen):
    for fit, row in list(zip(chosen.fits, chosen.to_dict()["fits"]))[::10]:
        assert fit.consts["K"] == row["K"] and fit.predict(IRIS)["loglik"].sum() == pytest.approx(row["loglik"])
        assert any("short search" in text for text in fit.warnings) == row.get("screened", False)


def test_the_table_has_classes_down_and_models_across(chosen):
    lines = str(chosen).splitlines()
    heads = [line.split() for line in lines if line.startswith("K ")]
    assert [name for head in heads for name in head[1:]] == sorted(MCLUST)
    second = [cell for line in lines if line.startswith("2 ") for cell in line.split()[1:]]
    assert dict(zip(sorted(MCLUST), second))["vev"] == "561.7*"
    assert max(map(len, lines)) <= 100 and len(lines) < 35 and "40 of the 42 fits were only screened" in str(chosen)
    assert [text.get_text() for text in chosen.plot().axes[1].get_legend().get_texts()] == sorted(MCLUST)


@pytest.mark.slow
def test_the_best_fit_keeps_the_table(chosen, tmp_path):
    chosen.fit.save(tmp_path / "best.json")
    emdsl.load_fit(tmp_path / "best.json").report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "561.7*" in page and "BIC by model and K" in page
    assert len(json.loads((tmp_path / "best.json").read_text())["selection"]) == 42


@pytest.mark.slow
def test_a_class_too_small_for_the_sample_is_found():
    rng = np.random.default_rng(1)
    x = np.r_[rng.normal(size=(3000, 2)), rng.normal(6, 1, (3000, 2)), rng.normal([-2, 2], 0.02, (14, 2))]
    chosen = emdsl.select("clusters_?ii,clusters_eei", x, K=range(1, 8))
    assert chosen.best == {"model": "clusters_vii", "K": 3}


@pytest.mark.slow
def test_screening_counts_only_the_parameters_that_the_data_determine():
    traded = emdsl.parse(
        "param shift : real\n" + bundled("clusters_eei")._ir.text.replace("mu[z, d]", "shift + mu[z, d]")
    )
    table = emdsl.select([traded, "clusters_eee", *["clusters_eii"] * 5], IRIS, K=[1, 2, 3]).table()
    assert table["screened"][:3].all() and table["n_params"][:3].tolist() == [count for _, count in MCLUST["eei"][:3]]


@pytest.mark.slow
def test_a_search_that_was_asked_for_is_not_cut_short():
    chosen = emdsl.select("clusters_??i,clusters_eee", FAITHFUL, K=[1, 2, 3], restarts=1)
    assert "screened" not in chosen.table() and "screened" not in str(chosen)
