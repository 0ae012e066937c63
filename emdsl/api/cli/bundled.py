"""The commands on the bundled models: listing them, searching them, and writing one out with a table to try."""

import fnmatch
import os
import re
import textwrap
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click

from emdsl.api.cli.terminal import emit
from emdsl.errors import Error, UsageError, did_you_mean, quote
from emdsl.files import bundled_models, check_writable, opening_comment, read_text, shipped, write_text

WIDTH = 100
TO_TRY = """
Try these commands:

  emdsl fit {0}.em {table} --se -o {0}.json
  emdsl predict {0}.json {0}.csv --fitted
  emdsl derive {0}.em
  emdsl steps {0}.em {table} -o {0}.html
"""


@click.command()
@click.argument("name", required=False)
@click.option("--search", metavar="WORD", help="List those with this subject, description or other name, such as hmm.")
def models(name: str | None, search: str | None) -> None:
    """List the bundled models, or print one.

    A NAME that is not that of a model is searched for.
    """
    bundled = bundled_models()
    if name and search:
        raise UsageError("give either a model's name or --search")
    if name and (stem := name.removesuffix(".em")) in bundled:
        emit(read_text(bundled[stem]))
    elif matches := _matching(query := name or search or ""):
        emit(_listing(matches))
    else:
        raise Error(f"no bundled model matches {quote(query)}. {did_you_mean(query, bundled) or _advice([])}")


@click.command()
@click.argument("name")
def example(name: str) -> None:
    """Write a bundled model and a table for it into this folder."""
    bundled, name = bundled_models(), name.removesuffix(".em")
    if name not in bundled:
        hint = _advice(matches) if (matches := _matching(name)) else did_you_mean(name, bundled) or _advice([])
        raise Error(f"there is no bundled model {quote(name)}. {hint}")
    table, entry = next(pair for pair in _catalogue("examples").items() if name in _named(pair[1]["models"]))
    sources = {f"{name}.em": bundled[name], f"{name}.csv": shipped("models") / "examples" / f"{table}.csv"}
    texts = {path: read_text(source) for path, source in sources.items()}
    for path, text in texts.items():
        if not os.path.lexists(path):
            check_writable(path)
        elif not Path(path).is_file() or Path(path).read_bytes() != text.encode():
            raise Error(f"{path} is already in this folder, so nothing was written. Move it, or go to another folder.")
    for path in (path for path in texts if not os.path.lexists(path)):
        write_text(path, texts[path])
    commands = TO_TRY.format(name, table=f"{name}.csv {entry.get('options', '')}".strip())
    emit(f"The model is in {name}.em, and its table is in {name}.csv.\n{_about(entry)}\n{commands}")


def _about(entry: dict[str, Any]) -> str:
    if "about" in entry:
        return textwrap.fill(entry["about"], WIDTH)
    values = (textwrap.fill(f"  {n} = {v}", WIDTH, subsequent_indent="    ") for n, v in entry["truth"].items())
    return "\n".join(["The table was simulated from the model, with these values:", *values])


def _advice(matches: list[str]) -> str:
    return f"Those that match are {', '.join(matches)}." if matches else "`emdsl models` lists them all."


def _catalogue(name: str) -> dict[str, Any]:
    return tomllib.loads(read_text(shipped("models") / f"{name}.toml"))


def _named(patterns: str) -> list[str]:
    bundled = bundled_models()
    return [name for pattern in patterns.split() for name in fnmatch.filter(bundled, pattern)]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _matching(query: str) -> list[str]:
    """Returns the models for which each word of the query begins a word of their name, comment, subject or synonyms."""
    known = {name: _words(f"{name} {opening_comment(read_text(path))[0]}") for name, path in bundled_models().items()}
    for words, patterns in (_catalogue("subjects") | _catalogue("synonyms")).items():
        for name in _named(patterns):
            known[name] += _words(words)
    wanted = [word.removesuffix("s") if len(word) > 3 else word for word in _words(query)]
    return [name for name, words in known.items() if all(any(w.startswith(part) for w in words) for part in wanted)]


def _listing(names: Collection[str]) -> str:
    """Returns these models by subject, each with the first sentence of its comment."""
    bundled, indent, lines = bundled_models(), max(map(len, names)) + 4, list[str]()
    for subject, patterns in _catalogue("subjects").items():
        members = [name for name in _named(patterns) if name in names]
        lines += ["", subject] if members else []
        for name in members:
            purpose = opening_comment(read_text(bundled[name]))[0].split(". ")[0].rstrip(".")
            lead = f"  {name}".ljust(indent)
            lines.append(textwrap.fill(purpose, WIDTH, initial_indent=lead, subsequent_indent=" " * indent))
    return "\n".join(lines[1:]) + "\n"
