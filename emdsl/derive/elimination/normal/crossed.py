"""Normal latents of crossed groupings, and any states beside them, all at once, by a sparse factorisation.

A rater's effect meets that of every item that she rated, so no group can be integrated out by itself. All the effects
are one long vector, in which the log joint is quadratic. Its precision has an entry only where two effects share a
term, and Q needs the covariance at just those entries. A state likewise meets those of the rows before it.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import sympy
from scipy.special import ndtri
from sympy import Add, Expr

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import all_indices, free, refs, rename, rewrite, rows, total
from emdsl.algebra.nodes import Masked
from emdsl.algebra.plates import EARLIER, LATER, unit_of, within
from emdsl.algebra.symbols import ROW, TABLE, Index, Look, Ref, lag_of
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.normal.gaussian import Gaussian, check_quadratic
from emdsl.derive.elimination.normal.stacks import Covariance, Normal, Stack, at_zero
from emdsl.derive.elimination.operations import SYSTEM, Factorise, Link, Side, Substitute, definitions_in
from emdsl.derive.elimination.protocol import Hidden
from emdsl.derive.elimination.remarks import Claim, Equation, Line, Listed, listed, remark
from emdsl.derive.joint import Continuous, Term
from emdsl.errors import ModelError
from emdsl.language.laws import Evolving, Noiseless, Point, Tensor
from emdsl.language.model.ir import Model
from emdsl.numerics.paths import sparse_deviations


def stacks_of(model: Model, hidden: list[Continuous], terms: list[Term]) -> dict[Index, Stack]:
    """Returns the unknowns of each grouping and of the rows, as one stack for each."""
    for state in (unknown.variable for unknown in hidden if isinstance(unknown.variable.law, Evolving)):
        if any(line.has_branch(Point) or line.has_branch(Noiseless) for line in (state, *model.children(state))):
            cause = f"{state.name} is seen through a link or crossed with groups, so it and its outcomes need noise"
            fix = "Give each a variance. A slope or a season that never changes can be parameters instead."
            raise ModelError(state.span, cause, fix)
    by_unit = {unit: [unknown for unknown in hidden if unit_of(unknown.plates) == unit] for unit in model.units}
    return {unit: Stack.of(unknowns, terms) for unit, unknowns in by_unit.items() if unknowns}


def _terms_of(stack: Stack, terms: Iterable[Term]) -> list[Term]:
    return [t for t in terms if any(ref.array in stack.arrays and lag_of(ref) == stack.lag for ref in refs(t.body))]


def _with_sign_outside(node: Expr) -> Expr:
    is_negative = isinstance(node, Masked) and node.args[1].could_extract_minus_sign()
    return -Masked(node.args[0], -node.args[1]) if is_negative else node


def _name(stack: Stack) -> str:
    return stack.name + f"_back_{stack.lag}" * bool(stack.lag)


def _tag(stack: Stack) -> str:
    return stack.arrays[0].name + ("'" * stack.lag if stack.lag < 3 else f"'{stack.lag}")


class System:
    """The second derivatives of the terms by all the stacks, at some `point`."""

    def __init__(
        self, model: Model, stacks: dict[Index, Stack], terms: list[Term], names: Names, point: Callable[[Expr], Expr]
    ) -> None:
        self.model, self.terms, self.names, self.point = model, terms, names, point
        self.groupings, self.stacks = tuple(stacks), list(stacks.values())
        self.sides = {(at, 0): stack for at, stack in enumerate(self.stacks)}
        for at, stack in enumerate(self.stacks):
            lags = {lag_of(ref) for term in terms for ref in refs(term.body) if ref.array in stack.arrays}
            self.sides |= {(at, lag): replace(stack, lag=lag) for lag in sorted(lags)}
        pairs = (*zip(self.sides, self.sides), *itertools.combinations(self.sides, 2))
        links = tuple(filter(None, itertools.starmap(self._link, pairs)))
        log_det = names.array("log_det", "posterior", Look("D", is_log=True))[()]
        self.factorise = Factorise(groupings=self.groupings, links=links, log_det=log_det)

    def _link(self, a: Side, b: Side) -> Link | None:
        """Returns the precision between two sides, on the largest units that hold all the terms with both."""
        left, right, model = self.sides[a], self.sides[b], self.model
        shared = _terms_of(left, _terms_of(right, self.terms))
        if not shared:
            return None
        both = {self.groupings[a[0]], self.groupings[b[0]]}
        inside = (plate for plate in model.units if both <= {*model.path_to(plate)})
        unit = next(plate for plate in inside if all(plate in term.plates for term in shared))
        value = self.point(left.precision(collect(model, shared, model.path_to(unit)), right))
        value = rewrite(value, _with_sign_outside) if unit == ROW and ROW in self.groupings else value
        name, tag = (" ".join(dict.fromkeys(map(called, (left, right)))) for called in (_name, _tag))
        name, axes = name.replace(" ", "_"), (*left.axes[:1], *right.axes[1:])
        precision = self.names.define(f"precision_{name}", Look("Λ", tag), value, (*axes, unit), is_symmetric=a == b)
        array = self.names.array(f"covariance_{name}", "posterior", Look("V", tag), False, precision.ref.array.mirrored)
        sides = next(iter(left.axes), None), next(reversed(right.axes), None)
        return Link(sides=(a, b), axes=sides, precision=precision, covariance=array[precision.ref.indices])

    def solved(self, terms: list[Term], part: str, solution: str) -> Substitute:
        """Solves for the first derivatives of these terms. Each side is named by a word for the code, and a letter."""
        (name, letter), (solved, solved_letter), parts, solutions = part.split(), solution.split(), [], []
        for (at, lag), stack in self.sides.items():
            unit = self.groupings[at]
            held = collect(self.model, _terms_of(stack, terms), self.model.path_to(unit))
            axes, i = (*stack.axes[:1], unit), [axis.fresh(all_indices(held)) for axis in stack.axes[:1]]
            slope = rename(self.point(stack.slope(held, *i)), dict(zip(i, stack.axes)))
            parts.append(self.names.define(f"{name}_{_name(stack)}", Look(letter, _tag(stack)), slope, axes))
            if not lag:
                array = self.names.array(f"{solved}_{stack.name}", "posterior", Look(solved_letter, _tag(stack)))
                solutions.append(array[axes])
        return Substitute(system=self.factorise, parts=tuple(parts), solutions=tuple(solutions))

    def gathered(self, operation: Factorise | Substitute) -> list[Definition]:
        """Returns the same precision or vector as a book has it, with what later rows add in a state's own entry."""
        lines = dict(zip((link.sides for link in self.factorise.links), definitions_in(operation)))
        for (a, b), line in list(lines.items()):
            lag = min(a[1], b[1])
            home = (a[0], a[1] - lag), (b[0], b[1] - lag)
            if lag and home in lines and all(i.of == self.model.series for i in free(line.value) if i.follows_row):
                later = rename(line.value, {ROW: ROW + lag}).xreplace({LATER.array[ROW + 1]: EARLIER})
                lines[home] = replace(lines[home], value=lines[home].value + later)
                lines[a, b] = replace(line, value=sympy.S.Zero)
        return list(lines.values())

    def by_side(self, vectors: Sequence[Expr]) -> dict[Stack, Expr]:
        """Returns what each side meets of a long vector, from that vector's part for each grouping."""
        return {stack: rename(vectors[at], {ROW: ROW - lag}) for (at, lag), stack in self.sides.items()}

    @property
    def covariances(self) -> tuple[Covariance, ...]:
        sides, links = self.sides, self.factorise.links
        return tuple(Covariance(sides[link.sides[0]], sides[link.sides[1]], link.covariance) for link in links)

    def deviations(self, draws: Draws) -> dict[Stack, np.ndarray]:
        """Draws how far each stack lies from its mean. That takes draws for all rows, whatever the places are."""
        system = draws.records[SYSTEM]
        scores = ndtri(draws.stratified(system.layout.ends[-1])).T
        parts = zip(self.stacks, np.split(sparse_deviations(system, scores), system.layout.ends[:-1]), system.shapes)
        wanted = {stack: np.unique(draws.places[unit]) - 1 for stack, unit in zip(self.stacks, self.groupings)}
        return {stack: part.reshape(*shape, -1)[:, wanted[stack]].swapaxes(1, 2) for stack, part, shape in parts}

    @property
    def constant(self) -> Term:
        """The log of the normal's constant. The integral is the joint at its mode times that constant."""
        sizes = (stack.axes[0].size if stack.axes else 1 for stack in self.stacks)
        count = Add(*(unit.size * size for unit, size in zip(self.groupings, sizes)))
        log = (count * Log(2 * sympy.pi) - self.factorise.log_det) / 2
        return Term(self.stacks[0].unknowns[0].variable, (), (), log)


