"""No command passes over an input or replaces one, and none advises an option that it lacks."""

import ast
import re
from pathlib import Path

import click
import numpy as np
import pytest
from pytest import approx

import emdsl
from emdsl.api.cli.advice import for_command
from emdsl.api.cli.main import main

LINE = (
    "param a : real param b[P] : real param s : positive data x[P] from dose, arm observed y ~ Normal(a + b @ x, sd=s)"
)
TABLE = "dose,arm,y\n" + "".join(f"{i % 5},{'ab'[i % 2]},{np.sin(i) + i % 5:.2f}\n" for i in range(30))
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


@pytest.fixture
def saved(cli):
    Path("m.em").write_text(LINE)
    Path("a.csv").write_text(TABLE)
    emdsl.load("m.em").fit("a.csv").save("fit.json")


def options_in_help(cli, command):
    return set(OPTION.findall(cli(command, "--help").stdout))


def test_predict_takes_columns(cli, saved):
    Path("b.csv").write_text(TABLE.replace("dose,arm,y", "mg,group,score"))
    renamed = cli("predict", "fit.json", "b.csv", "--columns", "x=mg,group", "--columns", "y=score", "--fitted").stdout
    assert renamed.split()[1:] == cli("predict", "fit.json", "a.csv", "--fitted").stdout.split()[1:]
    fit = emdsl.load_fit("fit.json")
    assert fit.predict("b.csv", columns={"x": ["mg", "group"], "y": "score"})["loglik"].sum() == approx(fit.loglik)
    for columns, cause in (
        ("x=mg", "fitted to 2 columns"),
        ("z=mg", "reads no variable"),
        ("y=nope", "no column 'nope'"),
    ):
        with pytest.raises(emdsl.Error, match=cause):
            fit.predict("b.csv", fitted=True, columns={"x": ["mg", "group"]} | dict([columns.split("=")]))


@pytest.mark.parametrize(
    "command",
    [
        "sample fit.json a.csv --data m.em -o a.csv",
        "sample fit.json --data a.csv --data m.em -o a.csv",
        "derive m.em --data a.csv --data m.em -o a.csv",
        "check m.em --na -9",
        "check m.em --columns y=score",
        "derive m.em --levels arm=b",
        "sample fit.json --sep ;",
    ],
)
def test_no_input_is_passed_over(command, cli, saved):
    cli(*command.split(), status=2)
    assert Path("a.csv").read_text() == TABLE


def test_python_replaces_no_input(saved):
    Path("link.csv").symlink_to("a.csv")
    Path("b.csv").write_text(TABLE)
    model, loaded = emdsl.load("m.em"), emdsl.load_fit("fit.json")
    fit = model.fit("[a].csv")
    writes = [
        (write, path) for write in (fit.save, fit.report, model.steps("a.csv").save) for path in ("link.csv", "m.em")
    ]
    for write, path in (*writes, (loaded.save, "link.csv"), (lambda path: loaded.report(path, "b.csv"), "b.csv")):
        with pytest.raises(emdsl.Error, match="would be overwritten"):
            write(path)
    assert Path("a.csv").read_text() == Path("b.csv").read_text() == TABLE


def test_estimates_are_printed_where_they_cannot_be_saved(cli, saved, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    result = cli("fit", "m.em", "a.csv", "-o", "new.json", status=1)
    assert "log-likelihood" in result.stdout and "No space left" in result.stderr


@pytest.mark.parametrize("fault", [("\n3,", "\n,"), ("\n3,", "\nthree,"), (",b,", ",c,"), ("dose", "mg"), (",y", ",z")])
def test_advice_on_a_bad_table_can_be_taken(fault, cli, saved):
    Path("b.csv").write_text(TABLE.replace(*fault, 1))
    for command in (["predict"], ["diagnose"], ["compare", "fit.json"], ["report", "-o", "a.html"]):
        said = cli(*command, "fit.json", "b.csv", status=1).stderr
        assert "b.csv" in said and set(OPTION.findall(said)) <= options_in_help(cli, command[0])


def messages():
    """Yields each string of the source that names an option, with X for what is filled in."""
    for path in Path(emdsl.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(text)) if " --" in (text := path.read_text()) else ():
            parts = node.values if isinstance(node, ast.JoinedStr) else [node] * isinstance(node, ast.Constant)
            if OPTION.search(
                message := "".join(
                    str(getattr(part, "value", "")) if isinstance(part, ast.Constant) else "X" for part in parts
                )
            ):
                yield message


def test_every_message_under_every_command(cli):
    every, offered = list(messages()), {command: options_in_help(cli, command) for command in main.commands}
    assert set(OPTION.findall(" ".join(every))) <= set().union(*offered.values())
    for command, options in offered.items():
        context = click.Context(main)
        context.invoked_subcommand = command
        for message in every:
            assert set(OPTION.findall(for_command(f"A cause. X {message}", context))) <= options
        assert for_command("a cell 'No. Say --se'. It says 'No. Say --se'.", context).count("--se") == 2
