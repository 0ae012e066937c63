"""The runtime's definitions: imported by a module that a fit runs, and copied into one that must stand alone."""

import ast
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from types import ModuleType

from emdsl.codegen.runtime import laplace, newton, quadrature
from emdsl.language.domains import DOMAINS, Domain
from emdsl.numerics import (
    arrays,
    chains,
    differences,
    frames,
    functions,
    intervals,
    kalman,
    labels,
    matrices,
    matrix_functions,
    moments,
    real_line,
    rotations,
    sparse,
    stepwise,
)
from emdsl.rows import blocks

# What a definition may import, by the name that it goes by.
IMPORTS = {
    **{module: f"import {module}" for module in ("dataclasses", "functools", "itertools", "math", "operator")},
    **dict.fromkeys(["Callable", "Collection", "Iterable", "Iterator"], "from collections.abc import"),
    **dict.fromkeys(["Mapping", "Sequence"], "from collections.abc import"),
    "suppress": "from contextlib import",
    "dataclass": "from dataclasses import",
    **dict.fromkeys(["cached_property", "partial"], "from functools import"),
    "SimpleNamespace": "from types import",
    **dict.fromkeys(["Any", "ClassVar", "NamedTuple"], "from typing import"),
}
# The modules that are copied from. Each needs only earlier ones.
RUNTIME = (
    differences,
    real_line,
    functions,
    arrays,
    labels,
    matrices,
    matrix_functions,
    rotations,
    moments,
    blocks,
    newton,
    chains,
    intervals,
    frames,
    quadrature,
    kalman,
    stepwise,
    sparse,
    laplace,
)
DOMAIN_MODULES = tuple(dict.fromkeys(sys.modules[domain.__module__] for domain in (Domain, *DOMAINS)))
NEWTON_CALLS = ("inside", "tangents", "restricted")  # all that an M-step asks of a domain


@dataclass(frozen=True)
class Definition:
    text: str
    uses: frozenset[str]


@cache
def homes() -> dict[str, ModuleType]:
    """Returns the module that defines each name. Parsing them all would take longer than most fits do."""
    defined = re.compile(r"^(?:def |class |(?=\w+ = ))(\w+)", re.MULTILINE)
    modules = (*DOMAIN_MODULES, *RUNTIME)
    return {name: module for module in modules for name in defined.findall(inspect.getsource(module))}


def imported_by(code: str) -> list[str]:
    """Returns the lines that import all that the code needs."""
    used = set(re.findall(r"\w+", code))
    return [*_imports(used), *(f"from {home.__name__} import {name}" for name, home in homes().items() if name in used)]


@cache
def definitions() -> dict[str, Definition]:
    by_name, members = {}, _reachable(NEWTON_CALLS, _members_read_by)
    for module in (*DOMAIN_MODULES, *RUNTIME):
        source = inspect.getsource(module)
        lines = source.splitlines()
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign):
                name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.name
                text = "\n".join(_lines_of(node, lines))
                if module in DOMAIN_MODULES and isinstance(node, ast.ClassDef):
                    text = "\n".join(_with_only(members, node, lines))
                assert name not in by_name, f"{name} is defined twice, and a module has one namespace"
                by_name[name] = Definition(text, names_in(ast.parse(text)))
    return by_name


def _lines_of(node: ast.stmt, lines: list[str]) -> list[str]:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return lines[first - 1 : node.end_lineno]


def _reachable(names: Iterable[str], uses: Callable[[str], Iterable[str]]) -> set[str]:
    """Returns these names, those that they use, and so on."""
    reached, waiting = set[str](), list(names)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += uses(name)
    return reached


def _members_read_by(name: str) -> Iterator[str]:
    """Yields the members that any domain's method of this name reads."""
    members = (vars(base).get(name) for domain in DOMAINS for base in type(domain).__mro__)
    for method in filter(inspect.isfunction, {getattr(member, "fget", member) for member in members}):
        yield from re.findall(r"\b(?:self|super\(\))\.(\w+)", inspect.getsource(method))


def _with_only(members: set[str], domain: ast.ClassDef, lines: list[str]) -> Iterator[str]:
    """Yields the lines of the class down to its docstring, and of those of these members that are not abstract."""
    head = lines[domain.decorator_list[0].lineno - 1 : domain.body[0].end_lineno]
    yield from (line.replace("(ABC):", ":") for line in head)
    for member in domain.body:
        match member:
            case ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]) if name in members:
                yield from _lines_of(member, lines)
            case ast.FunctionDef(name) if name in members and "abstractmethod" not in names_in(member):
                yield from ("", *_lines_of(member, lines))


def names_in(tree: ast.AST) -> frozenset[str]:
    """The names that the code reads and does not bind itself."""
    nodes = list(ast.walk(tree))
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name)) - bound


def needed_by(code: str) -> tuple[list[str], list[str]]:
    """The import lines and the definitions that the code needs."""
    known = definitions()
    used = _reachable(names_in(ast.parse(code)), lambda name: known[name].uses if name in known else ())
    return _imports(used), [definition.text for name, definition in known.items() if name in used]


def _imports(used: Iterable[str]) -> list[str]:
    lines: dict[str, list[str]] = {}
    for name, line in IMPORTS.items():
        if name in used:
            lines.setdefault(line, []).append(name)
    standard = [f"{line} {', '.join(names)}" if line.startswith("from") else line for line, names in lines.items()]
    return [*standard, "", "import numpy as np", *(["from scipy import special"] if "special" in used else [])]
