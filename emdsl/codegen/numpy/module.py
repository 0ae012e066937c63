"""The whole module: constants, the program's functions, a small `fit`, and the kernels that they call."""

import functools
import linecache
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from emdsl.algebra.symbols import Array
from emdsl.codegen.numpy import integrals, library, measures
from emdsl.codegen.numpy.names import Identifiers
from emdsl.codegen.numpy.statements import Body
from emdsl.codegen.numpy.text import (
    WIDTH,
    Code,
    call,
    comment,
    dict_of,
    list_of_strings,
    listed,
    number,
    statement,
    string,
)
from emdsl.codegen.runtime.laplace import AtMode
from emdsl.codegen.runtime.quadrature import RULE_LEVEL, RULE_MODES, Integrating
from emdsl.codegen.tensor.program import Function, Objective, Program
from emdsl.derive.derivation import Derivation, slots
from emdsl.errors import printable
from emdsl.language.model.ir import Model

MODULE_NAMES = (
    "np special params stats sizes rows along curved posterior sweep block summarise keep "
    "e_step m_step log_prior score slopes score_rows latents memberships integrands priors ascent expansion "
    "remainders likelihood likelihood_rows fit INTEGRALS MODES"
)
BETWEEN = "    {} lies between {} and {},\n    and may be given as any value there. An open end is that of its support."
RULE = "    A higher `level` has more nodes, and they are laid around up to so many `modes` of each posterior."
PURPOSES = {
    "e_step": "Returns the E-step for one block of rows. Its statistics add up over blocks.",
    "m_step": "The parameters that maximise Q. `sweep` sums a function over the rows, where statistics do not suffice.",
    "log_prior": "The log-density of the priors.",
    "score": "The gradient of Q. At the parameters of the E-step it is that of the log-likelihood, plus priors.",
    "score_rows": "For one block, the gradient of Q in the parameters that do not separate from the data.",
    "latents": "For one block: each class's posterior, each other latent's posterior mean, and the log-likelihood.",
    "memberships": "For one block, sums of each class's posterior: alone, times another's, and as an entropy.",
    "integrands": "For one block, the log of the joint density at each node, times the node's weight.",
    "priors": "For one block, the log of the latents' own density at each node, times the node's weight.",
    "ascent": "The log joint at the latents' values among the sizes, and a step of Newton's method from there.",
    "expansion": "At the mode, the factorised precision, and how far each posterior mean lies beside the mode.",
    "remainders": "What the log joint has beyond its quadratic about the mode, at the offsets among the sizes.",
    "terms": "The terms of Q for Newton's method, with their derivatives along the directions given.",
    "terms_on_rows": "For one block, the terms of Q for Newton's method, with their derivatives along the directions.",
}
LIKELIHOOD = '''def likelihood(stats, sizes, sweep, params):
    """The log-likelihood with any priors, and its gradient in the parameters that climb it."""
    totals = sweep(likelihood_rows, params)
    return totals.pop("#loglik") + log_prior(params, sizes), score(params, stats, sizes, lambda *_: totals)


def likelihood_rows(rows, posterior, sizes, params):
    """For one block, those two from an E-step at these values."""
    kept = []
    loglik = e_step(params, sizes)(rows, keep=kept.append)["loglik"]
    return score_rows(rows, kept[0], sizes, params) | {"#loglik": loglik}'''


def source(program: Program, derivation: Derivation) -> str:
    """Returns the module that a fit runs, which imports its kernels."""
    constants, functions, integrated = _parts(program, derivation)
    code = "\n\n\n".join([constants, *functions, *integrated])
    return "\n".join([*library.imported_by(code), code, ""])


