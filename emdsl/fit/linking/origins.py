"""How the parameters make up for a new origin of a column.

In `Normal(a + b * x, ...)`, adding o to x and taking b o from a changes nothing. Such a symmetry is looked for in the
log-densities: each sum that the column moves needs a term, its intercept, that can move the other way. A latent may be
that term, and then its own law has to follow.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Add, Expr, S

from emdsl.algebra.calculus import contract, degree, derivative
from emdsl.algebra.evaluate import Values, tabulate
from emdsl.algebra.indices import all_indices, arrays, free, holds, refs, rename, replaced, rewrite, substitute
from emdsl.algebra.nodes import Delta, Pick
from emdsl.algebra.symbols import Array, Index, Ref
from emdsl.language.domains import Covariance, Ordered
from emdsl.language.laws import Cases, Density, Evolving, Flat, Law, Limit, MvNormal, Ordinal, Support
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.rows.blocks import Arrays

ORIGIN, UNMOVED = Array("#origin", "const"), Array("#unmoved", "data")[()]


@dataclass(frozen=True)
class Symmetry:
    """`moves` has the general entry of each parameter that moves, and what is added to it."""

    moves: dict[Ref, Expr]

    def moved(self, params: Arrays, origin: np.ndarray, known: Values) -> Arrays:
        """Returns the values that give the same likelihood once `origin` has been added to the column."""
        values = {**known, ORIGIN: origin}
        values |= {array: params[array.name] for move in self.moves.values() for array in arrays(move, "param")}
        steps = {entry.array.name: tabulate(move, entry.indices, values) for entry, move in self.moves.items()}
        return params | {name: np.asarray(params[name] + step) for name, step in steps.items()}


def symmetry(model: Model, column: Variable) -> Symmetry | None:
    """Returns None unless the model is the same at any origin of this variable."""
    search = _Search(model, column)
    for is_adding in (True, False):  # the second round checks what the first has found
        search.is_adding = is_adding
        for variable in (variable for variable in reversed(model.variables) if variable.law):
            assert variable.law
            left = [rewrite(expr, search.balanced) for expr in search.expressions(variable, variable.law)]
            if search.is_blocked or not is_adding and any(map(search.is_moved, left)):
                return None
    return Symmetry({param.entry: search.moves[param.array] for param in model.params if param.array in search.moves})


class _Search:
    def __init__(self, model: Model, column: Variable) -> None:
        self.model, self.is_adding, self.is_blocked = model, True, False
        self.entries = {p.array: p.entry for p in model.params} | {v.array: v.entry for v in model.variables}
        self.moves: dict[Array, Expr] = {column.array: ORIGIN[column.entry.indices[:-1]]}
        params = (p for p in model.params if not p.prior and (p.domain.is_real or isinstance(p.domain, Ordered)))
        self.latents = [v.array for v in model.latents if v.law and v.law.support == Support()]
        self.intercepts = [*(param.array for param in sorted(params, key=lambda p: len(p.shape))), *self.latents]

    def move_of(self, ref: Ref) -> Expr:
        return rename(self.moves.get(ref.array, S.Zero), dict(zip(self.entries[ref.array].indices, ref.indices)))

    def is_moved(self, expr: Expr) -> bool:
        return any(self.move_of(ref) != 0 for ref in refs(expr) if ref.array in self.moves)

    def expressions(self, variable: Variable, law: Law) -> Iterator[Expr]:
        """Yields all that has to stay as it is, for this law to give the same density."""
        if variable.censoring:
            yield sympy.Tuple(variable.entry, variable.censoring.event, variable.censoring.limits)
        if isinstance(law, Cases | Evolving):
            yield law.selector if isinstance(law, Cases) else S.Zero
            for option in law.options if isinstance(law, Cases) else (law.first, law.later):
                yield from self.expressions(variable, option)
        elif isinstance(law, Density) and law.support == Support():
            yield law.log_density(variable.draw)
        elif isinstance(law, Limit):
            gap = variable.draw.at(*law.centre.axes) - law.centre.body
            yield from () if isinstance(law, Flat) else (gap, *(value.body for _, value in law.arguments[1:]))
        elif isinstance(law, MvNormal):
            yield from self._of_a_vector(variable, law)
        elif isinstance(law, Ordinal):
            yield law["cuts"].body - law["eta"].body
        else:
            yield from (variable.entry, *(value.body for _, value in law.arguments))

    def _of_a_vector(self, variable: Variable, law: MvNormal) -> Iterator[Expr]:
        """A random intercept moves by a multiple of the random slope. The mean and the covariance do so with it."""
        mean, (formal, matrix), draw = law["mean"], law.arguments[1], variable.draw
        places = range(1, len(mean.body.args)) if isinstance(mean.body, Pick) else draw.axes
        move = self.moves.get(variable.array, S.Zero)
        if not holds(move, variable.array):
            yield from (matrix.body, *(draw.at(place) - mean.at(place) for place in places))
            return
        is_free = isinstance(matrix.body, Ref) and any(
            p.array == matrix.body.array and isinstance(p.domain, Covariance) and not p.prior for p in self.model.params
        )
        self.is_blocked |= not is_free or formal.name != "cov"
        if self.is_adding and not self.is_blocked:
            self._add(matrix.body, self._sheared(variable, matrix.body) - matrix.body)
        for place in places:
            change = substitute(self.move_of(draw.at(place)), variable.array, lambda ref: mean.at(ref.indices[-2]))
            self.is_blocked |= not self._takes_up(-mean.at(place), change)

    def _sheared(self, variable: Variable, covariance: Ref) -> Expr:
        """Returns the covariance of the vector after its move."""
        other = covariance.indices[-1].fresh(all_indices(*self.moves.values(), covariance, *self.entries.values()))
        sheared: Expr = covariance
        for place in covariance.indices[-2:]:
            move = self.move_of(variable.draw.at(place))
            slope = derivative(move, [variable.array], lambda ref: Delta(ref.indices[-2], other))
            sheared += contract(slope * rename(sheared, {place: other}), other)
        return sheared

    def balanced(self, node: Expr) -> Expr:
        """Returns a stand-in for a sum that does not move, and any other node as it is."""
        if not (isinstance(node, Add) and self.is_moved(node)):
            return node
        # A column less a constant has been centred by the model itself.
        self.is_blocked |= not arrays(node, "param", "latent") and any(not arrays(term, "data") for term in node.args)
        return UNMOVED if self._takes_up(node, S.Zero) else node

    def _takes_up(self, total: Expr, change: Expr) -> bool:
        """Tells whether the sum's own moves cancel `change`, after any that its intercept can be given."""
        if degree(total, list(self.moves)) == math.inf:
            return False
        change += derivative(total, list(self.moves), self.move_of)
        change = Add(*(sympy.expand(term, deep=False) for term in Add.make_args(change)))
        parts = list[tuple[Expr, list[Array]]]()
        for latent in self.latents:  # each random slope moves its own random intercept
            random = Add(*(term for term in Add.make_args(change) if holds(term, latent)))
            parts, change = [*parts, (random, [latent])], change - random
        parts.append((change, self.intercepts))
        return all(part == 0 or self.is_adding and self._give(total, part, among) for part, among in parts)

    def _give(self, total: Expr, change: Expr, among: list[Array]) -> bool:
        terms = [term.as_coeff_Mul() for term in Add.make_args(total)]
        offered = ((number, ref) for array in among for number, ref in terms if getattr(ref, "array", None) == array)
        return any(self._add(ref, -change / number) for number, ref in offered)

    def _add(self, ref: Ref, move: Expr) -> bool:
        """Moves these entries of an array, unless the move would have to differ between uses of one entry."""
        entry = self.entries[ref.array]
        for place, index in zip(ref.indices, entry.indices):
            move = move * Delta(index, place) if place.is_Integer else replaced(move, {place: index})
        foreign = set(arrays(move, "data", "latent")) - {ref.array}
        is_ordered = any(param.array == ref.array and isinstance(param.domain, Ordered) for param in self.model.params)
        may_vary = entry.indices[:-1] if is_ordered else entry.indices  # an order is kept only if all move alike
        if foreign or not free(move) <= {index for index in may_vary if isinstance(index, Index)}:
            return False
        self.moves[ref.array] = self.moves.get(ref.array, S.Zero) + move
        return True
