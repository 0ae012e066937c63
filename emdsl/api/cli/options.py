"""The options that several commands share."""

import csv
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    assigned = {}
    for text in values:
        name, sign, value = (part.strip() for part in text.partition("="))
        if name in assigned:
            raise click.BadParameter(f"{name!r} is given twice")
        if not (name and sign and value):
            raise click.BadParameter(f"{text!r} is not of the form {option.metavar}")
        assigned[name] = value
    return assigned


def _lists(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, list[str]]:
    return {name: listed(context, option, (text,)) for name, text in pairs(context, option, values).items()}


def listed(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [item for text in values for item in next(csv.reader([text.replace("\n", " ")], skipinitialspace=True))]


def _columns(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, list[str]]:
    return {name: _terms(pieces) for name, pieces in _lists(context, option, values).items()}


def _terms(pieces: list[str]) -> list[str]:
    """Joins again what a comma has parted within brackets, as in spline(age, 3)."""
    terms, start = list[str](), 0
    for end in range(1, len(pieces) + 1):
        if (term := ", ".join(pieces[start:end])).count("(") <= term.count(")"):
            terms, start = [*terms, term], end
    return terms + pieces[start:]


def ranges(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    tried: dict[str, Any] = {}
    for name, text in pairs(context, option, values).items():
        try:
            first, dots, last = text.partition("..")
            if dots:
                tried[name] = range(int(first), int(last) + 1)
            else:
                tried[name] = [int(v) if v.strip().isdigit() else float(v) for v in text.split(",")]
        except ValueError:
            raise click.BadParameter(f"{text!r} is neither a range such as 1..6 nor a list such as 2,4,8") from None
    return tried


def shape(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    sides = (text or "").lower().replace(",", "x").split("x")
    if text and not (len(sides) == 2 and all(side.strip().isdecimal() for side in sides)):
        raise click.BadParameter(f"{text!r} is not of the form 8x8")
    return (int(sides[0]), int(sides[1])) if text else None


def data(purpose: str) -> Decorator:
    """Returns `--data`, which may be given once: of two tables, the first would be neither read nor guarded."""

    def only(context: click.Context, option: click.Parameter, paths: tuple[str, ...]) -> str | None:
        if len(paths) > 1:
            raise click.BadParameter("it is given twice")
        return next(iter(paths), None)

    return click.option("--data", metavar="DATA", multiple=True, callback=only, help=purpose)


def assignments(*names: str, metavar: str = "NAME=VALUE", callback: Callable[..., Any] = pairs, help: str) -> Decorator:
    """Returns an option that is given once for each name, and gives a dict."""
    return click.option(*names, metavar=metavar, multiple=True, callback=callback, help=help)


def count(*names: str, least: int = 0, most: int | None = None, **settings: Any) -> Decorator:
    return click.option(*names, type=click.IntRange(least, most), metavar="N", **settings)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def output(what: str, required: bool = False) -> Decorator:
    return click.option("-o", "--output", metavar="FILE", required=required, help=f"Write {what} to this file.")


table_output = click.option(
    "-o", "--output", metavar="FILE", help="Write the rows to this .csv, .tsv, .csv.gz, .xlsx or .parquet file."
)
consts = assignments("--set", "consts", help="Override a const.")
missing = click.option(
    "--missing", metavar="VAR", multiple=True, help="Allow for empty cells in this observed variable."
)
seed = count("--seed", default=0, help="Seed of the random numbers (default 0).")

truth = assignments("--truth", help="A parameter's true value, to be marked.")


def init(where: str) -> Decorator:
    return assignments("--init", help=f"A parameter's value {where}.")


def max_iter(default: int) -> Decorator:
    return count("--max-iter", least=1, default=default, help=f"Iterations of one start (default {default}).")


columns = assignments(
    "--columns",
    metavar="VAR=COL,COL",
    callback=_columns,
    help="The columns that a variable reads; a..b is a run, a:b a product, and factor(a) reads numbers as labels. "
    "log(a), a^2 and spline(a, 3) are functions.",
)
levels = assignments(
    "--levels",
    metavar="COL=A,B,C",
    callback=_lists,
    help="The order of a column's labels; the first is the reference.",
)
binding = together(
    columns,
    levels,
    click.option("--weights", metavar="COL", help="A column of row counts."),
    click.option("--drop-incomplete", is_flag=True, help="Leave out the rows that lack a covariate."),
)
at = assignments(
    "--at", metavar="COL=A,B", callback=_lists, help="The values of a column in --by, or those to give another."
)
style = click.option(
    "--format", "style", type=click.Choice(["text", "markdown", "latex", "csv"]), help="Of the tables."
)
printing = together(style, click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."))
reading = together(
    click.option("--sep", metavar="CHAR", help="The separator: one character, tab or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    count("--skip", help="Lines above the table."),
    count("--subheader", help="Rows under the header that are no data."),
    count("--footer", help="Rows at the end that are no data; 0 keeps all."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook, or the table in an R workspace."),
    click.option(
        "--encoding", default="utf-8-sig", metavar="NAME", help="Of the text (default: as the file declares, or UTF-8)."
    ),
    click.option(
        "--case", type=click.Choice(["keep", "fold"]), help="Whether labels such as Yes and yes are two, or one."
    ),
    click.option(
        "--na", metavar="VALUE", multiple=True, help="A code or a word for a missing cell; none keeps every number."
    ),
    click.option("--time", metavar="COL", help="Sort each series by this column; none keeps the file's order."),
)
fitting = together(
    consts,
    binding,
    init("in the first start"),
    count("--restarts", least=1, help="Starts in all (default: 10 to 60 with classes, as needed)."),
    seed,
    max_iter(10_000),
    click.option(
        "--tol",
        type=click.FloatRange(0),
        default=1e-8,
        metavar="X",
        help="Stop this far below the limit of the log-likelihood (default 1e-8; 0: never).",
    ),
    click.option("--no-accelerate", "accelerate", flag_value=False, default=True, help="Plain EM."),
    count("--threads", least=1, most=1024, help="Default: all cores."),
    click.option(
        "--backend",
        type=click.Choice(["auto", "numpy", "fast"]),
        default="auto",
        help="The code that makes a pass (default auto: fast for a large job, if that extra is installed).",
    ),
    click.option("--se", is_flag=True, help="Standard errors and 95% intervals."),
    click.option("--profile", is_flag=True, help="Standard errors, with intervals from the profile likelihood."),
    click.option("--reml", is_flag=True, help="Restricted likelihood: integrate out the coefficients of the mean."),
    click.option("--robust", is_flag=True, help="Sandwich standard errors."),
    click.option("--cluster", metavar="COL", help="Sandwich standard errors for rows that come in these clusters."),
    click.option("--sampling-weights", metavar="COL", help="A survey's weights, with sandwich standard errors."),
    count("--bootstrap", least=2, help="Percentile intervals from N replicates."),
    click.option(
        "--trace", is_flag=True, help="Print the iterations of plain EM, from one start unless --restarts is given."
    ),
    printing,
    reading,
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, one task for each file."),
)