def standalone_source(program: Program, derivation: Derivation) -> str:
    """Returns the module for a reader, with the model's text, a small `fit`, and copies of the kernels."""
    constants, functions, integrated = _parts(program, derivation)
    code, lines = "\n\n\n".join([*functions, _fit(derivation)]), derivation.model.text.strip().splitlines()
    imports, kernels = library.needed_by("\n".join([code, *integrated]))
    head = [
        '"""EM for the model below, derived by emdsl. Call `fit`. Arrays hold the rows along their last axis."""',
        "\n".join(comment("\n".join(printable(line.expandtabs(4)) for line in lines))),
        "\n".join(imports),
        constants,
    ]
    parts = ["\n\n".join(filter(None, head)), code, "# What follows is the same for every model.", *kernels]
    parts += ["# What this model integrates.", *integrated] if integrated else []
    return "\n\n\n".join(parts) + "\n"


def _parts(program: Program, derivation: Derivation) -> tuple[str, list[str], list[str]]:
    """Returns the text of the constants, of the program's functions, and of what the model integrates."""
    printer = Printer(program, model := derivation.model)
    integrated = [*printer.laws(), *filter(None, ["\n".join(integrals.printed(derivation))])]
    users = printer.identifiers().users
    constants = "\n".join(f"{users[array.name]} = {constant(value)}" for array, value in model.consts.items())
    functions = ["\n".join(lines) for lines in printer.functions()]
    return constants, functions + [LIKELIHOOD] * bool(derivation.joint.in_equations), integrated


@functools.lru_cache(maxsize=64)
def load(source: str) -> ModuleType:
    """Runs printed source as a module. Users' text reaches it only as identifiers, literals and comments."""
    module, path = ModuleType("emitted"), f"<emdsl {hash(source):x}>"
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    exec(compile(source, path, "exec"), module.__dict__)
    return module


def runnable(source: str, module: Any = None) -> Any:
    """Returns the printed module, or `module` in its place, wrapped so as to place any nodes or find any modes."""
    printed = load(source)
    if modes := vars(printed).get("MODES"):
        return AtMode(module or printed, modes)
    if integrals := vars(printed).get("INTEGRALS"):
        return Integrating(module or printed, integrals)
    return module or printed


