"""The whole short module: constants, the two steps, and a `fit` that stops where the full module's does."""

import re
from collections.abc import Iterator

from sympy import Add

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import arrays, holds
from emdsl.algebra.plates import groups_by
from emdsl.algebra.symbols import ROW
from emdsl.codegen.numpy.module import constant
from emdsl.codegen.numpy.text import Code, call, dict_of, listed, statement, string
from emdsl.derive.derivation import Derivation
from emdsl.derive.updates import System
from emdsl.errors import Error, printable
from emdsl.language.laws import Point
from emdsl.teach.lessons.lesson import core_sections
from emdsl.teach.lessons.writer import Writer
from emdsl.teach.short.scope import IMPORTS, OF_GROUPS, Function, NotShort, Scope
from emdsl.teach.short.steps import Steps

MAX_LINES = 120
TITLE = '"""EM as the lesson derives it. The numbers in brackets are its equations. Arrays have the rows first."""'
SOLVE = '''def solve(equations, start, domains):
    """The arrays, near `start` and within their domains, at which the equations are zero."""
    sizes = [array.size for array in start]

    def split(vector):
        return [part.reshape(array.shape) for part, array in zip(np.split(vector, np.cumsum(sizes)), start)]

    def errors(vector):
        return np.concatenate(equations(*split(vector)), axis=None)

    first, bounds = np.concatenate(start, axis=None), np.repeat(domains, sizes, axis=0).T
    return split(least_squares(errors, first, bounds=bounds, x_scale="jac", ftol=1e-14, xtol=1e-14, gtol=None).x)'''


def short_source(derivation: Derivation) -> str:
    try:
        source = _Module(derivation).source()
        if (count := source.count("\n")) > MAX_LINES:
            raise NotShort(f"its formulas take {count} lines, and the limit is {MAX_LINES}")
    except NotShort as reason:
        name = printable(derivation.model.name)
        raise Error(f"{name} has no short form, because {reason}. Use the full module.") from None
    return source


