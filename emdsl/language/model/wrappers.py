"""`Truncated`, `Censored` and `IntervalCensored`, nested in any way, brought to one form.

Truncation goes inwards, to each density of a `Cases`. Censoring goes outwards, and ends up with the variable.
"""

import math
from dataclasses import dataclass, replace

import sympy
from sympy import Expr, S

from emdsl.algebra.identities import bounds
from emdsl.algebra.indices import arrays, refs, walk
from emdsl.algebra.nodes import Exceeds, Masked, Node, Require
from emdsl.algebra.symbols import Array, Look
from emdsl.errors import ModelError, Span
from emdsl.language.laws import (
    Cases,
    Categorical,
    Density,
    Formal,
    Law,
    Point,
    Support,
    Tensor,
    Truncated,
    larger,
    smaller,
)
from emdsl.language.model.censoring import Censoring
from emdsl.language.model.scope import Scope
from emdsl.language.model.variables import Variable
from emdsl.language.syntax import tree

Given = tuple[Expr, Span]
KEYWORDS = {"Truncated": ("lower", "upper"), "Censored": ("event", "lower", "upper"), "IntervalCensored": ()}
USAGE = {
    "Truncated": "Write Truncated(LAW, lower=..., upper=...), with one bound or both.",
    "Censored": "Write Censored(LAW, event=...), or Censored(LAW, lower=..., upper=...) with one limit or both.",
    "IntervalCensored": "Write IntervalCensored(LAW) from LOW, HIGH.",
}


@dataclass(frozen=True)
class Censored(Law):
    """A law with its censoring, which are parted again when the variable is declared."""

    inner: Law
    censoring: Censoring

    @property
    def support(self) -> Support:
        return self.inner.support


def wrapped(name: str, inner: Law, given: dict[str, Given], span: Span, scope: Scope) -> Law:
    inner, censoring = _pulled_out(inner)
    for branch in inner.branches:
        _check_scalar(name, branch)
    for keyword, (value, place) in given.items():
        _check_known(name, keyword, value, place, scope)
    values = {keyword: value for keyword, (value, _) in given.items()}
    lower, upper = values.get("lower", -sympy.oo), values.get("upper", sympy.oo)
    lower, upper = (S(ends[0]) if (ends := bounds(bound)) in _INFINITE else bound for bound in (lower, upper))
    if bounds(lower)[0] >= bounds(upper)[1] and not (name == "Truncated" and inner.support.whole and lower == upper):
        raise ModelError(span, "lower must be below upper")

    if name == "Truncated":
        if censoring and any(_is_given(a) and _is_given(b) for a, b in zip((lower, upper), censoring.limits)):
            cause = "this is both censored and truncated on one side, so the order matters"
            raise ModelError(span, cause, "Write Censored(Truncated(...), ...).")
        inner = _truncated(inner, lower, upper, span)
    else:
        outer = Censoring(span=span, event=values.get("event", S.One), lower=lower, upper=upper, is_interval=not given)
        censoring = _together(outer, censoring) if censoring else outer
    return Censored(name, (), span, inner, censoring) if censoring else inner


_INFINITE = ((math.inf, math.inf), (-math.inf, -math.inf))


def _is_given(bound: Expr) -> bool:
    return not bound.is_infinite


def _check_scalar(name: str, law: Law) -> None:
    density = law.untruncated
    if isinstance(density, Density):
        if density.distribution.is_angle:
            raise ModelError(law.span, f"{name} needs values on a line, and an angle has no side")
        formulas = density.distribution.formulas
        parts = (node for log in (formulas.log_density, *formulas.tails) for node in walk(log))
        if any(isinstance(node, Node) and not isinstance(node, Exceeds | Masked | Require) for node in parts):
            raise ModelError(law.span, f"{name} cannot integrate {law.name}, whose formula has a matrix in it")
    elif isinstance(law, Categorical):
        raise ModelError(law.span, f"{name} needs a distribution of numbers, and {law.name} draws labels")
    elif not isinstance(law, Point):
        fix = "For independent columns write x[d in D], and index by d." if law.event else ""
        raise ModelError(law.span, f"{name} needs a distribution of one number, which {law.name} is not", fix)