class Printer:
    """Chooses the names of the objectives and of the laws' measures, and prints the program's functions."""

    def __init__(self, program: Program, model: Model) -> None:
        self.program, self.users = program, model.names
        self.reserved = [*MODULE_NAMES.split(), *library.IMPORTS, *library.homes()]
        self.names: dict[Objective, str] = {}
        for objective in program.objectives:
            self.names[objective] = name = self.identifiers().fresh("q_" + "_".join(objective.unknowns[:3]))
            self.reserved += [name, f"{name}_rows", f"{name}_rest"]
        functions = [program.e_step, program.m_step, program.log_prior, program.score, program.priors]
        functions += [program.score_on_rows, *program.about_the_mode.values()]
        for objective in program.objectives:
            functions += filter(None, (objective.on_statistics, objective.on_rows))
        self.measures = measures.needed(functions)
        self.routines: dict[object, str] = {}
        for law in self.measures:
            self.routines[law] = self.identifiers().fresh(f"{law.name}_law")
            self.reserved.append(self.routines[law])
        self.routines |= {
            objective.unknowns: f"partial({name}, stats, sizes{', sweep' if objective.on_rows else ''})"
            for objective, name in self.names.items()
        }

    def identifiers(self) -> Identifiers:
        return Identifiers(self.reserved, self.users)

    def functions(self) -> Iterator[list[str]]:
        program = self.program
        yield self._e_step(program.e_step)
        yield self._plain("m_step", "params, stats, sizes, sweep", program.m_step)
        for objective, name in self.names.items():
            yield from self._objective(objective, name)
        yield self._plain("log_prior", "params, sizes", program.log_prior)
        yield from self._score()
        yield self._plain("latents", "rows, posterior, sizes", program.latents)
        if program.memberships.stages[0]:
            yield self._plain("memberships", "rows, posterior, sizes", program.memberships)
        if program.integrands.stages[0]:
            yield self._plain("integrands", "rows, posterior, sizes", program.integrands)
            yield self._plain("priors", "rows, params, sizes", program.priors)
        for name, function in program.about_the_mode.items():
            yield self._plain(name, "rows, params, sizes", function)

    def laws(self) -> Iterator[str]:
        for law, wanted in self.measures.items():
            yield "\n".join(measures.printed(self.routines[law], law, wanted, Identifiers(self.reserved)))

    def _plain(self, name: str, arguments: str, function: Function) -> list[str]:
        body, (results,) = Body(function, self.identifiers(), self.routines), function.stages
        returned = results[name] if function is self.program.log_prior else results
        return [*_head(name, arguments, name), *body.stage(0, 1), *body.returning(returned, 1)]

    def _score(self) -> Iterator[list[str]]:
        program, arguments = self.program, "params, stats, sizes, sweep"
        if not program.score_on_rows.stages[0]:
            yield self._plain("score", arguments, program.score)
            return
        body = Body(program.score, self.identifiers(), self.routines)
        slopes = [*body.stage(0, 1), *body.returning(program.score.stages[0], 1, "slopes = ")]
        yield [
            *_head("score", arguments, "score"),
            *slopes,
            "    return slopes | add(sweep(score_rows, params), slopes)",
        ]
        yield self._plain("score_rows", "rows, posterior, sizes, params", program.score_on_rows)

    def _e_step(self, function: Function) -> list[str]:
        body, (posteriors, stats) = Body(function, self.identifiers(), self.routines, hoist=True), function.stages
        is_swept = bool(self.program.score_on_rows.stages[0])
        lines = [*_head("e_step", "params, sizes", "e_step"), *body.once(1), ""]
        lines += [f"    def block(rows, summarise=True{', keep=None' * is_swept}):", *body.stage(0, 2)]
        if is_swept:
            lines += [*body.returning(posteriors, 2, "posterior = "), "        if keep:", "            keep(posterior)"]
        return [
            *lines,
            "        if not summarise:",
            *(["            return posterior"] if is_swept else body.returning(posteriors, 3)),
            *body.stage(1, 2),
            *body.returning(stats, 2),
            "",
            "    return block",
        ]

    def _objective(self, objective: Objective, name: str) -> Iterator[list[str]]:
        arguments = "params, along, curved"
        if objective.on_statistics:
            head = _head(f"{name}_rest" if objective.on_rows else name, f"stats, sizes, {arguments}=True", "terms")
            yield [*head, *self._derivatives(objective.on_statistics)]
        if objective.on_rows:
            head = _head(f"{name}_rows", f"rows, posterior, sizes, {arguments}", "terms_on_rows")
            yield [*head, *self._derivatives(objective.on_rows)]
            total = f"sweep({name}_rows, {arguments})"
            total = f"add({total}, {name}_rest(stats, sizes, {arguments}))" if objective.on_statistics else total
            yield [f"def {name}(stats, sizes, sweep, {arguments}=True):", *statement("return ", Code(total), 1)]

    def _derivatives(self, function: Function) -> list[str]:
        body, lines = Body(function, self.identifiers(), self.routines), []
        for stage, enough in enumerate(("along is None", "not curved")):
            lines += [*body.stage(stage, 1), f"    if {enough}:", *body.returning(function.stages[stage], 2)]
        return [*lines, *body.stage(2, 1), *body.returning(function.stages[2], 1)]


def _head(name: str, arguments: str, purpose: str) -> list[str]:
    return [f"def {name}({arguments}):", f'    """{PURPOSES[purpose]}"""']


def constant(value: np.ndarray) -> str:
    if not value.ndim:
        return number(float(value)).text
    style: Any = {"all": lambda entry: number(entry).text}
    text = np.array2string(value, WIDTH - 30, separator=", ", prefix="    ", formatter=style, threshold=value.size)
    return f"np.array({text}, float)" if "\n" not in text else f"np.array(\n    {text},\n    float,\n)"


