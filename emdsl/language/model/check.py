"""Checks the statements one at a time, and builds the `Model`."""

import copyreg
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from sympy import Expr

from emdsl.algebra.evaluate import tabulate
from emdsl.algebra.indices import arrays, refs
from emdsl.algebra.symbols import Array, Index
from emdsl.errors import ModelError, Source, Span, UsageError, did_you_mean, listing, quote
from emdsl.language import laws
from emdsl.language.domains import DOMAINS, Domain, Interval
from emdsl.language.laws import Law, Tensor
from emdsl.language.model import calls, expressions, limits, origins, wrappers
from emdsl.language.model.distributions import Prelude, define
from emdsl.language.model.groupings import Grouping, Nesting, groupings_of
from emdsl.language.model.ir import Derived, Model, Parameter
from emdsl.language.model.scope import Scope
from emdsl.language.model.shapes import shape_words
from emdsl.language.model.soundness import check_soundness, with_singular_laws
from emdsl.language.model.ties import check_ties, stated_nesting
from emdsl.language.model.transforms import check_functions
from emdsl.language.model.variables import Variable, label_count
from emdsl.language.syntax import tree
from emdsl.language.syntax.parser import parse_expression, parse_model

MAX_READINGS = 5
TWO_AXES = "Write {}[i in {}, {}] ~ MvNormal(...), with diag(v) for independent entries; or a latent for each column."


def check_model(name: str, source: Source, settings: Mapping[str, str], nesting: Nesting = ()) -> Model:
    """Returns the checked model, which is the same object if it was asked for lately.

    `settings` holds the text of the consts that are overridden. `nesting` is what data have shown, if any have.
    """
    return _checked(name, source, tuple(settings.items()), nesting)


@lru_cache(maxsize=256)
def _checked(name: str, source: Source, overridden: tuple[tuple[str, str], ...], nesting: Nesting) -> Model:
    statements, settings = parse_model(source), dict(overridden)
    if len(statements) > limits.MAX_STATEMENTS:
        span = statements[limits.MAX_STATEMENTS].name.span
        raise ModelError(span, f"the model has more than {limits.MAX_STATEMENTS} statements, which is the limit")
    consts = [statement.name.text for statement in statements if isinstance(statement, tree.Const)]
    if (unknown := next((setting for setting in settings if setting not in consts), None)) is not None:
        has = f"Its consts: {listing(consts)}." if consts else "It has none."
        raise UsageError(f"the model has no const {quote(unknown)}. {did_you_mean(unknown, consts) or has}")

    # A line may need what only the whole model shows: how its groups nest, or a later variable inside `previous`.
    foreseen: tuple[Variable, ...] = ()
    for _ in range(MAX_READINGS):
        model, scope = _read(name, source, statements, settings, nesting, foreseen)
        is_sure = not scope.has_looked_ahead or [v.array for v in foreseen] == [v.array for v in model.variables]
        nesting, foreseen = nesting or stated_nesting(model), model.variables
        if is_sure and nesting == model.nesting:
            check_soundness(model := with_singular_laws(model))
            check_ties(model)
            return model
    span = next(variable.span for variable in model.variables if variable.lagged)
    raise ModelError(span, "the values that this variable can take depend on its earlier ones, and have no fixed range")


def nested(model: Model, nesting: Nesting) -> Model:
    return model if nesting == model.nesting else check_model(model.name, model.source, model.settings, nesting)


def scope_of(model: Model) -> Scope:
    """Returns the names that hold at the end of a model, in which more expressions can be read."""
    return _read(model.name, model.source, parse_model(model.source), model.settings, model.nesting, model.variables)[1]


def ungrouped(model: Model) -> Model:
    """Returns the model with each row as a group by itself. It must be no series."""
    lines = (replace(line, per=()) if isinstance(line, tree.Variable) else line for line in parse_model(model.source))
    return _read(model.name, model.source, tuple(lines), model.settings, (), ())[0]


