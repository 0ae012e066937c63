"""Entries of parameters that a model declares and this table has no use for. They are not counted in AIC and BIC."""

from collections.abc import Callable, Set

import numpy as np
from sympy import Expr

from emdsl.algebra.indices import holds
from emdsl.algebra.symbols import Ref
from emdsl.language.laws import Ordinal
from emdsl.language.model.ir import Model, Parameter
from emdsl.language.model.variables import Variable

Answers = Set[tuple[str, int, int]]  # an ordinal variable, a column counted from 0, and a level that a row has there


def unused(model: Model, param: Parameter, size: Callable[[Expr], int], answers: Answers) -> np.ndarray:
    """Marks the predictors of a class that is the only one, and the cuts of levels that no row has."""
    shape, is_used = tuple(map(size, param.shape)), np.False_
    for variable in (variable for variable in model.variables if param.array in variable.parents):
        if not (variable.kind == "latent" and variable.states and size(variable.states[1]) == 1):
            is_used = is_used | _needed_by(variable, param, shape, answers)
    return np.broadcast_to(~is_used & (not param.prior), shape)


def _needed_by(variable: Variable, param: Parameter, shape: tuple[int, ...], answers: Answers) -> np.ndarray:
    """A column needs the cut above each of its levels but the highest. Any other parameter is needed whole."""
    entry, needed = _as_cuts(variable, param), np.zeros(shape, bool)
    given = {(column, level) for name, column, level in answers if name == variable.name}
    if entry is None or not given:
        return ~needed
    highest = dict(sorted(given))
    for column, level in (answer for answer in given if answer[1] < highest[answer[0]]):
        needed[(*(column if index == variable.axis else slice(None) for index in entry.indices[:-1]), level - 1)] = True
    return needed


def _as_cuts(variable: Variable, param: Parameter) -> Ref | None:
    """Returns the parameter's entry if it is the cuts of this variable, and does nothing else there."""
    laws = [law for law in variable.branches if any(holds(value.body, param.array) for _, value in law.arguments)]
    if len(laws) != 1 or not isinstance(laws[0], Ordinal) or holds(laws[0]["eta"].body, param.array):
        return None
    cuts = laws[0]["cuts"]
    return cuts.body if isinstance(cuts.body, Ref) and cuts.body.indices[-1:] == cuts.axes else None
