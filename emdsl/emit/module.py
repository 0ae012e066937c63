"""The whole module: constants, the derived functions, a small `fit`, and the kernels that they call."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emdsl.algebra.symbols import Array
from emdsl.derive.derivation import Derivation, slots
from emdsl.emit import library
from emdsl.emit.functions import Describe, Functions, number
from emdsl.emit.graph import WIDTH, Identifiers, comment, string
from emdsl.emit.tensors import Axes
from emdsl.errors import printable
from emdsl.model.ir import Model

OWN_NAMES = (
    "np special params stats sizes rows along curved posterior sweep block summarise "
    "e_step m_step log_prior score latents fit"
)


@dataclass(frozen=True)
class Module:
    source: str
    row_shapes: frozenset[Axes]  # of the arrays that a block holds for each row


def emit(derivation: Derivation, describe: Describe) -> Module:
    model = derivation.model
    users = model.names
    reserved = [*OWN_NAMES.split(), *library.IMPORTS, *library.definitions()]
    names = Identifiers(reserved, users)
    functions = Functions(derivation, lambda: Identifiers(reserved, users), describe)
    for system in functions.systems:
        functions.systems[system] = name = names.fresh("q_" + "_".join(array.name for array in system.arrays[:3]))
        reserved += [name, f"{name}_rows", f"{name}_rest"]

    later = [functions.m_step(), *(text for system in functions.systems for text in functions.terms(system))]
    later += [functions.log_prior(), functions.score(), functions.latents(), _fit(derivation)]
    code = "\n\n\n".join([functions.e_step(), *later])
    imports, kernels = library.needed_by(code)
    consts = [f"{names.users[array.name]} = {_constant(value)}" for array, value in model.consts.items()]
    head = [
        '"""EM for the model below, derived by emdsl. Call `fit`. Arrays hold the rows along their last axis."""',
        "\n".join(comment("\n".join(printable(line.expandtabs(4)) for line in model.source.text.strip().splitlines()))),
        "\n".join(imports),
        "\n".join(consts),
    ]
    parts = ["\n\n".join(filter(None, head)), code, "# What follows is the same for every model.", *kernels]
    return Module("\n\n\n".join(parts) + "\n", frozenset(functions.row_shapes))


def _constant(value: np.ndarray) -> str:
    if not value.ndim:
        return number(float(value))
    style: Any = {"all": number}
    text = np.array2string(value, WIDTH - 30, separator=", ", prefix="    ", formatter=style, threshold=value.size)
    return f"np.array({text}, float)" if "\n" not in text else f"np.array(\n    {text},\n    float,\n)"


def _fit(derivation: Derivation) -> str:
    model = derivation.model
    names = ", ".join(string(variable.name) for variable in model.read)
    missing = f", [{', '.join(map(string, sorted(derivation.missing)))}]" if derivation.missing else ""
    lines = [
        "def fit(data, params, max_iter=10_000, tol=1e-8):",
        '    """Plain EM from `params`; returns the estimates and their log-likelihood.',
        "",
        "    `data` maps the model's names to arrays with one row for each observation. Labels are numbered from 1.",
        '    """',
        "    params = {name: np.array(value, float) for name, value in params.items()}",
        f"    rows = as_rows(data, [{names}]{missing})",
    ]
    if model.group or model.chain:
        labels = f"np.asarray(data[{string(model.group)}])" if model.group else 'rows["#weight"]'
        lines.append(f"    rows = in_groups(rows, {labels})")
    sizes = {size.name: _size(model, size) for size in model.free_sizes}
    priors = derivation.log_prior.free_symbols
    for param in model.params:
        if any(getattr(ref, "array", None) == slots(param).array for ref in priors):
            sizes[slots(param).array.name] = f"1.0 * (params[{string(param.name)}] > 0)"
    entries = [f"{string(name)}: {code}" for name, code in sizes.items()]
    one_line = f"    sizes = {{{', '.join(entries)}}}"
    lines += (
        [one_line]
        if len(one_line) <= WIDTH
        else ["    sizes = {", *(f"        {entry}," for entry in entries), "    }"]
    )
    return "\n".join([*lines, "    return run_em((e_step, m_step, log_prior), rows, params, sizes, max_iter, tol)"])


def _size(model: Model, size: Array) -> str:
    if known := model.known_size(size[()]):
        return str(known)
    same = {size[()]}.union(*({a, b} for a, b, _ in model.equal_sizes if size[()] in (a, b)))
    ways = [
        f"params[{string(p.name)}].shape[{i}]" for p in model.params for i, own in enumerate(p.shape) if own in same
    ]
    ways += [f"len(rows[{string(v.name)}])" for v in model.read if v.axis and v.axis.size in same]
    ways += [f"int(np.nanmax(rows[{string(v.name)}]))" for v in model.read if v.levels in same]
    return ways[0]
