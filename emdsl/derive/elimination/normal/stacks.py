"""Real unknowns as vectors, and their normal posterior: all that the mean of a quadratic needs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from sympy import Add, Expr, Mul, S

from emdsl.algebra.calculus import contract, curvature, degree, derivative
from emdsl.algebra.indices import all_indices, arrays, free, holds, rename, substitute, total
from emdsl.algebra.nodes import Delta, Masked
from emdsl.algebra.plates import is_place
from emdsl.algebra.symbols import LONG, Array, Index, Look, Ref, lag_of
from emdsl.derive.definitions import Definition, Names
from emdsl.derive.elimination.protocol import Expectand, Hidden, NoClosedForm, Spread
from emdsl.derive.elimination.remarks import Remark, remark
from emdsl.derive.joint import Continuous, Term
from emdsl.language.model.ir import Model


@dataclass(frozen=True)
class Stack:
    """Unknowns as one vector, whose matrices have the indices `axes`. One number alone has none."""

    unknowns: tuple[Continuous, ...]
    axes: tuple[Index, ...]
    lag: int = 0  # 1 for a chain's states in the row before

    @classmethod
    def of(cls, unknowns: Sequence[Continuous], terms: Iterable[Term], beside: Sequence[Index] = ()) -> "Stack":
        if len(unknowns) == 1 and not unknowns[0].axis:
            return cls(tuple(unknowns), ())
        taken = {
            index.name for index in all_indices(*(term.body for term in terms), *(u.entry for u in unknowns), *beside)
        }
        letters = [letter for letter in "ijuvst" if letter not in taken] + ["i1", "i2"]
        size, of = Add(*(u.size for u in unknowns)), LONG if any(u.is_long for u in unknowns) else ""
        return cls(tuple(unknowns), tuple(Index(letter, size, of=of) for letter in letters[:2]))

    @cached_property
    def arrays(self) -> list[Array]:
        return [unknown.array for unknown in self.unknowns]

    @property
    def name(self) -> str:
        return "_".join(array.name for array in self.arrays)

    def seed(self, *axis: Index) -> Callable[[Ref], Expr]:
        """Returns the derivative of an unknown's entry by entry `axis` of the stack."""

        def of(ref: Ref) -> Expr:
            if lag_of(ref) != self.lag:
                return S.Zero
            *before, unknown = self.unknowns[: self.arrays.index(ref.array) + 1]
            return Delta(Add(*(u.size for u in before)) + unknown.place(ref.indices), axis[0]) if axis else S.One

        return of

    def slope(self, expr: Expr, *axis: Index) -> Expr:
        return derivative(expr, self.arrays, self.seed(*axis))

    def precision(self, expr: Expr, other: "Stack | None" = None) -> Expr:
        """Minus the second derivative: along its own first axis, and the second of the other or of itself."""
        other, slope = other or self, self.slope(expr, *self.axes[:1])
        if self.axes and other.axes:
            return -curvature(slope, other.arrays, other.seed(other.axes[1]), self.axes[0], other.axes[1])
        return -other.slope(slope, *other.axes[1:])

    def layout(self) -> Iterator[Remark]:
        """Tells the lesson where the entries of an unknown with two axes lie."""
        for u in (unknown for unknown in self.unknowns if unknown.axes[1:]):
            place = self.seed(self.axes[0])(u.entry).args[0]
            yield remark("Taken as one long vector, they have {} at place {}.", u.entry, place)

    def part(self, unknown: Continuous, vector: Expr) -> Expr:
        """Returns an unknown's entry of a vector along the first axis."""
        return contract(self.seed(*self.axes[:1])(unknown.entry) * vector, *self.axes[:1])

    def stacked(self, values: Mapping[Continuous, Expr], axis: Index) -> Expr:
        """Returns the vector that has each unknown's value at all of that unknown's places."""
        places = {u: total(self.seed(axis)(u.entry), *u.axes) for u in self.unknowns}
        return Add(*(places[unknown] * value for unknown, value in values.items()))

    def unstacked(self, vector: Ref, names: Names) -> list[Definition]:
        """Defines the mean of each unknown, from that of the stack."""
        looks = {unknown: Look(unknown.array.name, accent="hat") for unknown in self.unknowns}
        return [
            names.define(f"E_{look.letter}", look, self.part(u, vector), u.entry.indices, is_symmetric=False)
            for u, look in looks.items()
        ]