def _read(
    name: str,
    source: Source,
    statements: tuple[tree.Statement, ...],
    settings: Mapping[str, str],
    nesting: Nesting,
    foreseen: tuple[Variable, ...],
) -> tuple[Model, Scope]:
    grouped = (line for line in statements if isinstance(line, tree.Variable) and line.per)
    columns = ([column.text for column in line.per] for line in grouped)
    checker = _Checker(Scope(statements, Prelude(), foreseen), groupings_of(columns, nesting))
    for statement in statements:
        if isinstance(statement, tree.Const) and (const := statement.name.text) in settings:
            value = parse_expression(Source(f"the value set for {const}", settings[const]))
            statement = replace(statement, value=value)
        checker.check(statement)
    scope = checker.scope
    model = Model(
        name,
        source,
        dict(settings),
        _as_set(source.text, statements, settings),
        scope.consts,
        scope.free_sizes,
        tuple(scope.equal_sizes),
        tuple(scope.params.values()),
        origins.without_origins(scope.variables.values()),
        tuple(checker.derived),
        tuple(scope.labels),
    )
    laws = [*(variable.law for variable in model.variables), *(param.prior for param in model.params)]
    used = {ref.array for law in laws if law for ref in law.inputs}
    for label in (label for label in model.labels if label.array in used):
        cause = "a label can stand in a derived quantity, but not in a distribution"
        raise ModelError(label.span, cause, "Give its number.")
    return model, scope


def _as_set(text: str, statements: Sequence[tree.Statement], settings: Mapping[str, str]) -> str:
    for statement in reversed(statements):
        if isinstance(statement, tree.Const) and statement.name.text in settings:
            value = re.sub(r"(?<=\d)\.0\b", "", " ".join(settings[statement.name.text].split()))
            text = text[: statement.value.span.start] + value + text[statement.value.span.end :]
    return text


# A model is pickled as its text.
copyreg.pickle(Model, lambda model: (check_model, (model.name, model.source, model.settings, model.nesting)))


def constant_value(text: str, origin: str) -> np.ndarray:
    """Returns the value of a constant expression that comes from an option."""
    scope = Scope((), {})
    value = expressions.tensor(parse_expression(Source(origin, text)), scope)
    return tabulate(value.body, value.axes, {})