class _Module:
    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.model, writer = derivation, derivation.model, Writer(derivation)
        core_sections(writer)  # which gives out the letters and numbers the equations
        self.scope = scope = Scope(writer)
        self.steps = Steps(scope)
        self.columns = [scope.name(variable.entry) for variable in self.model.read]
        self.params = {scope.name(param.entry): f"params[{string(param.name)}]" for param in self.model.params}
        self.is_numeric = any(isinstance(update, System) for update in derivation.updates)

    def source(self) -> str:
        scope, model = self.scope, self.model
        self._check()
        m_step = self._m_step()
        by_name = {name: array for array, name in scope.names.items() if getattr(array, "role", "") == "posterior"}
        posteriors = [name for name in m_step.reads if name in by_name]
        scope.function = e_step = Function()
        self.steps.e_step({by_name[name] for name in posteriors})
        scope.line(f"return {listed([*posteriors, 'loglik'])}")
        functions = {"e_step": e_step, "m_step": m_step}
        arguments = {name: self._arguments(function, posteriors) for name, function in functions.items()}
        parts = [[f"def {name}({listed(arguments[name])}):", *function.lines] for name, function in functions.items()]
        values = {name: [self.params.get(argument, argument) for argument in arguments[name]] for name in functions}
        if self.is_numeric:
            parts.append([SOLVE])
        parts.append(self._fit({name: call(name, *values[name]) for name in functions}, posteriors))
        code = "\n\n\n".join("\n".join(lines) for lines in parts)
        used = set(re.findall(r"\w+", code))
        imports = ["import numpy as np"]
        imports += [f"from {m} import {listed(sorted(names & used))}" for m, names in IMPORTS.items() if names & used]
        consts = {scope.name(array[()]): value for array, value in model.consts.items()}
        constants = [f"{name} = {constant(value)}" for name, value in consts.items() if name in used]
        return "\n\n".join("\n".join(lines) for lines in ([TITLE], imports, constants) if lines) + f"\n\n\n{code}\n"

    def _check(self) -> None:
        if self.derivation.nodes:
            raise NotShort("placing the nodes of its numerical integral takes more than a few lines")
        if self.model.group_columns[1:]:
            raise NotShort("keeping track of several grouping columns takes more than a few lines")
        if self.model.evolving:
            raise NotShort("its filter and smoother take more than a few lines")
        if self.model.is_joint:
            raise NotShort("finding the mode for Laplace's approximation takes more than a few lines")
        if self.model.looked_back_at:
            raise NotShort("the first rows of a series, which lack earlier ones, take care")
        if any(variable.ends for variable in self.model.censored):
            raise NotShort("the open ends and the narrow widths of intervals take care")
        for term in self.derivation.joint.terms:
            owner, logs = term.owner, term.body.atoms(Log)
            points = [branch for branch in owner.branches if isinstance(branch, Point) and not branch.is_never]
            has_atom = owner.law and not owner.law.support.whole and points
            if has_atom and owner.kind == "observed" and any(holds(log, owner.array) for log in logs):
                raise NotShort(f"the log of a density of {owner.name} is infinite at its point mass, which takes care")

    def _m_step(self) -> Function:
        scope = self.scope
        self.steps.m_step()
        results = {param.name: scope.read(param.entry) for param in self.model.params}
        scope.function.lines += statement("return ", Code(dict_of(results)), 1)
        return scope.function

    def _arguments(self, function: Function, posteriors: list[str]) -> list[str]:
        """Returns a function's arguments, and opens it with lines that work out sizes and masks from them."""
        self.scope.function = opening = Function(reads=function.reads)
        self._define_derived(function)
        function.lines[:0] = opening.lines
        groups = [self.scope.name("group")] if self.model.group else []
        return [name for name in (*self.columns, *groups, *posteriors, *self.params) if name in function.reads]

    def _define_derived(self, reader: Function) -> None:
        for name, code in self._derived():
            if name in reader.reads:
                self.scope.assign(name, code())

    def _derived(self) -> Iterator[tuple]:
        """Yields the name of each size or mask that follows from the arguments, and a function for its code."""
        scope, model = self.scope, self.model
        rows = model.observed[0].entry
        yield scope.name(ROW.size), lambda: call("len", scope.read(rows))
        for size in model.free_sizes:
            yield scope.name(size[()]), lambda size=size: self._size(size[()])
        for cell in (variable.entry for variable in model.observed):
            yield scope.name(scope.seen(cell)), lambda cell=cell: Code(f"~np.isnan({scope.read(cell)})")
        if model.group:
            yield scope.name(groups_by(model.group).size), lambda: Code(f"{scope.read('group')}.max() + 1")
            for name, template in OF_GROUPS.items():
                yield scope.name(name), lambda template=template: Code(template.format(group=scope.read("group")))
        else:
            yield scope.name("first"), lambda: Code(f"np.arange(len({scope.read(rows)})) == 0")

    def _size(self, size: object) -> Code:
        model, read = self.model, self.scope.read
        same = {size}.union(*({a, b} for a, b, _ in model.equal_sizes if size in (a, b)))
        for variable in model.read:
            if variable.axis and variable.axis.size in same:
                return read(variable.entry).then(".shape[1]")
        for param in model.params:
            for at, length in enumerate(param.shape):
                if length in same:
                    return read(param.entry).then(f".shape[{at}]")
        labels = [variable for variable in model.read if variable.levels in same]
        return Code(str(model.known_size(size) or f"int(np.nanmax({read(labels[0].entry)}))"))

    def _fit(self, calls: dict[str, Code], posteriors: list[str]) -> list[str]:
        scope, model = self.scope, self.model
        scope.function = Function()
        scope.line('"""Plain EM from `params`; returns the estimates and their log-likelihood."""')
        order = ""
        if model.group:
            group, rank = scope.name("group"), scope.name("order")
            scope.assign(group, Code(f"np.unique(data[{string(model.group)}], return_inverse=True)[1]"))
            scope.line(f'{rank} = np.argsort({group}, kind="stable")  # brings the rows of each group together')
            scope.assign(group, Code(f"{group}[{rank}]"))
            order = f"[{rank}]"
        for name, variable in zip(self.columns, model.read):
            scope.assign(name, Code(f"np.asarray(data[{string(variable.name)}], float){order}"))
        if labels := [scope.name(variable.entry) for variable in model.read if variable.levels is not None]:
            scope.line(f"if {' or '.join(f'np.nanmin({name}) < 1' for name in labels)}:")
            scope.line('    raise ValueError("labels are numbered from 1")')
        scope.line("params = {name: np.array(value, float) for name, value in params.items()}")
        scope.line("gain, previous = np.inf, -np.inf")
        scope.line("for iteration in range(max_iter + 1):")
        scope.function.depth += 1
        scope.assign(listed([*posteriors, "loglik"]), calls["e_step"])
        objective = self._objective()
        scope.line(f"before, gain, previous = gain, {objective} - previous, {objective}")
        scope.line("if not gain > -1e-6 * (1 + abs(loglik)):")
        causes = "a class has collapsed, or a cell is missing or impossible"
        causes = f"an equation was not solved, {causes}" if self.is_numeric else causes
        scope.line(f'    raise FloatingPointError("EM broke down: {causes}")')
        scope.line(
            "if iteration == max_iter or tol and iteration > 1 and (gain <= 0 or gain < tol * (1 - gain / before)):"
        )
        scope.line("    return params, float(loglik)")
        scope.assign("params", calls["m_step"])
        return ["def fit(data, params, max_iter=10_000, tol=1e-8):", *scope.function.lines]

    def _objective(self) -> str:
        scope, terms = self.scope, Add.make_args(self.derivation.log_prior)
        if self.derivation.log_prior == 0:
            return "loglik"
        outer, scope.function = scope.function, Function(depth=2)
        code = self.steps.code(Add(*(term for term in terms if arrays(term, "param"))))
        inner, scope.function = scope.function, outer
        names = [name for name in self.params if name in inner.reads]
        scope.assign(listed(names), Code(listed(self.params[name] for name in names)))
        self._define_derived(inner)
        scope.function.lines += inner.lines
        scope.assign("objective", Code(f"loglik + ({code})"), self.steps.numbers["prior"])
        return "objective"
