"""`diagnose`: against R's poLCA, and on tables that were drawn from a known model."""

import csv
import io
import json
import shutil
import subprocess
from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, bundled, parsed

import emdsl

EMPTY = 14  # rows of the election study with none of these six answers, which poLCA counts


@cache
def survey():
    return bundled("latent_class").fit(DATA / "gss82.csv", se=True)


def test_patterns_pairs_and_classes_are_polcas():
    diagnosis = survey().diagnose(DATA / "gss82.csv").to_dict()
    assert [diagnosis["patterns"][key] for key in ("g2", "x2", "df")] == pytest.approx(
        [79.33722973, 93.25328213, 22], abs=2e-3
    )
    (pair,) = (row for row in diagnosis["pairs"] if (row["first"], row["second"]) == ("PURPOSE", "COOPERAT"))
    assert (pair["x2"], pair["df"]) == (pytest.approx(0.2584585034, abs=1e-3), 4)
    table = [[row["count"], row["z=1"]] for row in diagnosis["classes"]]
    assert np.ravel(table) == pytest.approx([978, 0.9493820754, 224, 0.18929974], abs=1e-4)


@pytest.mark.slow
def test_with_a_covariate_they_are_polcas_and_have_no_p():
    fit = bundled("latent_class_covariates").fit(DATA / "cheating.csv", columns={"w": "w"})
    patterns = fit.diagnose(DATA / "cheating.csv").to_dict()["patterns"]
    assert [fit.loglik, patterns["g2"], patterns["x2"], patterns["df"]] == pytest.approx(
        [-429.638384, 8.3565318, 8.6417202, 5], abs=1e-3
    )
    assert patterns["p_g2"] is None


def test_with_gaps_they_are_polcas():
    fit = bundled("latent_class").fit(DATA / "election.csv.gz", columns={"x": "MORALG..INTELG"}, restarts=2)
    patterns = fit.diagnose(DATA / "election.csv.gz").to_dict()["patterns"]
    assert [fit.loglik, patterns["g2"], patterns["x2"], patterns["df"]] == pytest.approx(
        [-10831.470629, 3156.330949, 92150.657655, 1748 - EMPTY], rel=1e-4
    )


def test_a_pair_that_hangs_together_stands_out():
    data = pd.DataFrame(
        bundled("bernoulli_mixture", K=2).sample({"pi": [0.5, 0.5], "mu": [[0.2] * 6, [0.8] * 6]}, 2000)
    )
    data["x6"] = data.x6.where(data.index % 3 > 0, data.x5)
    first, second, *_ = bundled("bernoulli_mixture", K=2).fit(data, restarts=2).diagnose(data).to_dict()["pairs"]
    assert (first["first"], first["second"]) == ("x5", "x6") and first["bvr"] > 5 * second["bvr"]


def test_a_distal_outcome_is_recovered_where_the_modal_class_blurs_it():
    rng, model = np.random.default_rng(0), bundled("bernoulli_mixture", K=2)
    data = pd.DataFrame(model.sample({"pi": [0.6, 0.4], "mu": [[0.3] * 5, [0.7] * 5]}, 20_000, latents=True))
    data["income"] = np.where(rng.random(20_000) < 0.1, np.nan, rng.normal(10 * data.z))
    data["town"] = np.where(rng.random(20_000) < 0.8 / data.z, "big", "small")
    fit = model.fit(data, columns={"x": "x1..x5"}, restarts=2)
    rows = pd.DataFrame(fit.diagnose(data, distal=["income", "town"]).to_dict()["distal"]).set_index("value")
    assert rows.loc["mean", "mean"].tolist() == pytest.approx([10, 20], abs=0.4)
    assert np.ptp(data.income.groupby(fit.predict(data)["z_"]).mean()) < 7.5
    assert rows.loc["big", "mean"].tolist() == pytest.approx([0.8, 0.4], abs=0.03)
    assert rows.loc["test", "df"].tolist() == [1, 1]