class _Checker:
    def __init__(self, scope: Scope, groupings: Mapping[frozenset[str], Grouping]) -> None:
        self.scope, self.groupings = scope, groupings
        self.plates: dict[Expr, Index] = {}
        self.derived: list[Derived] = []

    def check(self, statement: tree.Statement) -> None:
        match statement:
            case tree.Const():
                self._const(statement)
            case tree.Param():
                self._param(statement)
            case tree.Variable():
                self._variable(statement)
            case tree.Let():
                self._let(statement)
            case tree.Distribution():
                define(statement, self.scope)

    def _const(self, statement: tree.Const) -> None:
        value, span = expressions.tensor(statement.value, self.scope), statement.value.span
        if not self.scope.is_constant(value.body):
            raise ModelError(span, "a const can contain only numbers and other consts", "Name an expression with let.")
        self._within_limit(value.shape, span)
        table = tabulate(value.body, value.axes, self.scope.consts)
        if np.isnan(table).any() or np.isinf(table).any() and "inf" not in span.text:
            raise ModelError(span, "this is undefined, or too large to be a number")
        array = Array(statement.name.text, "const", float(table.min()), float(table.max()))
        self.scope.consts[array] = table
        self.scope.declare(statement.name, self.scope.whole(array, value.shape))

    def _let(self, statement: tree.Let) -> None:
        axes = {}
        for axis in statement.axes:
            if axis.index is None:
                raise ModelError(axis.size.span, "this axis needs an index", f"Write k in {axis.size.span.text}.")
            axes[axis.index.text] = self.scope.placeholder(expressions.size(axis.size, self.scope))
        with self.scope.local({name: Tensor(index) for name, index in axes.items()}):
            value = expressions.tensor(statement.value, self.scope)
        value = Tensor(value.body, (*axes.values(), *value.axes))
        self.scope.declare(statement.name, value)
        if arrays(value.body, "param") and not arrays(value.body, "data", "latent"):
            self.derived.append(Derived(statement.name.text, value, statement.name.span))

    def _param(self, statement: tree.Param) -> None:
        name, scope = statement.name, self.scope
        shape = tuple(expressions.size(axis.size, scope) for axis in statement.axes)
        self._within_limit(shape, name.span)
        param = Parameter(Array(name.text, "param"), shape, self._domain(statement, shape), None, None, name.span)
        if statement.prior:
            indices = {axis.index.text: Tensor(i) for axis, i in zip(statement.axes, param.entry.indices) if axis.index}
            with scope.local(indices):
                prior = calls.law(statement.prior, scope, shape, param.entry.indices)
            param = replace(param, prior=prior, domain=_domain_under(prior, param.domain))
        if statement.init:
            init = expressions.tensor(statement.init, scope)
            cause = f"init is {shape_words(init, scope)}, which is not the shape of {name.text}"
            if arrays(init.body, "param", "data", "latent"):
                raise ModelError(statement.init.span, "init must be a constant")
            if len(init.axes) > len(shape):
                raise ModelError(statement.init.span, cause)
            for a, b in zip(reversed(init.shape), reversed(shape)):
                scope.agree(a, b, statement.init.span, cause, "Change it, or leave it out.")
            param = replace(param, init=init)
        param = replace(param, array=Array(name.text, "param", param.domain.low, param.domain.high))
        scope.params[param.array] = param
        scope.declare(name, scope.whole(param.array, shape))

    def _domain(self, statement: tree.Param, shape: tuple[Expr, ...]) -> Domain:
        node, name = statement.domain, statement.name.text
        if node.name.text == "interval" and len(node.arguments) == 2:
            low, high = (expressions.constant(argument.value, self.scope) for argument in node.arguments)
            if low >= high:
                raise ModelError(node.span, "this interval is empty")
            return Interval(low, high)
        named = {domain.name: domain for domain in DOMAINS}
        if node.name.text not in named or node.arguments:
            fix = did_you_mean(node.span.text, named) or f"The domains are {', '.join(named)} and interval(a, b)."
            raise ModelError(node.span, f"{node.span.text} is not a domain", fix)
        domain = named[node.name.text]
        cause, fix = domain.shape_fault[0], domain.shape_fault[1].format(name)
        if len(shape) < domain.axes:
            raise ModelError(node.span, cause, fix)
        if domain.axes == 2:
            self.scope.agree(shape[-1], shape[-2], node.span, cause, fix)
        return domain

    def _variable(self, statement: tree.Variable) -> None:
        name, scope = statement.name, self.scope
        _check_axes(statement)
        check_functions(statement)
        axis, letter = None, None
        for declared in statement.axes[:1]:
            size, letter = expressions.size(declared.size, scope), declared.index
            axis = self.plates.setdefault(size, Index(letter.text, size) if letter else laws.index_over(size))
            if sum(other.name == axis.name for other in self.plates.values()) > 1:
                axis = self.plates[size] = axis.fresh(self.plates.values())
        shape = (*([axis.size] if axis else []), *(expressions.size(last.size, scope) for last in statement.axes[1:]))
        event = shape[1:] if letter else shape
        second_axis = Index("c", shape[1]).fresh(self.plates.values()) if shape[1:] else None

        levels = expressions.size(statement.levels, scope) if statement.levels else None
        law, censoring, origin = None, None, None
        if statement.law:
            with scope.local({letter.text: Tensor(axis)} if letter else {}):
                law, origin = origins.law_and_origin(statement, event, axis, scope)
            law, censoring = wrappers.uncensored(law, statement)
            _check_event(statement, law, event)
            levels = label_count(law, scope.variables)
        if isinstance(law, laws.Point) and statement.kind == "latent":  # known once its parents are
            scope.declare(name, Tensor(law["v"].body, (axis,) if axis else ()))
            return

        low, high = law.support.range if law else (-math.inf, math.inf)
        variable = Variable(
            Array(name.text, "latent" if statement.kind == "latent" else "data", low, high),
            statement.kind,
            name.span,
            law,
            axis,
            bool(letter),
            levels,
            self._grouping(statement.per),
            tuple((first.text, last.text if last else None) for first, last in statement.columns),
            censoring,
            statement.is_once,
            second_axis,
            origin,
        )
        wrappers.check_parents(variable, scope)
        scope.variables[variable.array] = variable
        scope.declare(name, scope.whole(variable.array, shape, variable.held_by))

    def _grouping(self, per: tuple[tree.Name, ...]) -> Grouping | None:
        for at, column in enumerate(per):
            if column.text in (earlier.text for earlier in per[:at]):
                raise ModelError(column.span, f"{column.text} is named twice")
        return self.groupings.get(frozenset(column.text for column in per))

    def _within_limit(self, shape: tuple[Expr, ...], span: Span) -> None:
        entries = math.prod(self.scope.number(size) or 1 for size in shape)
        if entries > limits.MAX_ENTRIES or len(shape) > 8:
            sizes = ", ".join(map(self.scope.describe, shape))
            raise ModelError(span, f"[{sizes}] is past the limit of {limits.MAX_ENTRIES:,} entries and 8 axes")