@dataclass(frozen=True)
class Covariance:
    """Between the entries of two stacks. It runs along the first axis of the left and the second of the right."""

    left: Stack
    right: Stack
    value: Expr

    @property
    def axes(self) -> tuple[Index, ...]:
        return *self.left.axes[:1], *self.right.axes[1:]

    @property
    def transposed(self) -> "Covariance":
        turned = (*self.left.axes[1:], *self.right.axes[:1])
        return Covariance(self.right, self.left, rename(self.value, dict(zip(self.axes, turned))))

    def traced(self, matrix: Callable[[tuple[Index, ...], tuple[Index, ...]], Expr], *beside: Expr) -> Expr:
        """Sums the covariance's entries times a matrix's, which is given indices that stand nowhere `beside`."""
        taken = all_indices(*beside)
        i = tuple(axis.fresh(taken) for axis in self.left.axes[:1])
        j = tuple(axis.fresh({*taken, *i}) for axis in self.right.axes[1:])
        return contract(matrix(i, j) * rename(self.value, dict(zip(self.axes, (*i, *j)))), *i, *j)


@dataclass(frozen=True)
class Normal(Spread):
    """For a scale of one. Of two covariances that are each other's transposes, it is given one."""

    means: Mapping[Continuous, Expr] = field(hash=False)
    covariances: tuple[Covariance, ...]

    @property
    def arrays(self) -> list[Array]:
        return [unknown.array for unknown in self.means]

    @cached_property
    def _both_ways(self) -> list[Covariance]:
        return [*self.covariances, *(block.transposed for block in self.covariances if block.left != block.right)]

    def at_mean(self, expr: Expr) -> Expr:
        for unknown, mean in self.means.items():
            expr = unknown.replaced_by(mean, expr)
        return expr

    def covariance(self, left: Expr, right: Expr) -> Expr:
        def part(block: Covariance) -> Expr:
            return block.traced(lambda i, j: block.left.slope(left, *i) * block.right.slope(right, *j), left, right)

        return Add(*map(part, self._both_ways))

    def excess(self, quadratic: Expr) -> Expr:
        if isinstance(quadratic, Masked) and any(map(is_place, Mul.make_args(quadratic.args[0]))):
            return Masked(quadratic.args[0], self.excess(quadratic.args[1]))  # so that a chain's sums stay whole

        def part(block: Covariance) -> Expr:
            return block.traced(lambda i, j: block.right.slope(block.left.slope(quadratic, *i), *j) / 2, quadratic)

        return Add(*map(part, self._both_ways))

    def averaged(self, part: Expectand) -> Expectand:
        """Unknowns further in may have left these in the term, by their means."""
        if not holds(part.spread.at_mean(part.body), *self.arrays):
            return part
        tables = (*self.means.values(), *(block.value for block in self.covariances))
        classes = part.classes.union(index for table in tables for index in free(table) if index.kind == "class")
        return replace(part, spread=Layered(part.spread, self), classes=classes)


@dataclass(frozen=True)
class Layered(Spread):
    """The inner unknowns' mean is linear in the outer ones, and what they have beyond it is independent of those."""

    inner: Spread
    outer: Spread

    def at_mean(self, expr: Expr) -> Expr:
        return self.outer.at_mean(self.inner.at_mean(expr))

    def covariance(self, left: Expr, right: Expr) -> Expr:
        return self.inner.covariance(left, right) + self.outer.covariance(*map(self.inner.at_mean, (left, right)))

    def excess(self, quadratic: Expr) -> Expr:
        return self.inner.excess(quadratic) + self.outer.excess(self.inner.at_mean(quadratic))


def at_zero(expr: Expr, *stacks: Stack) -> Expr:
    for array in (array for stack in stacks for array in stack.arrays):
        expr = substitute(expr, array, lambda _: S.Zero)
    return expr


def times(matrix: Expr, vector: Expr, axes: tuple[Index, ...]) -> Expr:
    """Multiplies a matrix along both axes by a vector along the first. The product runs along the first too."""
    return contract(matrix * rename(vector, dict(zip(axes, axes[1:]))), *axes[1:])


def is_further_out(other: Continuous, unknown: Hidden) -> bool:
    """Tells whether `other` is a real latent of a coarser plate, in which the unknown's mean may be linear."""
    return other.is_real and other.variable.kind == "latent" and set(other.plates) < set(unknown.plates)


def further_out(model: Model, stack: Stack, terms: list[Term]) -> list[Stack]:
    """Returns a stack for each other real latent in these terms, which must be quadratic in all of them."""
    latents = dict.fromkeys(array for term in terms for array in arrays(term.body, "latent"))
    others = (Continuous.of(model, model.variable(array.name)) for array in latents if array not in stack.arrays)
    outer = [other for other in others if other.is_real]
    for term in terms if outer else ():
        if degree(term.body, [*stack.arrays, *(other.array for other in outer)]) > 2:
            raise NoClosedForm(
                next((latent for latent in outer if holds(term.body, latent.array)), outer[0]), term, term.body
            )
    return [Stack.of([other], terms, stack.axes) for other in outer]


def moved_by(other: Stack, gain: Ref) -> Expr:
    (unknown,), along = other.unknowns, other.axes[1:]
    entry, axes = unknown.lettered("".join(axis.name for axis in along))
    return total(rename(gain, dict.fromkeys(along, unknown.place(axes))) * entry, *axes)