def _fit(derivation: Derivation) -> str:
    model = derivation.model
    rule = ", level=3, modes=1" if derivation.nodes else ""
    lines = [
        f"def fit(data, params, max_iter=10_000, tol=1e-8{rule}):",
        '    """Plain EM from `params`; returns the estimates and their log-likelihood.',
        "",
        "    `data` maps the model's names to arrays with one row for each observation. Labels are numbered from 1.",
        *([RULE] if derivation.nodes else []),
        *(BETWEEN.format(v.name, *(end.name for end in v.ends)) for v in model.read if v.ends),
        '    """',
        "    params = {name: np.array(value, float) for name, value in params.items()}",
        *statement("rows = ", _rows(derivation), 1),
        *_grouping(model),
        *statement("sizes = ", Code(dict_of(_sizes(derivation))), 1),
    ]
    steps = "e_step, m_step"
    if derivation.supplied:
        wrapper, table = ("Integrating", "INTEGRALS") if derivation.nodes else ("AtMode", "MODES")
        lines.append(f"    steps = {wrapper}(SimpleNamespace(**globals()), {table})")
        steps = "steps.e_step, steps.m_step"
    return "\n".join([*lines, f"    return run_em(({steps}, log_prior), rows, params, sizes, max_iter, tol)"])


def _rows(derivation: Derivation) -> Code:
    model = derivation.model
    arguments = ["data", list_of_strings(cell.array.name for cell in model.cells)]
    if derivation.missing:
        arguments.append(list_of_strings(sorted(derivation.missing)))
    if labelled := [variable.name for variable in model.read if variable.levels is not None]:
        arguments.append(f"labels={list_of_strings(labelled)}")
    return call("as_rows", *arguments)


def _sizes(derivation: Derivation) -> dict[str, str]:
    sizes = {size.name: _size(derivation.model, size) for size in derivation.model.free_sizes}
    in_priors = {getattr(ref, "array", None) for ref in derivation.log_prior.free_symbols}
    for param in derivation.model.params:
        if slots(param).array in in_priors:
            sizes[slots(param).array.name] = f"1.0 * (params[{string(param.name)}] > 0)"
    return sizes | {RULE_LEVEL: "level", RULE_MODES: "modes"} if derivation.nodes else sizes


def _grouping(model: Model) -> Iterator[str]:
    if model.group_columns[not model.is_one_unit :]:
        labels = {
            grouping.name: f"[{listed(f'data[{string(name)}]' for name in grouping.columns)}]"
            for grouping in model.groupings
        }
        holders = {name: list_of_strings(outer) for name, outer in model.nesting}
        yield from statement("labels = ", Code(dict_of(labels)), 1)
        yield from statement("holders = ", Code(dict_of(holders)), 1)
        yield f"    rows = as_grouped(rows, labels, holders, sorted_by={list_of_strings(model.sorted_by)})"
        yield from ["    rows = as_one_unit(rows)"] * model.is_one_unit
    elif model.ties_rows:
        column = f"np.asarray(data[{string(model.group)}])" if model.group else "rows.weight"
        yield f"    rows = in_groups(rows, {column})"


def _size(model: Model, size: Array) -> str:
    if known := model.known_size(size[()]):
        return str(known)
    same = {size[()]}.union(*({a, b} for a, b, _ in model.equal_sizes if size[()] in (a, b)))
    ways = [
        f"params[{string(p.name)}].shape[{i}]"
        for p in model.params
        for i, length in enumerate(p.shape)
        if length in same
    ]
    ways += [f"len(rows[{string(v.name)}])" for v in model.read if v.axis and v.axis.size in same]
    ways += [f"int(np.nanmax(rows[{string(v.name)}]))" for v in model.read if v.levels in same]
    return ways[0]