def _check_axes(statement: tree.Variable) -> None:
    if len(statement.axes) < 2:
        return
    name, (first, second, *more) = statement.name.text, statement.axes
    if statement.kind != "latent":
        cause = "a variable has at most one axis: its columns"
        raise ModelError(second.size.span, cause, "Only a latent may have two.")
    if more or second.index or not first.index:
        cause = "a latent has at most two axes: it is independent along the first, and drawn together along the second"
        raise ModelError(second.size.span, cause, TWO_AXES.format(name, first.size.span.text, second.size.span.text))


def _check_event(statement: tree.Variable, law: Law, shape: tuple[Expr, ...]) -> None:
    name = statement.name.text
    if statement.axes[1:] and not all(isinstance(branch, laws.MvNormal) for branch in law.branches):
        fix = TWO_AXES.format(name, *(axis.size.span.text for axis in statement.axes))
        raise ModelError(law.span, f"a latent with two axes must be MvNormal, and {name} is {law.name}", fix)
    if isinstance(law, laws.Markov) and (statement.kind != "latent" or statement.axes):
        fix = f"Write latent {name} ~ Markov(...)."
        raise ModelError(law.span, "Markov is the distribution of one latent state", fix)
    if isinstance(law, laws.Markov | laws.Evolving) and statement.is_once:
        raise ModelError(law.span, f"a chain has a state in every row, so {name} cannot be drawn once", "Remove once.")
    if isinstance(law, laws.Evolving) and statement.kind != "latent":
        fix = f"For a series that is observed, write only its later distribution, with previous({name}) in it."
        raise ModelError(law.span, "Markov is the distribution of a latent state", fix)
    if len(law.event) > 1:
        raise ModelError(law.span, f"{law.name} can only be the prior of a covariance")
    if statement.kind == "latent" and any(isinstance(branch, laws.Multinomial | laws.Box) for branch in law.branches):
        raise ModelError(law.span, f"this {law.name} can only be the distribution of an observed variable")
    if shape and not law.event:
        size = statement.axes[0].size.span.text
        fix = f"For independent columns write {name}[d in {size}]."
        raise ModelError(law.span, f"{name} is a vector, but {law.name} draws one number", fix)


def _domain_under(prior: Law, domain: Domain) -> Domain:
    """Returns the domain, cut down to where the prior has any weight."""
    densities = laws.Density | laws.Truncated | laws.MvNormal | laws.Dirichlet | laws.InverseWishart
    if not isinstance(prior, densities) or prior.support.whole:
        why = "are not recorded" if isinstance(prior, wrappers.Censored) else "are continuous"
        raise ModelError(prior.span, f"{prior.name} cannot be a prior, as parameters {why}")
    kind = f"{'an' if domain.name[0] in 'aeiou' else 'a'} {domain.name} parameter"
    special_prior = prior.name if isinstance(prior, laws.Dirichlet | laws.InverseWishart) else ""
    if special_prior != domain.prior:
        raise ModelError(prior.span, f"{prior.name} is no prior for {kind}", domain.prior and f"Use {domain.prior}.")
    if any(ref.array.role in ("data", "latent") for ref in (*prior.inputs, *refs(prior.support.high))):
        raise ModelError(prior.span, "a prior cannot depend on the rows")
    low, high = max(domain.low, prior.support.range[0]), min(domain.high, prior.support.range[1])
    if low >= high:
        raise ModelError(prior.span, f"this prior has no weight on {kind}")
    if domain.axes and (low, high) != (domain.low, domain.high):
        raise ModelError(prior.span, f"the prior of {kind} must have weight on all its values", "Normal has.")
    return replace(domain, low=low, high=high)
