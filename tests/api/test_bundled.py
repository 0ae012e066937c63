"""Finding a bundled model, and trying it on its example."""

import fnmatch
import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest
from helpers.sweeps import only
from helpers.world import BUNDLED

import emdsl

MODELS = Path(__file__).parents[2] / "models"
EXAMPLES = tomllib.loads((MODELS / "examples.toml").read_text("utf-8"))
SIMULATED = {entry["models"]: entry["truth"] for entry in EXAMPLES.values() if "truth" in entry}


def listed(text):
    return set(re.findall(r"^  (\w+)", text, re.MULTILINE))


def test_every_model_has_one_table():
    patterns = [pattern for entry in EXAMPLES.values() for pattern in entry["models"].split()]
    assert sorted(name for pattern in patterns for name in fnmatch.filter(BUNDLED, pattern)) == sorted(BUNDLED)
    assert {path.stem for path in (MODELS / "examples").glob("*.csv")} == set(EXAMPLES)


@pytest.mark.parametrize("name", only(["coins", "zero_inflated_regression"], BUNDLED))
@pytest.mark.slow
def test_the_commands_that_an_example_prints_work(cli, name):
    commands = re.findall(r"^  emdsl (.*)", cli("example", name).stdout, re.MULTILINE)
    assert len(commands) == 4 and all(cli(*shlex.split(command)) for command in commands)
    fit = json.loads(Path(f"{name}.json").read_text())
    assert fit["converged"] and Path(f"{name}.html").exists()
    if name in SIMULATED:  # the table is still of the values that are printed
        at_truth = emdsl.load(name).fit(f"{name}.csv", init=SIMULATED[name], restarts=1, accelerate=False, max_iter=1)
        assert -0.1 < fit["loglik"] - at_truth.loglik < 3 + 1.5 * fit["n_params"]


@pytest.mark.parametrize("taken", ["coins.em", "coins.csv"])
def test_an_example_replaces_nothing(cli, taken):
    Path(taken).write_text("mine")
    assert f"{taken} is already in this folder" in cli("example", "coins", status=1).stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {taken: "mine"}


def test_an_example_does_not_follow_a_link_that_leads_nowhere(cli):
    Path("coins.csv").symlink_to("elsewhere")
    cli("example", "coins", status=1)
    assert not Path("elsewhere").exists()


@pytest.mark.parametrize(
    "word, among, not_among",
    [
        ("hmm", "normal_hmm", "local_level"),
        ("Kalman", "local_level", "normal_hmm"),
        ("gmm", "gaussian_mixture", "poisson_mixture"),
        ("LCA", "latent_class", "rasch"),
        ("irt", "graded_response", "latent_class"),
        ("glmm", "logistic_mixed", "random_slopes"),
        ("hidden Markov models", "poisson_hmm", "poisson_mixture"),
        ("wind", "rayleigh_mixture", "coins"),
    ],
)
def test_a_model_is_found_by_its_usual_names(cli, word, among, not_among):
    names = listed(cli("models", "--search", word).stdout)
    assert among in names and not_among not in names and listed(cli("models", word).stdout) == names


def test_a_name_that_is_no_models_gets_advice(cli):
    assert "normal_hmm, poisson_hmm" in cli("example", "hmm", status=1).stderr
    assert "Did you mean gaussian_mixture?" in cli("models", "gausian_mixture", status=1).stderr
