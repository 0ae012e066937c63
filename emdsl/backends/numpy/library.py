"""Copies of the runtime's definitions, for a module that must stand alone."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from emdsl import runtime

# What a definition may import, by the name that it goes by.
IMPORTS = {
    **{module: f"import {module}" for module in ("dataclasses", "functools", "itertools", "math", "operator")},
    **dict.fromkeys(["Callable", "Iterable", "Iterator", "Mapping"], "from collections.abc import"),
    **dict.fromkeys(["cached_property", "partial"], "from functools import"),
    **dict.fromkeys(["Any", "NamedTuple"], "from typing import"),
}
# Each needs only earlier ones.
FILES = ("functions", "arrays", "labels", "matrices", "moments", "blocks", "domains", "newton", "chains")


@dataclass(frozen=True)
class Definition:
    text: str
    uses: frozenset[str]


@cache
def definitions() -> dict[str, Definition]:
    found = {}
    for file in FILES:
        source = Path(runtime.__file__).with_name(f"{file}.py").read_text("utf-8")
        lines = source.splitlines()
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign):
                name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.name
                first = min(own.lineno for own in (node, *getattr(node, "decorator_list", ())))
                found[name] = Definition("\n".join(lines[first - 1 : node.end_lineno]), names_in(node))
    return found


def names_in(tree: ast.AST) -> frozenset[str]:
    """The names that the code reads and does not bind itself."""
    nodes = list(ast.walk(tree))
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name)) - bound


def needed_by(code: str) -> tuple[list[str], list[str]]:
    """The import lines and the definitions that the code needs."""
    used: set[str] = set()
    waiting = list(names_in(ast.parse(code)))
    while waiting:
        if (name := waiting.pop()) not in used:
            used.add(name)
            waiting += definitions()[name].uses if name in definitions() else ()
    return _imports(used), [definition.text for name, definition in definitions().items() if name in used]


def _imports(used: Iterable[str]) -> list[str]:
    lines: dict[str, list[str]] = {}
    for name, line in IMPORTS.items():
        if name in used:
            lines.setdefault(line, []).append(name)
    standard = [f"{line} {', '.join(names)}" if line.startswith("from") else line for line, names in lines.items()]
    return [*standard, "", "import numpy as np", *["from scipy import special"] * ("special" in used)]
