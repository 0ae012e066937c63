"""Expressions of the language as tensors. They are built from the tree, so no text ever reaches sympy."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from emdsl.algebra import nodes
from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.functions import Bracket, Log
from emdsl.algebra.identities import guarded_count, sign
from emdsl.algebra.indices import arrays, children, free, holds, refs, rename, replaced, total
from emdsl.algebra.polynomials import total_degree
from emdsl.algebra.symbols import ROW, Array, Index, remembered, size_symbol
from emdsl.errors import ModelError, Span, did_you_mean, plural
from emdsl.language.laws import Tensor, index_over
from emdsl.language.model import limits
from emdsl.language.model.functions import FUNCTIONS, Call, check_not_estimated
from emdsl.language.model.ir import Label
from emdsl.language.model.scope import Scope
from emdsl.language.model.shapes import align, shape_words
from emdsl.language.syntax import tree

Ranges = dict[Expr, tuple[int, Expr]]  # what an index is made of, each with its first value and its number of values
UNFORESEEN = Array("#unforeseen", "data")  # stands for a variable that is still to be declared
HIGH_DEGREE = 6
MAX_FACTORS = 32  # of a product that is written out
COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "==": nodes.Delta,
    "!=": nodes.Differs,
    ">": nodes.Exceeds,
    "<": lambda a, b: nodes.Exceeds(b, a),
    ">=": lambda a, b: 1 - nodes.Exceeds(b, a),
    "<=": lambda a, b: 1 - nodes.Exceeds(a, b),
}
OTHER_NAMES = {
    "gamma": "Write exp(lgamma(x)).",
    "factorial": "Write exp(lgamma(x + 1)).",
    "ln": "Write log.",
    "sum": "Write a sum as a dot product, a @ b, or as sum(a[d] for d in D).",
    "prod": "Write prod(a[d] for d in D).",
    "factor": "factor() stands only after from, and takes one column.",
    **dict.fromkeys(("spline", "ns", "bs"), "A spline is a term of its own: data x[P] from spline(age, 3)."),
    "pnorm": "Write Phi.",
    "lag": "Write previous(y), or previous(y, 2).",
    **dict.fromkeys(("inv_logit", "invlogit", "expit", "sigmoid", "plogis"), "Write logistic."),
}


def tensor(node: tree.Node, scope: Scope) -> Tensor:
    match node:
        case tree.Name():
            return scope.lookup(node)
        case tree.Number():
            value = _number(node)
        case tree.Items():
            value = _items(node, scope)
        case tree.Indexed():
            value = _indexed(node, scope)
        case tree.Call():
            value = _call(node, scope)
        case tree.Reduction():
            value = _reduction(node, scope)
        case tree.Operation() if all(operator in "+-" for operator, _ in node.rest):
            value = _sum(node, scope)
        case tree.Operation():
            value = tensor(node.first, scope)
            for operator, operand in node.rest:
                span = node.span.to(operand.span)
                value = _within_limits(_operate(operator, value, tensor(operand, scope), span, scope), span)
    return _within_limits(value, node.span)


def scalar(node: tree.Node, scope: Scope) -> Expr:
    value = tensor(node, scope)
    if value.axes:
        raise ModelError(node.span, f"{node.span.text} is {shape_words(value, scope)}, where one number is needed")
    return value.body


def constant(node: tree.Node, scope: Scope) -> float:
    value = scope.number(scalar(node, scope))
    if value is None or math.isnan(value):
        raise ModelError(node.span, f"{node.span.text} must be a constant")
    return value


def size(node: tree.Node, scope: Scope) -> Expr:
    match node:
        case (tree.Name() as name) | tree.Operation(first=tree.Name() as name, rest=(("-", tree.Number()),)):
            scope.free_size(name)  # also in cuts[C - 1]
    expr = scalar(node, scope)
    value = scope.number(expr)
    if any(ref.array.role not in ("const", "size") for ref in refs(expr)) or free(expr):
        raise ModelError(node.span, f"{node.span.text} cannot be a size", "A size is a number, a const or a new name.")
    if value is not None and not (1 <= value <= limits.MAX_SIZE and value % 1 == 0):
        cause = f"{node.span.text} is {value:.12g}, but a size must be a whole number from 1 to {limits.MAX_SIZE:,}"
        raise ModelError(node.span, cause)
    return expr


def _number(node: tree.Number) -> Tensor:
    value = float(node.text)
    if math.isinf(value):
        raise ModelError(node.span, "this number is too large")
    return Tensor(sympy.Rational(repr(value)))


@remembered
def _extent(expr: Expr) -> tuple[int, int, bool]:
    """Returns the number of nodes, the depth, and whether every number is a real one of ordinary size."""
    if expr.is_Rational:
        return 1, 1, max(abs(expr.p), expr.q).bit_length() < 4000 and abs(expr) < 1e308
    parts = [_extent(child) for child in children(expr)]
    sound = expr not in (sympy.nan, sympy.zoo, sympy.I) and all(part[2] for part in parts)
    if sound and expr.is_number and not expr.is_Atom:
        sound = bool(np.isfinite(evaluate(expr, {})))
    return 1 + sum(part[0] for part in parts), 1 + max((part[1] for part in parts), default=0), sound


def _within_limits(value: Tensor, span: Span) -> Tensor:
    count, depth, sound = _extent(value.body)
    if count > limits.MAX_EXPRESSION or depth > limits.MAX_DEPTH:
        limit = f"{limits.MAX_EXPRESSION:,} terms, nested {limits.MAX_DEPTH} deep"
        raise ModelError(span, f"written out, this expression is past the limit of {limit}")
    if not sound:
        raise ModelError(span, "this is undefined, or too large to be a number")
    return value


def _sum(node: tree.Operation, scope: Scope) -> Tensor:
    """Adds all terms at once, since sympy sorts them again whenever one is added."""
    values = [tensor(operand, scope) for operand in (node.first, *(operand for _, operand in node.rest))]
    (first, *rest), axes = align(values, node.span, scope)
    signed = (body if operator == "+" else -body for (operator, _), body in zip(node.rest, rest))
    return Tensor(sympy.Add(first, *signed), axes)


def _operate(operator: str, left: Tensor, right: Tensor, span: Span, scope: Scope) -> Tensor:
    if operator == "@":
        return _dot(left, right, span, scope)
    (a, b), axes = align([left, right], span, scope)
    if operator in COMPARISONS:
        test = COMPARISONS[operator](a, b)
        if scope.comparisons is None:
            check_not_estimated(sympy.Tuple(a, b), "a comparison", span, scope)
        else:
            scope.comparisons += test.atoms(nodes.Condition)
        return Tensor(test, axes)
    a, b = _kept_whole(a), _kept_whole(b)
    if operator == "/" and scope.number(b) == 0:
        raise ModelError(span, "this divides by zero")
    if operator != "^":
        return Tensor(a * b if operator == "*" else a / b, axes)
    power = scope.number(b)
    if power is None:
        return Tensor(a ** (guarded_count(b) if _has_class(a, scope) else b), axes)
    if not abs(power) <= limits.MAX_POWER:
        raise ModelError(span, f"the power {power:.6g} is past the limit of {limits.MAX_POWER}")
    # The value of an exponent decides the algebra, so a const does not stay a symbol here.
    exact = sympy.Rational(power).limit_denominator(10**6)
    return Tensor(a ** (exact if math.isclose(exact, power, rel_tol=1e-15) else sympy.Float(power)), axes)


def _has_class(expr: Expr, scope: Scope) -> bool:
    return any(scope.variables[array].states for array in arrays(expr) if array in scope.variables)


def _kept_whole(factor: Expr) -> Expr:
    """Brackets a polynomial of high degree. It leads to no formula, and products of such double at each `let`."""
    if not isinstance(factor, sympy.Add) or arrays(factor, "latent"):
        return factor
    roles = ("param",) if arrays(factor, "param") else ("data", "const")
    return Bracket(factor) if total_degree(factor, roles) > HIGH_DEGREE else factor


def _dot(left: Tensor, right: Tensor, span: Span, scope: Scope) -> Tensor:
    shapes = f"{shape_words(left, scope)}, and {shape_words(right, scope)}"
    if not left.axes or not right.axes:
        raise ModelError(span, f"@ needs vectors or matrices, but has {shapes}", "Multiply by a number with *.")
    scope.agree(left.shape[-1], right.shape[0], span, f"the sizes on the two sides of @ differ: {shapes}")
    j = index_over(min(left.shape[-1], right.shape[0], key=lambda size: size.is_number), left.body, right.body)
    before, after = (tuple(map(scope.placeholder, shape)) for shape in (left.shape[:-1], right.shape[1:]))
    return Tensor(total(left.at(*before, j) * right.at(j, *after), j), (*before, *after))


def _items(node: tree.Items, scope: Scope) -> Tensor:
    values = [tensor(item, scope) for item in node.items]
    if len({len(value.axes) for value in values}) > 1:
        raise ModelError(node.span, "the items of this list differ in shape")
    bodies, axes = align(values, node.span, scope)
    position = scope.placeholder(sympy.Integer(len(values)))
    return Tensor(nodes.Pick(position, *bodies), (position, *axes))


def _indexed(node: tree.Indexed, scope: Scope) -> Tensor:
    base, name = tensor(node.base, scope), node.base.span.text
    if len(node.indices) > len(base.axes):
        given = plural(len(node.indices), "index", "indices")
        raise ModelError(node.span, f"{name} is {shape_words(base, scope)}, but has {given} here")
    body = base.body
    for index, axis in zip(node.indices, base.axes):
        is_label = isinstance(index, tree.Name) and index.span.text.endswith('"')
        position = _label(index, body, axis, scope) if is_label else position_in(index, axis.size, name, scope)
        body = rename(body, {axis: position})
    return Tensor(body, base.axes[len(node.indices) :])


def _label(node: Any, body: Expr, axis: Index, scope: Scope) -> Expr:
    """Returns the position of a label along this axis of the first parameter that has it."""
    entry = next((ref for ref in refs(body) if ref.array.role == "param" and axis in ref.indices), None)
    if entry is None:
        raise ModelError(node.span, "only the entries of parameters have labels", "Give its number instead.")
    position = size_symbol(f"label {len(scope.labels) + 1}")
    scope.labels.append(Label(node.text, rename(entry, {axis: position}), entry.indices.index(axis), node.span))
    return position


def position_in(node: tree.Node, length: Expr, name: str, scope: Scope) -> Expr:
    """Returns an index into an axis of this length, checked for every value that it can take."""
    position, text = replaced(scalar(node, scope), scope.given), node.span.text
    if holds(position, UNFORESEEN):
        return sympy.S.One
    ranges = _ranges(position, node.span, scope)
    for symbol, (first, count) in ranges.items():
        if position == symbol and first < 1:
            fix = f"Write {text} + {1 - first}, or draw {text} from a Categorical, which counts from 1."
            raise ModelError(node.span, f"{text} can be {first}, but indices start at 1", fix)
        # An index may run over a part of an axis, as in y[k] beside y[k + 1].
        is_part = isinstance(symbol, Index) and (scope.number(count) or math.inf) < (scope.number(length) or 0)
        if position == symbol + 1 - first and not is_part:
            has = f"{name} has {scope.describe(length)} entries"
            scope.agree(count, length, node.span, f"{text} takes {scope.describe(count)} values, but {has}")
            return position

    values, most = _every_value(position, ranges, node.span, scope), scope.number(length)
    for value in values:
        if value % 1 or not 1 <= value <= (most or limits.MAX_SIZE):
            verb = "can be" if ranges else "is"
            cause = f"the index {verb} {value:g}, but {name} has {scope.describe(length)} entries"
            raise ModelError(node.span, cause, "Indices start at 1." if value == 0 else "")
    if most is None:
        scope.equal_sizes.append((sympy.Max(sympy.Integer(int(max(values))), length), length, node.span))
    return position if ranges else sympy.Integer(int(values[0]))


def _ranges(position: Expr, span: Span, scope: Scope) -> Ranges:
    ranges: Ranges = {}
    for ref in refs(position):
        variable = scope.variable(ref.array)
        if variable and variable.states:
            ranges[ref] = variable.states
        elif ref.array.role not in ("const", "size"):
            fix = f"Declare it as labels: data {ref.array.name} in LEVELS." if variable and not variable.law else ""
            if position.has(nodes.Condition):
                fix = "Multiply by the comparison instead, as in a + b * (x > 0)."
            raise ModelError(span, f"{ref.array.name} cannot be an index: it has no fixed set of values", fix)
    bare = replaced(position, dict.fromkeys(ranges, sympy.S.One))
    return ranges | {index: (1, index.size) for index in sorted(free(bare), key=str)}


def _every_value(position: Expr, ranges: Ranges, span: Span, scope: Scope) -> list[float]:
    counts = [count for _, size in ranges.values() if (count := scope.number(size)) is not None]
    if len(counts) < len(ranges) or arrays(position, "size"):
        cause = f"the index {span.text} cannot be checked, as the data sets its range"
        raise ModelError(span, cause, "Use a const size.")
    if math.prod(counts) > limits.MAX_STATES:
        raise ModelError(span, f"this index has more than {limits.MAX_STATES:,} cases, which is the limit")
    stand_ins = {symbol: Index(f"#state{i}", 1) for i, symbol in enumerate(ranges)}
    grids = np.ix_(*(first + np.arange(count) for (first, _), count in zip(ranges.values(), counts)))
    values = evaluate(replaced(position, stand_ins), scope.consts, dict(zip(stand_ins.values(), grids)))
    return np.ravel(values).tolist()


def _call(node: tree.Call, scope: Scope) -> Tensor:
    name = node.name.text
    if name == "previous":
        return _previous(node, scope)
    if name not in FUNCTIONS:
        if name in scope.names:
            fix = f"Index with square brackets, {name}[...], or multiply with *."
        else:
            fix = did_you_mean(name, [*FUNCTIONS, "previous"]) or f"The functions: {', '.join(FUNCTIONS)}."
        raise ModelError(node.name.span, f"{name} is not a function", OTHER_NAMES.get(name, fix))
    function = FUNCTIONS[name]
    if len(node.arguments) != function.arity or any(argument.name for argument in node.arguments):
        raise ModelError(node.span, f"{name} takes {plural(function.arity, 'unnamed argument')}")
    arguments, spans = zip(*((tensor(argument.value, scope), argument.value.span) for argument in node.arguments))
    return function.apply(Call(name=name, arguments=arguments, spans=spans, span=node.span, scope=scope))


class _VaryingLag(ModelError):
    """An index stands for the number of rows back. A sum over it can still be written out."""


def _previous(node: tree.Call, scope: Scope) -> Tensor:
    """Returns the argument in an earlier row. It may hold the variable that is being declared, or a later one."""
    if not 1 <= len(node.arguments) <= 2 or any(argument.name for argument in node.arguments):
        raise ModelError(node.span, "previous takes a variable, and may take a number of rows", "Write previous(y, 2).")
    what, *more = (argument.value for argument in node.arguments)
    if more and free(tensor(more[0], scope).body) - {ROW}:
        raise _VaryingLag(more[0].span, f"{more[0].span.text} must be a constant, or the index of a sum")
    back = constant(more[0], scope) if more else 1
    if back % 1 or not 1 <= back <= limits.MAX_LAG:
        raise ModelError(more[0].span, f"the number of rows back must be a whole number from 1 to {limits.MAX_LAG:,}")
    undeclared = set(re.findall(r"\w+", what.span.text)) - scope.names.keys()
    with scope.local({name: _foreseen(line, scope) for name, line in scope.to_come.items() if name in undeclared}):
        value = tensor(what, scope)
    if ROW not in free(value.body):
        raise ModelError(what.span, f"{what.span.text} does not change from row to row, so it has no previous value")
    return Tensor(rename(value.body, {ROW: ROW - int(back)}), value.axes)


def _foreseen(statement: tree.Variable, scope: Scope) -> Tensor:
    scope.has_looked_ahead = True
    known = next((variable for variable in scope.foreseen.values() if variable.name == statement.name.text), None)
    shape = tuple(size(axis.size, scope) for axis in statement.axes)
    return scope.whole(known.array, shape, known.held_by) if known else scope.whole(UNFORESEEN, shape, ROW)


def _written_out(node: tree.Reduction, count: int, scope: Scope) -> Tensor:
    values = []
    for at in range(1, count + 1):
        with scope.local({node.index.text: Tensor(sympy.Integer(at))}):
            values.append(tensor(node.body, scope))
    bodies, axes = align(values, node.span, scope)
    return Tensor((sympy.Add if node.name.text == "sum" else sympy.Mul)(*bodies), axes)


def _reduction(node: tree.Reduction, scope: Scope) -> Tensor:
    if node.name.text not in ("sum", "prod"):
        raise ModelError(node.name.span, f"only sum and prod run over an index, and {node.name.text} does not")
    count = size(node.size, scope)
    placeholder = scope.placeholder(count)
    known = scope.number(count)
    try:
        with scope.local({node.index.text: Tensor(placeholder)}):
            value = tensor(node.body, scope)
    except _VaryingLag:
        if known is None or known > MAX_FACTORS:
            cause = f"to run over earlier rows, this needs a const size, of at most {MAX_FACTORS}"
            raise ModelError(node.span, cause) from None
        return _written_out(node, int(known), scope)
    index = index_over(count, value.body)
    body = rename(value.body, {placeholder: index})
    if node.name.text == "sum":
        return Tensor(total(body, index), value.axes)
    if sign(body) > 0 and not _has_class(body, scope):
        return Tensor(sympy.exp(total(Log(body), index)), value.axes)
    if known is None or known > MAX_FACTORS:
        cause = f"a product of factors that may be zero or negative needs a const size, of at most {MAX_FACTORS}"
        raise ModelError(node.span, cause)
    return Tensor(sympy.Mul(*(rename(body, {index: at + 1}) for at in range(int(known)))), value.axes)
