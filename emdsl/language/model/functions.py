"""The functions of the language. Each is a row of `FUNCTIONS`, which says what it makes of its arguments."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import sympy
from sympy import Add, Expr, Mul

from emdsl.algebra.bessel import LogBessel
from emdsl.algebra.functions import Larger, Log, LogGamma, Logistic, Magnitude, Smaller
from emdsl.algebra.indices import all_indices, arrays, free, refs, rename
from emdsl.algebra.nodes import Delta, Determinant, Expm, LogDet, LogSumExp, MatrixFunction, Pick, Stationary
from emdsl.algebra.normal import LogPhi
from emdsl.algebra.symbols import Index, Ref
from emdsl.algebra.tails import Incomplete, LogBetaTail, LogGammaTail
from emdsl.errors import ModelError, Span
from emdsl.language.laws import Tensor, index_over
from emdsl.language.model.scope import Scope
from emdsl.language.model.shapes import align, shape_words

MAX_EXPANDED = 4  # rows of a matrix whose function is written out, so that its parameters may have formulas


@dataclass(frozen=True, kw_only=True)
class Call:
    name: str
    arguments: Sequence[Tensor]
    spans: Sequence[Span]  # of the arguments
    span: Span
    scope: Scope

    def shaped(self, what: str, *axes: int) -> Tensor:
        """Returns the first argument, which must have one of these numbers of axes."""
        value = self.arguments[0]
        if len(value.axes) not in axes:
            raise ModelError(self.span, f"{self.name} needs {what}, but has {shape_words(value, self.scope)}")
        return value

    def square(self) -> Tensor:
        matrix = self.shaped("a square matrix", 2)
        cause = f"{self.name} needs a square matrix, but has {shape_words(matrix, self.scope)}"
        self.scope.agree(matrix.shape[0], matrix.shape[1], self.span, cause)
        return matrix


@dataclass(frozen=True)
class Function:
    apply: Callable[[Call], Tensor]
    arity: int = 1


def _entrywise(formula: Callable[..., Expr], arity: int = 1) -> Function:
    def apply(call: Call) -> Tensor:
        if arity == 1:
            return Tensor(formula(call.arguments[0].body), call.arguments[0].axes)
        bodies, axes = align(call.arguments, call.span, call.scope)
        return Tensor(formula(*bodies), axes)

    return Function(apply, arity)


def check_not_estimated(value: Expr, what: str, span: Span, scope: Scope) -> None:
    """A jump or a corner in a parameter, or in a continuous latent, leaves no derivative to go by."""
    for ref in refs(value):
        variable = scope.variable(ref.array)
        name = ref.array.name
        if name.startswith("#") and ref.array.role == "param":
            cause = f"{what} cannot take a density's own arguments"
            raise ModelError(span, cause, "Join distributions with Cases instead.")
        if ref.array.role == "param" or variable and variable.kind == "latent" and not variable.states:
            cause = f"{what} takes data, consts and discrete variables, and {name} is none of those"
            raise ModelError(span, cause, "A corner can be written with abs, and a smooth step with logistic.")


def _extreme(which: Callable[[Expr, Expr], Expr]) -> Function:
    def apply(call: Call) -> Tensor:
        value = _entrywise(which, 2).apply(call)
        check_not_estimated(value.body, call.name, call.span, call.scope)
        return value

    return Function(apply, 2)


def _log(call: Call) -> Tensor:
    (value,) = call.arguments
    if (call.scope.number(value.body) or 0) < 0:
        raise ModelError(call.span, "this is the log of a negative number")
    return Tensor(Log(value.body), value.axes)


def _besseli(call: Call) -> Tensor:
    (order, x), span = call.arguments, call.spans[0]
    if order.axes:
        raise ModelError(span, f"{span.text} is {shape_words(order, call.scope)}, where one number is needed")
    if arrays(order.body, "param", "latent"):
        raise ModelError(span, f"the order of {call.name} cannot be estimated")
    return Tensor(sympy.exp(LogBessel(order.body, x.body)), x.axes)


def _incomplete(function: type[Incomplete], arity: int) -> Function:
    def apply(call: Call) -> Tensor:
        if not call.scope.is_in_cdf:
            raise ModelError(call.span, f"{call.name} can stand only in the cdf of a distribution")
        return _entrywise(function.below, arity).apply(call)

    return Function(apply, arity)


def _softmax(call: Call) -> Tensor:
    value = call.shaped("a vector", *range(1, 1 + len(call.arguments[0].axes)))
    j = index_over(value.shape[-1], value.body)
    return Tensor(sympy.exp(value.body - LogSumExp(rename(value.body, {value.axes[-1]: j}), j)), value.axes)


def _diag(call: Call) -> Tensor:
    value = call.shaped("a vector", 1)
    row, column = value.axes[0], call.scope.placeholder(value.shape[0])
    return Tensor(Delta(row, column) * value.body, (row, column))


def _transpose(call: Call) -> Tensor:
    matrix = call.shaped("a matrix", 2)
    return Tensor(matrix.body, matrix.axes[::-1])


def _whole(function: type[MatrixFunction], call: Call) -> Tensor:
    matrix = call.square()
    i = Index("i", matrix.shape[0]).fresh(all_indices(matrix.body))
    j = index_over(i.size, i, matrix.body)
    axes = tuple(call.scope.placeholder(i.size) for _ in range(function.outside))
    return Tensor(function(matrix.at(i, j), i, j, *axes), axes)


def _few_rows(call: Call) -> range:
    """Returns the rows of a matrix whose function is to be written out, and none for a larger one."""
    size = call.scope.number(call.square().shape[0]) or 0
    return range(1, int(size) + 1 if size <= MAX_EXPANDED else 0)


def _is_whole_matrix(matrix: Tensor) -> bool:
    """Tells whether the tensor is one of a parameter's matrices, and no slice across them."""
    *which, row, column = matrix.body.indices
    return {row, column} == set(matrix.axes) and all(free(position).isdisjoint(matrix.axes) for position in which)


