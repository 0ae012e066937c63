"""The commands, and those in the manual."""

import csv
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.world import BUNDLED, DATA

ROOT = Path(__file__).parents[2]
COINS = DATA / "coins.csv"


def test_the_result_is_strict_json_with_the_promised_keys(cli):
    result = json.loads(
        cli("fit", "coins", "-", "--json", "--se", stdin=COINS.read_text()).stdout, parse_constant=pytest.fail
    )
    keys = "format model n loglik n_params aic bic converged iterations passes params updates trace warnings se"
    assert result.keys() >= set(keys.split())
    assert result["params"]["theta"] == pytest.approx([0.697002, 0.218499], abs=1e-5)


def test_the_trace_shows_each_step_with_its_responsibilities(cli):
    text = cli(
        "fit", "coins", DATA / "coins_do_batzoglou.csv", "--set", "M=10", "--init", "theta=[0.6,0.5]", "--trace"
    ).stdout
    assert re.search(r"Start.*\n.*0.6, 0.5.*\n\n.*\n +5 +2 +0.4491 +0.5509", text)
    assert re.search(r"Iteration 1:.*\n.*0.713\d*, 0.581", text) and re.search(
        r"Iteration 10:.*\n.*0.79[5-9]\d*, 0.519", text
    )


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        (["fit", "coin", COINS], 1, "Did you mean coins"),
        (["fit", "coins", "nowhere.csv"], 1, "no file 'nowhere.csv'"),
        (["fit", "coins", COINS, "-o", "no/fit.json"], 1, "folder does not exist"),
        (["fit", "coins", COINS, "-o", COINS], 2, "would be overwritten"),
        (["fit", "coins", COINS, "--set", "m=3"], 2, "Did you mean M"),
        (["fit", "coins", COINS, "--set", "M"], 2, "NAME=VALUE"),
        (["fit", "coins", COINS, "--init", "theta=[2,0]"], 2, "outside its domain"),
        (["fit", "coins", COINS, "--init", "theta=[.1,.2,.3]"], 2, r"shape \[2\]"),
        (["fit", "coins", COINS, "--columns", "x=heads"], 2, "no variable 'x'"),
        (["fit", "coins", COINS, "--restarts", "0"], 2, "restarts"),
        (["select", "coins", COINS, "--vary", "M=1..999999999"], 2, "between 1 and 200"),
        (["derive", "coins", "--missing", "z"], 2, "not an observed variable"),
        (["predict", COINS, COINS], 1, "not a saved fit"),
    ],
)
def test_errors_have_a_status_and_a_cause(cli, arguments, status, message):
    result = cli(*arguments, status=status)
    assert re.search(message, result.stderr) and not result.stdout


def test_text_stays_text_in_csv_and_survives_the_round_trip(cli):
    Path("in.csv").write_text("=id,answer\n" + "@a,=1+1\n-2,+ve\n007,no\n" * 3)
    Path("m.em").write_text("param p[C] : simplex\nobserved answer ~ Categorical(p)")
    cli("fit", "m.em", "in.csv", "-o", "fit.json")
    rows = list(csv.reader(io.StringIO(cli("predict", "fit.json", "in.csv").stdout)))
    assert [row[:2] for row in rows[:4]] == [["'=id", "answer"], ["'@a", "'=1+1"], ["-2", "'+ve"], ["007", "no"]]
    cli("sample", "fit.json", "-n", "50", "-o", "drawn.csv")
    assert len(cli("predict", "fit.json", "drawn.csv").stdout.splitlines()) == 51


def test_a_failure_leaves_the_old_file(cli):
    cli("fit", "coins", COINS, "-o", "fit.json")
    Path("out.csv").write_text("old")
    cli("predict", "fit.json", "-", "-o", "out.csv", stdin="heads\n3\n99\n", status=1)
    assert Path("out.csv").read_text() == "old" and sorted(path.name for path in Path().iterdir()) == [
        "fit.json",
        "out.csv",
    ]


@pytest.mark.slow
def test_check_and_models(cli):
    text = cli("check", "student_t", DATA / "faithful.csv").stdout
    assert "D = 2" in text and "mu: closed-form" in text and "nu: numeric, because" in text
    assert all(name in cli("models").stdout for name in BUNDLED) and "observed heads" in cli("models", "coins").stdout


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "emdsl", "--help"], capture_output=True, text=True, check=True
    )
    assert "predict" in done.stdout and not re.search(r"\| +(sympy|scipy|numpy|pyarrow)\b", done.stderr)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in [
                "tutorial",
                "recipes",
                "survey",
                "fitting",
                "analysis",
                "intervals",
                "means",
                "prediction",
                "groups",
                "series",
                "data",
                "exact",
                "integration",
                "censoring",
                "teaching",
            ]
        ),
    ],
)
@pytest.mark.slow
def test_the_manual_does_what_it_shows(cli, page):
    """Each `$ emdsl` line is run, and the lines under it must appear in its output. A fence with a title is a file."""
    shutil.copytree(DATA, "tests/tables")
    shutil.copytree(ROOT / "models", "models")
    fences, ran = re.findall(r"```(\S*)(?: title=(\S+))?\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL), 0
    for kind, title, body in fences:
        if title:
            Path(title).write_text(body, "utf-8")
        if kind == "python":
            exec(body, {})
        for command, *shown in (part.splitlines() for part in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]):
            printed = [line.strip() for line in cli(*shlex.split(command)[1:]).stdout.splitlines()]
            assert [line for line in map(str.strip, shown) if line not in (*printed, "...", "")] == [], command
            ran += 1
    assert ran