def _check_known(name: str, keyword: str, value: Expr, span: Span, scope: Scope) -> None:
    for ref in refs(value):
        variable = scope.variables.get(ref.array)
        is_class = name == "Truncated" and variable and variable.states
        if ref.array.role == "param" or ref.array.role == "latent" and not is_class:
            cause = f"{keyword} of {name} must be known for each row, so it cannot depend on {ref.array.name}"
            raise ModelError(span, cause, "Use constants or data.")
    if keyword == "event" and not arrays(value, "data"):
        raise ModelError(span, "event must be data: 1 where the value was seen, and 0 where it was censored")


def _truncated(law: Law, lower: Expr, upper: Expr, span: Span) -> Law:
    if isinstance(law, Cases):
        options = tuple(_truncated(option, lower, upper, option.span) for option in law.options)
        return replace(law, span=span, options=options)
    if isinstance(law, Point):
        if not _lies_between(law, lower, upper):
            raise ModelError(law.span, "this point may lie outside the truncation", "Truncate the other cases alone.")
        return law
    if isinstance(law, Truncated):
        lower, upper, law = larger(lower, law.lower), smaller(upper, law.upper), law.inner
    assert isinstance(law, Density)
    ends = ((Formal(name, True), Tensor(end)) for name, end in (("lower", lower), ("upper", upper)) if _is_given(end))
    truncated = Truncated("Truncated", (*law.arguments, *ends), span, law, lower, upper)
    low, high = truncated.support.range
    if low > high or low == high and not truncated.support.whole:
        raise ModelError(span, f"{law.span.text} has no values between these bounds")
    return truncated


def _together(outer: Censoring, inner: Censoring) -> Censoring:
    if outer.is_interval or inner.is_interval or S.One not in (outer.event, inner.event):
        raise ModelError(outer.span, "this is censored twice", "Put all that is known of a row into its two ends.")
    lower, upper = larger(outer.lower, inner.lower), smaller(outer.upper, inner.upper)
    return replace(outer, event=outer.event * inner.event, lower=lower, upper=upper)


def _pulled_out(law: Law) -> tuple[Law, Censoring | None]:
    if isinstance(law, Censored):
        return law.inner, law.censoring
    if not isinstance(law, Cases):
        return law, None
    options, schemes = zip(*map(_pulled_out, law.options))
    if (censoring := next(filter(None, schemes), None)) is None:
        return law, None
    for option, scheme in zip(options, schemes):
        is_left_alone = scheme is None and isinstance(option, Point) and _lies_between(option, *censoring.limits)
        if scheme != censoring and not is_left_alone:
            cause = "these cases are not censored alike, but how a value is recorded cannot depend on its class"
            raise ModelError(law.span, cause, "Write Censored(Cases(...), ...).")
    return replace(law, options=options), censoring


def _lies_between(point: Point, lower: Expr, upper: Expr) -> bool:
    low, high = bounds(point["v"].body)
    return bounds(lower)[1] <= low and high <= bounds(upper)[0]


def uncensored(law: Law, statement: tree.Variable) -> tuple[Law, Censoring | None]:
    """Returns the law of a variable's true value, and how that is recorded."""
    (law, censoring), name = _pulled_out(law), statement.name.text
    if not censoring:
        return law, None
    if statement.kind == "latent":
        raise ModelError(censoring.span, "a latent is never recorded, so it cannot be censored", "Truncated bounds it.")
    if not censoring.is_interval:
        return law, censoring
    if statement.axes:
        cause = "IntervalCensored reads two columns for one number"
        raise ModelError(censoring.span, cause, "Declare a variable for each pair of columns.")
    if statement.columns and sum(1 + bool(last) for _, last in statement.columns) != 2:
        raise ModelError(statement.columns[0][0].span, f"{name} needs two columns, its ends", USAGE["IntervalCensored"])
    # With no mass on the edge of the support, an open end can be that edge.
    has_no_atoms = not any(branch.support.whole for branch in law.branches)
    low, high = law.support.range if has_no_atoms else (-math.inf, math.inf)
    ends = (Array(f"{name}_{end}", "data", low, high, Look(letter)) for end, letter in (("low", "l"), ("high", "u")))
    return law, replace(censoring, ends=tuple(ends))


def check_parents(variable: Variable, scope: Scope) -> None:
    for ref in variable.inputs:
        if (parent := scope.variables.get(ref.array)) and parent.ends:
            raise ModelError(variable.span, f"{parent.name} is only known to lie in an interval, so no line can use it")
    for name in (end.name for end in variable.ends if end.name in scope.upcoming):
        cause = f"{name} is also the name of an end of {variable.name}"
        raise ModelError(scope.upcoming[name], cause, "Choose another name.")
