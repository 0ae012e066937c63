"""Sums of squared residuals, reduced to a mean and a scatter about it.

A residual such as y - a - b x is linear in the features (y, x). With weights w that sum to W,

    sum w (y - a - b x)^2 = W (ybar - a - b xbar)^2 + S_yy - 2 b S_xy + b^2 S_xx

Raw second moments would give the same on paper, but cancel when the data lie far from zero.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from sympy import Add, Expr, Pow, S

from emdsl.algebra.indices import arrays, free, total
from emdsl.algebra.nodes import Form
from emdsl.algebra.separate import Piece, Test, combine, separate
from emdsl.algebra.symbols import Index
from emdsl.algebra.vectors import LONG_SUM, as_lists


@dataclass(frozen=True, kw_only=True)
class Feature:
    value: Expr
    coefficient: Expr
    axis: Index | None  # if it is a vector
    summed: bool  # whether the residual sums along that axis

    @property
    def sums(self) -> tuple[Index, ...]:
        return (self.axis,) if self.axis and self.summed else ()


@dataclass(frozen=True)
class Square:
    """A squared residual, or its quadratic form in `metric` along `axes`."""

    features: tuple[Feature, ...]
    offset: Expr
    metric: Expr
    axes: tuple[Index, ...]

    def of(self, residual: Expr) -> Expr:
        return Form(residual, self.metric, *self.axes) if self.axes else residual**2


def as_square(expr: Expr, is_data: Test, is_param: Test, taken: set[Index]) -> Square | Expr:
    """Returns the square in terms of features, or else the part in which data and parameters are tangled."""
    if isinstance(expr, Form) and not is_data(expr.args[1]):
        residual, metric, axes = expr.body, expr.args[1], expr.bound
    elif isinstance(expr, Pow) and expr.exp == 2:
        residual, metric, axes = expr.base, S.One, ()
    else:
        return expr
    offset, response, features = S.Zero, S.Zero, []
    for piece in combine(separate(residual, is_data, is_param, keep_squares=False, taken={*taken, *axes})):
        if piece.mixed != 1 or piece.mask != 1:
            return piece.value
        if piece.inner == 1:
            offset += piece.value
        elif not arrays(piece.outer, "param"):
            response += piece.value
        elif feature := _feature(piece, axes):
            features.append(feature)
        else:
            return piece.value
    features = _gathered(features, expr, *taken)
    if response != 0:
        sign, axis = _common_sign(Add.make_args(response)), next(iter(free(response) & set(axes)), None)
        features.insert(0, Feature(value=sign * response, coefficient=sign, axis=axis, summed=False))
    return Square(tuple(features), offset, metric, axes)


def _feature(piece: Piece, axes: tuple[Index, ...]) -> Feature | None:
    """Returns the piece as data times a coefficient, or None if the data are a matrix."""
    shared = [index for index in piece.over if index in free(piece.inner) & free(piece.outer)]
    value = total(piece.inner, *(i for i in piece.over if i not in free(piece.outer)))
    coefficient = total(piece.outer, *(i for i in piece.over if i in free(piece.outer) and i not in shared))
    along = [*shared, *(free(value) & set(axes))]
    if len(along) > 1:
        return None
    return Feature(value=value, coefficient=coefficient, axis=next(iter(along), None), summed=bool(shared))


def _common_sign(terms: Iterable[Expr]) -> Expr:
    return S.NegativeOne if all(term.could_extract_minus_sign() for term in terms) else S.One


def _gathered(features: list[Feature], *beside: Expr) -> list[Feature]:
    """Joins many scalar features into one vector, since each pair of features has a scatter of its own."""
    scalars = [feature for feature in features if not feature.axis]
    if len(scalars) < LONG_SUM:
        return features
    scalars.sort(key=lambda feature: (len(str(feature.coefficient)), str(feature.coefficient)))  # b2 before b10
    sign = _common_sign(feature.coefficient for feature in scalars)
    signed = [sign * feature.coefficient for feature in scalars]
    values, coefficients, axis = as_lists([feature.value for feature in scalars], signed, *beside)
    vector = Feature(value=values, coefficient=sign * coefficients, axis=axis, summed=True)
    return [*(feature for feature in features if feature.axis), vector]