def test_with_certain_classes_the_distal_test_is_welchs():
    rng = np.random.default_rng(0)
    z = np.arange(90) % 3 == 0
    data = pd.DataFrame({"x": rng.normal(100 * z), "v": rng.normal(z, 1 + z)})
    *means, test = bundled("normal_mixture").fit(data.x).diagnose(data, distal="v").to_dict()["distal"]
    by_class = data.v.groupby(z)
    variances = by_class.var(ddof=0) / by_class.size()
    assert [row["se"] for row in means] == pytest.approx(np.sqrt(variances))
    assert test["wald"] == pytest.approx(np.ptp(by_class.mean()) ** 2 / variances.sum())


def test_distal_refusals():
    data = pd.read_csv(DATA / "gss82.csv").assign(mixed=["1", "x"] * 601)
    for column, message in [
        ("PURPOSE", "no outside variable"),
        ("mixed", "row 2.*not a number"),
        ("nope", "no column"),
    ]:
        with pytest.raises(emdsl.Error, match=message):
            survey().diagnose(data, distal=column)


def test_residuals_show_a_wrong_law_and_pass_the_right_one():
    data, text = pd.read_csv(DATA / "biochemists.csv"), "param a : real\nparam b : real\ndata ment\n{}"

    def outside(law):
        rows = (
            parsed(text.format(law.format("exp(a + b * ment)")))
            .fit(data, restarts=1)
            .diagnose(data)
            .to_dict()["residuals"]
        )
        return {row["figure"] for row in rows if not row["low"] <= row["value"] <= row["high"]}

    assert {"deviation", "share of zeros"} <= outside("observed art ~ Poisson({})")
    assert not {"deviation", "share of zeros"} & outside(
        "param r : positive\nobserved art ~ NegativeBinomial(mean={}, size=r)"
    )


@pytest.mark.slow
def test_the_command_and_the_report_show_the_same(cli):
    cli("fit", "random_slopes", DATA / "sleepstudy.csv", "-o", "fit.json")
    rows = json.loads(cli("diagnose", "fit.json", DATA / "sleepstudy.csv", "--json", "-o", "d.html").stdout)[
        "residuals"
    ]
    assert rows[0]["value"] == pytest.approx(23.5, abs=0.2)  # the deviation of lme4's residuals
    cli("report", "fit.json", DATA / "sleepstudy.csv", "-o", "r.html")
    for name in ("d.html", "r.html"):
        with open(name, encoding="utf-8") as page:
            assert all(
                words in text for text in [page.read()] for words in ("The residuals of y", f"{rows[0]['value']:.3g}")
            )


def test_tables_keep_users_text_as_text(cli, tmp_path):
    labels = ["=1+1", "a|b_c", "50% & <b>", r"\input{x}"]
    pd.DataFrame({"q": labels * 5, "r": [*labels[1:], "=1+1"] * 5}).to_csv("in.csv", index=False)
    fit = ["fit", "latent_class", "in.csv", "--set", "K=1", "--se", "--format"]
    rows = list(csv.DictReader(io.StringIO(cli(*fit, "csv").stdout)))
    assert [float(row["estimate"]) for row in rows[1:]] == pytest.approx([0.25] * 8) and rows[1]["label"].startswith(
        "z=1, q, "
    )
    lines = [line for line in cli(*fit, "markdown").stdout.splitlines() if "0.2500" in line]
    assert {line.replace(r"\|", "").count("|") for line in lines} == {6} and not any("<b>" in line for line in lines)
    latex = cli(*fit, "latex").stdout
    assert r"\input" not in latex and r"50\% \&" in latex
    if shutil.which("pdflatex"):
        (tmp_path / "t.tex").write_text(r"\documentclass{article}\begin{document}" + latex + r"\end{document}")
        assert not subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, input=b"").returncode
