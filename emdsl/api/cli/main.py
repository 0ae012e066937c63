"""The commands. The compiler is imported only once one of them runs."""

import atexit
import functools
import gc
import inspect
import io
import os
import sys
from pathlib import Path
from typing import Any
from warnings import catch_warnings

import click
from click.core import ParameterSource

import emdsl
from emdsl.api.cli import bundled, options
from emdsl.api.cli.group import Commands, debug_option
from emdsl.api.cli.results import print_result, save_and_print, warn
from emdsl.api.cli.terminal import check_output, emit, emit_rows, progress
from emdsl.errors import UsageError, printable, quote
from emdsl.files import read_text, writing

FORMATS = {".txt": "text", ".md": "markdown", ".tex": "latex", ".html": "html"}
HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


@click.group(cls=Commands, params=[debug_option()], context_settings=HELP)
@click.version_option(package_name="emdsl")
def main() -> None:
    """Write a latent-variable model in a few lines; get its EM algorithm derived, explained and fitted.

    MODEL is a file, or the name of a bundled model. DATA is CSV, TSV, xlsx, Parquet, or a file of SPSS, Stata or R;
    - is standard input.
    """
    # Importing sympy makes millions of objects that live to the end. Looking through them is much of a small job.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own keeps memory that NumPy could use
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _data(path: str | None, given: dict[str, Any]) -> Any:
    """Returns the path with its options for reading, which are taken out of `given`."""
    reading = {name: given.pop(name) for name in inspect.signature(emdsl.read).parameters if name in given}
    if path is not None:
        return emdsl.read(path, **reading)
    for name in reading:
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise UsageError(f"--{name} says how to read a table, and none is given")
    return None


def _fit_keywords(given: dict[str, Any], trace: bool) -> dict[str, Any]:
    """Returns the keywords of a fit. Options that were not given are left out, as a const may have the name of one."""
    given = given | {"accelerate": False, "restarts": given["restarts"] or 1} if trace else given
    return {name: value for name, value in given.items() if value is not None}


def _style(given: dict[str, Any]) -> str:
    """Returns the format to print in. Its options are taken out of `given`."""
    style, as_json = given.pop("style"), given.pop("as_json")
    if style and as_json:
        raise UsageError("give either --format or --json")
    return "json" if as_json else style or "text"


@main.command()
@click.argument("model")
@click.argument("data")
@options.output("the fit, as JSON,")
@options.fitting
def fit(model: str, data: str, output: str | None, consts: dict[str, str], trace: bool, **given: Any) -> None:
    """Fit a model to data."""
    check_output(output, model, data=data)
    source, style = _data(data, given), _style(given)
    with progress() as watch:
        result = emdsl.load(model, **consts).fit(source, progress=watch, **_fit_keywords(given, trace))
    save_and_print(result, result, source, trace, style, output)


@main.command()
@click.argument("model")
@click.argument("data")
@options.assignments("--vary", metavar="NAME=1..6", callback=options.ranges, help="A const, and the values to try.")
@click.option(
    "--lrt",
    type=click.IntRange(0),
    is_flag=False,
    flag_value=99,
    default=0,
    metavar="[N]",
    help="Test each value against the last, with N bootstrap replicates (99).",
)
@options.output("the best fit, as JSON,")
@options.fitting
def select(model: str, data: str, output: str | None, consts: dict[str, str], trace: bool, **given: Any) -> None:
    """Fit several models, or a range of a const, and compare.

    MODEL may be a list with commas, or a pattern in quotes such as 'clusters_*'.
    """
    from emdsl.api.model import matching

    if both := consts.keys() & given["vary"].keys():
        raise UsageError(f"{printable(min(both))} is both set and varied")
    names = list(matching(model))
    check_output(output, *names, data=data)
    source, style = _data(data, given), _style(given)
    with progress() as watch:
        if names == [model]:
            result = emdsl.load(model, **consts).select(source, progress=watch, **_fit_keywords(given, trace))
        else:
            result = emdsl.select(_with_consts(names, consts), source, progress=watch, **_fit_keywords(given, trace))
    save_and_print(result, result.fit, source, trace, style, output)


def _with_consts(names: list[str], consts: dict[str, str]) -> "list[emdsl.Model]":
    """Returns the models, with each const set in those that have it."""
    models = [emdsl.load(name) for name in names]
    settings = [
        {const.name: consts[const.name] for const in model._ir.consts if const.name in consts} for model in models
    ]
    if unknown := consts.keys() - {name for overrides in settings for name in overrides}:
        raise UsageError(f"none of these models has a const {quote(min(unknown))}")
    return [model._with(overrides) for model, overrides in zip(models, settings)]


