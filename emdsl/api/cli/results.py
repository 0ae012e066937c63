"""Printing and saving what a command has computed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

import emdsl
from emdsl.api.cli.advice import for_command
from emdsl.api.cli.group import INTERRUPTED
from emdsl.api.cli.terminal import emit
from emdsl.errors import printable


def print_result(result: Any, style: str, warnings: Iterable[str] = ()) -> None:
    """Prints the result. JSON and CSV have no place for a reader's warnings, so those go to standard error."""
    from emdsl.api.saving import as_json

    if style == "json":
        emit(as_json(result.to_dict()))
    elif style == "csv":
        emit((result.table(derived=True) if isinstance(result, emdsl.Fit) else result.table()).render(style))
    else:
        emit(result.summary().render(style))
    for warning in warnings if style in ("json", "csv") else ():
        warn(warning)


def save_and_print(
    result: "emdsl.Fit | emdsl.Selection", fit: "emdsl.Fit", data: Any, trace: bool, style: str, output: str | None
) -> None:
    is_spared = bool(output and fit._interrupted and Path(output).is_file())
    try:
        if output and not is_spared:
            fit.save(output)
    finally:  # a full disk must not cost the estimates
        if trace and style != "text":
            click.echo(f"{fit._trace(data)}\n", err=True)
        elif trace:
            emit(f"{fit._trace(data)}\n\n")
        print_result(result, style, fit.warnings)
    if is_spared:
        warn(f"{output} was left as it is, since this fit was interrupted.")
    if fit._interrupted:
        raise click.exceptions.Exit(INTERRUPTED)


def warn(warning: str) -> None:
    click.echo(f"warning: {printable(for_command(warning, click.get_current_context().find_root()))}", err=True)