def _det(call: Call) -> Tensor:
    matrix = call.square()
    param = call.scope.params.get(matrix.body.array) if isinstance(matrix.body, Ref) else None
    if param and param.domain.is_symmetric and _is_whole_matrix(matrix):
        i = index_over(matrix.shape[0], matrix.body)
        j = index_over(i.size, i, matrix.body)
        return Tensor(sympy.exp(LogDet(matrix.at(i, j), i, j)))
    if not (rows := _few_rows(call)):
        return _whole(Determinant, call)
    terms = []
    for columns in itertools.permutations(rows):
        swaps = sum(a > b for a, b in itertools.combinations(columns, 2))
        terms.append((-1) ** swaps * Mul(*(matrix.at(row, column) for row, column in enumerate(columns, 1))))
    return Tensor(Add(*terms))


def _stationary(call: Call) -> Tensor:
    """Returns the stationary distribution by the Markov chain tree theorem.

    That subtracts nothing, and so holds its digits where moves are rare. A state's weight adds up the ways in which
    each other state can make one move, such that all lead to it. With two states the weights are A[2, 1] and A[1, 2].
    """
    moves = call.square()
    if not (states := _few_rows(call)):
        return _whole(Stationary, call)

    def weight(root: int) -> Expr:
        others = [state for state in states if state != root]
        choices = (dict(zip(others, targets)) for targets in itertools.product(states, repeat=len(others)))
        return Add(*(Mul(*itertools.starmap(moves.at, choice.items())) for choice in choices if _has_no_cycle(choice)))

    weights, state = list(map(weight, states)), call.scope.placeholder(moves.shape[0])
    return Tensor(Pick(state, *weights) / Add(*weights), (state,))


def _has_no_cycle(moves: dict[int, int]) -> bool:
    moving = set(moves)
    for _ in moves:
        moving = {moves[state] for state in moving} & set(moves)
    return not moving


FUNCTIONS = {
    "exp": _entrywise(sympy.exp),
    "log": Function(_log),
    "sqrt": _entrywise(sympy.sqrt),
    "abs": _entrywise(Magnitude),
    "sin": _entrywise(sympy.sin),
    "cos": _entrywise(sympy.cos),
    "lgamma": _entrywise(LogGamma),
    "logistic": _entrywise(Logistic),
    "besseli": Function(_besseli, 2),
    "softmax": Function(_softmax),
    "diag": Function(_diag),
    # The forms that keep their digits are found later, as in any other expression.
    "log1p": _entrywise(lambda x: Log(1 + x)),
    "expm1": _entrywise(lambda x: sympy.exp(x) - 1),
    "logit": _entrywise(lambda p: Log(p) - Log(1 - p)),
    "Phi": _entrywise(lambda x: sympy.exp(LogPhi(x))),
    "gammainc": _incomplete(LogGammaTail, 2),
    "betainc": _incomplete(LogBetaTail, 3),
    "min": _extreme(Smaller),
    "max": _extreme(Larger),
    "det": Function(_det),
    "expm": Function(partial(_whole, Expm)),
    "transpose": Function(_transpose),
    "stationary": Function(_stationary),
}