@main.command()
@click.argument("model")
@click.option(
    "--format", "style", type=click.Choice(list(FORMATS.values())), help="Default: by the output's extension, or text."
)
@click.option("--brief", is_flag=True, help="Only the algorithm.")
@click.option("--why", is_flag=True, help="Add the proof, by Jensen's inequality, that the likelihood cannot fall.")
@click.option("--exercises", is_flag=True, help="A problem sheet, with the answers at the end.")
@click.option("--no-answers", "answers", flag_value=False, default=True, help="With --exercises: the students' sheet.")
@options.data("Add one iteration, worked with numbers on a few of its rows.")
@options.together(options.consts, options.missing, options.output("the lesson"))
@options.together(
    options.binding, options.init("in the worked iteration (default: round numbers)"), options.seed, options.reading
)
def derive(
    model: str, style: str | None, data: str | None, output: str | None, consts: dict[str, str], **given: Any
) -> None:
    """Print the derivation, as a lesson."""
    check_output(output, model, data=data)
    source = _data(data, given)
    style = style or FORMATS.get(Path(output or "").suffix.lower(), "text")
    emit(emdsl.load(model, **consts).derive(data=source, **given).render(style), output)


@main.command("compile")
@click.argument("model")
@click.option("--short", is_flag=True, help="As a student would write it, with the lesson's names and numbers.")
@options.together(options.consts, options.missing, options.output("the module"))
def compile_(model: str, output: str | None, consts: dict[str, str], **given: Any) -> None:
    """Print the NumPy module."""
    check_output(output, model)
    emit(emdsl.load(model, **consts).source(**given), output)


@main.command()
@click.argument("model")
@click.argument("data", required=False)
@options.together(options.consts, options.binding, options.reading)
def check(model: str, data: str | None, consts: dict[str, str], **given: Any) -> None:
    """Check a model, and data, without fitting."""
    source = _data(data, given)
    emit(f"{emdsl.load(model, **consts).check(source, **given)}\n")


@main.command()
@click.argument("saved", metavar="FIT.json")
@click.argument("data")
@click.option("--fitted", is_flag=True, help="Add each outcome's mean and residual. DATA may then lack the outcome.")
@options.count("--ahead", default=0, help="Continue each series by N steps.")
@options.together(options.columns, options.table_output, options.reading)
def predict(saved: str, data: str, output: str | None, **given: Any) -> None:
    """Each row's posteriors and log-likelihood, as CSV."""
    check_output(output, saved, data=data)
    source = _data(data, given)
    emit_rows(emdsl.load_fit(saved)._predictions(source, warn=warn, **given), output)


@main.command()
@click.argument("saved", metavar="FIT.json")
@click.argument("data")
@options.count("-m", default=20, least=1, help="Completed copies of the table (default: 20).")
@click.option("--latents", is_flag=True, help="Add draws of the latents: plausible values.")
@options.together(options.seed, options.columns, options.table_output, options.reading)
def impute(saved: str, data: str, output: str | None, **given: Any) -> None:
    """Copies of a table with its missing and censored values drawn, as CSV."""
    check_output(output, saved, data=data)
    source = _data(data, given)
    emit_rows(emdsl.load_fit(saved)._imputations(source, warn=warn, **given), output)


@main.command()
@click.argument("first", metavar="A.json")
@click.argument("second", metavar="B.json")
@click.argument("data")
@options.together(options.printing, options.reading)
def compare(first: str, second: str, data: str, **given: Any) -> None:
    """Two fits to one table: AIC, BIC, likelihood ratio, Vuong."""
    source, style = _data(data, given), _style(given)
    result = emdsl.load_fit(first).compare(emdsl.load_fit(second), source)
    print_result(result, style, result.notes)


@main.command()
@click.argument("saved", metavar="FIT.json")
@click.argument("data")
@click.option("--distal", metavar="COL", multiple=True, help="Compare this outside column between the classes.")
@options.together(options.output("a page with the tables and the plots"), options.printing, options.reading)
def diagnose(saved: str, data: str, distal: tuple[str, ...], output: str | None, **given: Any) -> None:
    """How well a model fits, and how well it classifies."""
    from emdsl.present.report import report
    from emdsl.typeset.document import Document

    check_output(output, saved, data=data)
    if output and Path(output).suffix.lower() not in ("", ".html", ".htm"):
        raise UsageError("-o writes an HTML page. For the tables, choose a --format and redirect the output.")
    source, style = _data(data, given), _style(given)
    result = emdsl.load_fit(saved).diagnose(source, distal=distal)
    try:
        if output:
            emit(report(result._title, {"How well it fits": [Document(result._parts), *result._panels]}), output)
    finally:
        print_result(result, style)
    if result._panels and not output and style == "text":
        emit("\nFor the residual and quantile plots, add -o diagnosis.html.\n")


