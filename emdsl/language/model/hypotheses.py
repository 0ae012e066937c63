"""A quantity or some equations in a model's parameters, as a user writes them after the fit."""

import itertools

from emdsl.algebra.identities import bounds
from emdsl.algebra.indices import arrays
from emdsl.errors import ModelError, Source
from emdsl.language.laws import Tensor
from emdsl.language.model import expressions
from emdsl.language.model.check import scope_of
from emdsl.language.model.ir import Model
from emdsl.language.model.scope import Scope
from emdsl.language.syntax import tree
from emdsl.language.syntax.parser import parse_hypothesis


def read_hypothesis(model: Model, source: Source) -> tuple[Scope, list[Tensor], bool]:
    """Returns the scope after the text, the quantity or all that is to be zero, and whether it is a quantity."""
    scope, equations, values = scope_of(model), list(map(_sides, parse_hypothesis(source))), []
    if len(equations) == len(equations[0]) == 1:
        return scope, [_of_parameters(equations[0][0], model, scope)], True
    for sides in equations:
        if not sides[1:]:
            raise ModelError(sides[0].span, "this is no equation", "Add = 0, or give it as an argument by itself.")
        for left, right in itertools.pairwise(sides):
            difference = tree.Operation(left.span.to(right.span), left, (("-", right),))
            values.append(_of_parameters(difference, model, scope))
            if (ends := bounds(values[-1].body))[0] >= 0 or ends[1] <= 0:
                cause = "this lies on or past the boundary of the parameters' range, where Wald's test is not valid"
                raise ModelError(difference.span, cause, "Fit the smaller model too, and use `emdsl compare`.")
    return scope, values, False


def _sides(sides: tuple[tree.Node, ...]) -> tuple[tree.Node, ...]:
    """Reads a == b as a = b."""
    match sides:
        case (tree.Operation(first=left, rest=(("==", right),)),):
            return left, right
    return sides


def _of_parameters(node: tree.Node, model: Model, scope: Scope) -> Tensor:
    value = expressions.tensor(node, scope)
    for size in scope.free_sizes.keys() - model.free_sizes.keys():
        raise ModelError(scope.free_sizes[size], f"{size.name} is not declared")
    for array in arrays(value.body, "data", "latent"):
        raise ModelError(node.span, f"{array.name} is no parameter", "For the outcome's mean, use `emdsl means`.")
    if not arrays(value.body, "param"):
        raise ModelError(node.span, "this does not depend on the parameters, so the data say nothing of it")
    return value