class Crossed(Gaussian):
    """Solves a precision with entries anywhere."""

    def __init__(self, model: Model, hidden: list[Continuous], terms: list[Term], names: Names) -> None:
        check_quadratic(terms, hidden)
        stacks = stacks_of(model, hidden, terms)
        self.system = system = System(model, stacks, terms, names, lambda expr: at_zero(expr, *stacks.values()))
        self.solution = system.solved(terms, "eta η", "mean m")
        means = zip(system.stacks, self.solution.solutions)
        self.parts = [part for stack, mean in means for part in stack.unstacked(mean, names)]  # each latent's mean
        unknowns = (unknown for stack in system.stacks for unknown in stack.unknowns)
        self.means = {unknown: part.ref for unknown, part in zip(unknowns, self.parts)}
        self.linear = Normal(self.means, system.covariances)
        self.operations = (system.factorise, self.solution, *self.parts)
        self.left = [*(replace(term, body=self.linear.at_mean(term.body)) for term in terms), system.constant]

    @staticmethod
    def gather(first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        return list(beside)

    @staticmethod
    def tolerates(unknown: Hidden, other: Continuous) -> bool:
        return other.is_linked

    def deviations(self, draws: Draws) -> dict[Stack, np.ndarray]:
        return self.system.deviations(draws)

    def lesson(self, is_last: bool) -> Iterator[Line]:
        runs = " A series runs through them, so the states are part of that vector." * any(
            variable.is_chain for variable in self.variables
        )
        yield remark(
            "The groups are crossed, so none can be taken by itself. But the log joint is quadratic in {}, "
            f"of all the groups together as one long vector.{runs} So their joint posterior is normal.",
            listed(*self.means),
        )
        yield from about_precision(self.system)
        yield from about_vector("The first derivatives of the log joint at zero are", self.system, self.solution)
        yield remark(
            "The precision times the posterior mean {} is equal to this vector. These are Henderson's mixed-model "
            "equations, with the fixed effects at their current values.",
            shown(self.solution.solutions),
        )
        yield from _mixed_model_equations(self.solution)
        yield remark(f"{FACTORISED} It also solves those equations, so that", *gives(self.solution.system))
        yield from map(Equation, self.parts)


FACTORISED = (
    "A sparse factorisation of the precision gives its determinant {}. It also gives the few entries of the inverse "
    "that Q needs: the covariances {}, which lie at the same places as the entries above."
)


def _mixed_model_equations(solution: Substitute) -> Iterator[Claim]:
    """Yields the equation of one group of each grouping. Those of states would need the later rows too."""
    system, means = solution.system, solution.solutions
    for at, unit in enumerate(system.groupings if ROW not in system.groupings else ()):
        terms, axes = [], means[at].indices[:-1]
        for link in (link for link in system.links if (at, 0) in link.sides):
            end = link.sides.index((at, 0))
            mean, near, far = means[link.sides[1 - end][0]], link.axes[end], link.axes[1 - end]
            between = [far.fresh(all_indices(link.covariance, *means))] if far else []
            matrix = rename(link.precision.ref, dict(zip(filter(None, (near, far)), (*axes, *between))))
            product = total(matrix * rename(mean, dict(zip(mean.indices, between))), *between)
            terms.append(rows(product, unit) if link.unit == ROW else within(product, link.unit, unit))
        yield Claim((Add(*terms), solution.parts[at].ref), axes=axes)


def about_vector(lead: str, system: System, solution: Substitute) -> Iterator[Line]:
    count, parts = len(solution.solutions), system.gathered(solution)
    earlier = [part for part in parts[count:] if part.value != 0]
    yield remark(lead + " given in parts. The first is" * bool(earlier))
    yield from map(Equation, parts[:count])
    if earlier:
        yield remark("A row's terms also contain earlier states. Add these parts to the entries of those states:")
        yield from map(Equation, earlier)


def about_precision(system: System) -> Iterator[Line]:
    count, has_states = len(system.groupings), ROW in system.groupings
    lines = list(zip(system.factorise.links, system.gathered(system.factorise)))
    each = "group" if not has_states else "state or group" if count > 1 else "state"
    diagonal = ":" if system.groupings == (TABLE,) else f". On its diagonal, each {each} has"
    yield remark(f"The precision is minus the matrix of second derivatives{diagonal}")
    yield from (Equation(line) for _, line in lines[:count])
    if earlier := [line for link, line in lines[count:] if link.sides[0] == link.sides[1] and line.value != 0]:
        yield remark("A row's terms also contain earlier states. Add these parts to their places on the diagonal:")
        yield from map(Equation, earlier)
    if apart := [line for link, line in lines if link.sides[0] != link.sides[1] and line.value != 0]:
        where = (
            f"for two {'of them' if has_states else 'groups'} whose latents stand in the same term of the log joint, "
            "as when a row belongs to both. Their entry is a sum over those terms, each of which adds"
        )
        if has_states and [*system.sides] == [(0, 0), (0, 1)] and not system.stacks[0].axes:
            where = "between a state and the one before. So it is tridiagonal, and those entries are"
        yield remark(f"Off the diagonal the precision is zero, except {where}")
        yield from map(Equation, apart)
    if has_states:
        yield remark("A prime marks the state one row earlier. A term for a row outside the series is zero.")


def gives(system: Factorise) -> tuple[Expr, Listed]:
    determinant = replace(system.log_det.array, low=0, look=Look("D"))[()]
    return determinant, shown(link.covariance for link in system.links)


def shown(refs: Iterable[Ref]) -> Listed:
    def axes(ref: Ref) -> tuple[Index, ...]:
        return tuple(index for index in ref.indices if not index.is_unit)

    return Listed(tuple(Tensor(ref, axes(ref)) for ref in refs), "and")