@main.command()
@click.argument("saved", metavar="FIT.json")
@click.argument("data")
@click.option("--by", metavar="COL,COL", multiple=True, callback=options.listed, help="Columns or classes to compare.")
@options.at
@click.option("--above", metavar="T,T", multiple=True, callback=options.listed, help="Give P(Y > T), not the mean.")
@click.option("--contrasts", is_flag=True, help="The difference of every pair, with Tukey's adjustment.")
@options.together(options.output("a picture (.png, .pdf or .svg), or the table,"), options.style, options.reading)
def means(saved: str, data: str, output: str | None, style: str | None, **given: Any) -> None:
    """Marginal means, their contrasts, and curves with bands."""
    from emdsl.data.output.parts import Part
    from emdsl.present.plots import UNSIGNED, as_image

    check_output(output, saved, data=data)
    if (kind := Path(output or "").suffix.lower()[1:]) not in ("", *UNSIGNED, "csv", "tsv", "gz", "xlsx", "parquet"):
        raise UsageError("-o draws a .png, .pdf or .svg file, or writes the table as .csv, .tsv, .xlsx or .parquet")
    source = _data(data, given)
    result = emdsl.load_fit(saved).means(source, **given)
    if output and kind in UNSIGNED:
        image = as_image(result._panel(), kind)
        with writing(output) as file:
            file.write(image)
    elif output:
        emit_rows([Part(result.table())], output)
    print_result(result, style or "text", result._warnings)


@main.command()
@click.argument("saved", metavar="FIT.json")
@click.argument("data")
@click.argument("expressions", metavar="[EXPR]...", nargs=-1)
@options.together(options.style, options.reading)
def test(saved: str, data: str, expressions: tuple[str, ...], style: str | None, **given: Any) -> None:
    """Test each term, or a new quantity or hypothesis.

    EXPR is a quantity, such as 'exp(b["arm=high"])'; or equations, such as 'b[1] = b[2], a = 0'.
    """
    result = emdsl.load_fit(saved).test(_data(data, given), *expressions)
    print_result(result, style or "text", result._warnings)


@main.command()
@click.argument("source", metavar="FIT.json|MODEL")
@click.argument("table", metavar="[DATA]", required=False)
@options.assignments("--param", "params", help="A value, for a MODEL.")
@options.count("-n", "count", least=1, help="Rows (default: as many as DATA or the fit has, or 100).")
@options.data("A table with the covariates and groups; the same as giving DATA.")
@click.option("--latents", is_flag=True, help="Add the latents' columns.")
@options.together(options.consts, options.columns, options.levels, options.seed, options.table_output, options.reading)
def sample(source: str, table: str | None, data: str | None, output: str | None, **given: Any) -> None:
    """Draw rows from a fit, or from a model with chosen values, as CSV."""
    from emdsl.data.output.parts import Part

    if data and table:
        raise UsageError("give the table either as DATA or with --data, and not both")
    path = data or table
    check_output(output, source, data=path)
    params, consts, columns = given["params"], given["consts"], given["columns"]
    how = {"data": _data(path, given), "seed": given["seed"], "latents": given["latents"]}
    if not _is_saved_fit(source, bool(params)):
        draw = functools.partial(emdsl.load(source, **consts).sample, params, columns=columns, levels=given["levels"])
    elif params or consts or columns or given["levels"]:
        raise UsageError("--param, --set, --columns and --levels go with a model; a saved fit has its own")
    else:
        draw = functools.partial(emdsl.load_fit(source).sample)
    with catch_warnings(record=True) as caught:
        rows = draw(given["count"], **how)
    for warning in caught:
        warn(str(warning.message))
    emit_rows([Part(rows)], output)


def _is_saved_fit(source: str, has_params: bool) -> bool:
    """Tells a fit from a model, which never begins with a brace. A pipe can be read only once, so options decide."""
    path = Path(source)
    if path.suffix.lower() == ".json":
        return True
    if path.is_file():
        return read_text(path).lstrip().startswith("{")
    return path.exists() and not path.is_dir() and not has_params


@main.command()
@click.argument("saved", metavar="FIT.json")
@click.argument("data")
@options.output("the page", required=True)
@click.option(
    "--shape", metavar="8x8", callback=options.shape, help="Show each class's means as an image of this shape."
)
@options.together(options.truth, options.reading)
def report(
    saved: str, data: str, output: str, shape: tuple[int, int] | None, truth: dict[str, str], **given: Any
) -> None:
    """One HTML page: estimates, plots, derivation."""
    check_output(output, saved, data=data)
    emdsl.load_fit(saved).report(output, _data(data, given), shape=shape, truth=truth)


@main.command()
@click.argument("model")
@click.argument("data")
@options.output("the page", required=True)
@options.together(options.consts, options.binding, options.init("at iteration 0 (default: far from the maximum)"))
@options.together(options.truth, options.seed, options.max_iter(1000), options.reading)
def steps(model: str, data: str, output: str, consts: dict[str, str], **given: Any) -> None:
    """One HTML page that steps through plain EM."""
    check_output(output, model, data=data)
    source = _data(data, given)
    page = emdsl.load(model, **consts).steps(source, **given)
    page.save(output)
    for warning in page._warnings:
        warn(warning)


main.add_command(bundled.models)
main.add_command(bundled.example)
