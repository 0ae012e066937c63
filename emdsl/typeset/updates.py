"""The M-step's updates as equations, and the order in which to tell them.

The code finds slopes first and intercepts from them. On paper the intercept comes first, as a formula in the slopes,
and is then put into their equations. Both lead to the same values.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

from sympy import Add, Expr, Function, Mul, S, Tuple, fraction, preorder_traversal, sqrt

from emdsl.algebra import nodes
from emdsl.algebra.calculus import degree, derivative, partial
from emdsl.algebra.functions import Log, Logistic, Special
from emdsl.algebra.identities import sign
from emdsl.algebra.indices import arrays, free, holds, rebuild, refs, rename, replaced, rewrite, scalar_and_matrix, walk
from emdsl.algebra.numbers import shared_factors
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref, ordered
from emdsl.derive import updates
from emdsl.derive.definitions import Definition, Names, inlined
from emdsl.derive.derivation import Derivation
from emdsl.derive.updates import Ascent, Formula, Intercept, System, Update
from emdsl.typeset import forms
from emdsl.typeset.equations import Equation, equal
from emdsl.typeset.formulas.arrangement import minus_signs
from emdsl.typeset.formulas.phrases import Slope
from emdsl.typeset.formulas.shapes import Change, Direction, Ratio, Terms
from emdsl.typeset.simplest import letters, simplest, upright
from emdsl.typeset.sums import Sums
from emdsl.typeset.terms import Expectation

MOST_ENTRIES = 64  # of one array that get an equation each
MANY_EQUATIONS, FIRST_FEW = 8, 3  # of a larger system, only the first few are printed
SAVING = 20  # letters, for which an argument gets a name. A probability gets one whenever it is repeated
LONG_SLOPE = 60  # letters, from which the other updates are not written into a slope
LONG_UPDATE = 24  # letters, from which an update keeps the names of its sums of squares


@dataclass(frozen=True)
class Direct(Formula):
    """The slope is a sum over the rows that is linear in the target, so the value is a ratio of two sums."""


def axes_of(update: Formula) -> tuple[Index, ...]:
    """Returns the axes along which an update finds a vector or a matrix at once."""
    last = update.target.indices[-1:]
    if isinstance(update, updates.Covariance):
        return update.target.indices[-2:]
    if isinstance(update, updates.Rescaled) and update.axes[1:]:
        return update.axes
    if isinstance(update, updates.Linear):
        return (update.axis,)
    return last if isinstance(update, Intercept) and update.terms.has(nodes.Form) and isinstance(last[0], Index) else ()


def may_leave_domain(update: Formula) -> bool:
    """Whether a root may lie outside its domain. Only a log that is infinite at each end rules that out."""
    target, logs = update.target, {node.args[0] for node in walk(update.terms) if isinstance(node, Log)}
    ends = [(target.array.low, target), (target.array.high, 1 - target)]
    is_open = any(math.isfinite(end) and (gap not in logs or end not in (0, 1)) for end, gap in ends)
    is_positive = sign(update.value.replace(nodes.Rows, lambda body, *_: body)) > 0
    is_safe = isinstance(update, Direct) and is_positive and (target.array.low, target.array.high) == (0, math.inf)
    return is_open and isinstance(update, updates.Root | Direct) and not is_safe


def why_rejected(update: updates.Root, sums: Sums) -> str:
    """A parabola that opens downwards and is positive at zero has its lower root below zero."""
    plain = (inlined(sums.plain(c), *sums.sums).replace(nodes.Rows, lambda body, *_: body) for c in update.coefficients)
    is_negative = [*map(sign, plain)][::2] == [-1, 1] and update.target.array.low >= 0
    return "it is negative, and so lies outside the domain" if is_negative else update.why_rejected


def _nameable(slope: Expr) -> Iterator[Expr]:
    """Yields each probability, and each function's argument but one with logs, which would cancel an exponential."""
    for call in (node for node in preorder_traversal(slope) if isinstance(node, Function)):
        argument = min(call.args[-1], -call.args[-1], key=minus_signs)
        if isinstance(call, Logistic):
            yield call
        elif not any(isinstance(term.as_coeff_Mul()[1], Special | nodes.LogSumExp) for term in Add.make_args(argument)):
            yield argument


def _split(term: Expr, target: Ref) -> tuple[Expr, Expr]:
    """Returns the factors of a sum's terms that are the same for them all, and the sum without those."""
    if isinstance(term, nodes.Rows | nodes.Over):
        outside, inside = _split(term.args[0], target)
        return outside, rebuild(term, (inside, *term.args[1:]))
    if isinstance(term, nodes.Masked):
        outside, inside = _split(term.args[1], target)
        return outside, nodes.Masked(term.args[0], inside)
    if isinstance(term, Mul):
        outsides, insides = zip(*(_split(part, target) for part in term.args))
        return Mul(*outsides), Mul(*insides)
    return (S.One, term) if free(term) - free(target) or term.has(nodes.Rows, nodes.Over) else (term, S.One)


def _in_lowest_terms(slope: Expr, target: Ref) -> Expr:
    """Cancels what the sums in a slope share, as 1 - φ² and φ - 1 do. That does not move its zero."""
    outsides, insides = zip(*(_split(term, target) for term in Add.make_args(slope)))
    products = [upright(outside.factor()) for outside in outsides]
    shared = Mul(*shared_factors(products))
    return Add(*(product / shared * inside for product, inside in zip(products, insides)))


def _without_shared_factors(slope: Expr) -> Expr:
    """Drops the factors that all the terms share, which do not move the slope's zero."""
    terms = Add.make_args(slope)
    shared = [factor for factor in shared_factors(terms) if not factor.has(nodes.Rows, nodes.Binder, Add)]
    return Add(*(Mul(*(factor for factor in Mul.make_args(term) if factor not in shared)) for term in terms))


class Updates:
    def __init__(self, derivation: Derivation, sums: Sums, q: Expectation | None = None) -> None:
        """Without `q`, the derivatives stay in terms of the sums."""
        self.model, self.order, self.sums, self.q = derivation.model, derivation.updates, sums, q
        self.terms = derivation.joint.terms
        self.effective = [update for update in self.order if not isinstance(update, updates.Redundant)]
        self.intercepts = [update for update in self.order if isinstance(update, Intercept)]
        self.nodes, self.names = {integral.index for integral in derivation.nodes}, Names()
        self.shorthands: dict[Expr, Definition] = {}  # by their values
        self._direct = cache(self._solved_on_rows)

    @cached_property
    def in_order_of_telling(self) -> list[Update]:
        """The updates, each after those that are put into its equations."""
        told: list[Update] = []

        def tell(update: Update) -> None:
            if update not in told:
                for earlier in self.profiled(update):
                    tell(earlier)
                told.append(update)

        for update in sorted(self.order, key=lambda update: not isinstance(update, updates.Proportions | Intercept)):
            tell(update)
        return told

    def as_told(self, update: Formula) -> Formula:
        """Returns the update with its squares left whole, if the intercepts in them are already new by its turn."""
        turn = self.order.index(update)
        if update.unexpanded and all(self.order.index(intercept) < turn for intercept in self._within(update)):
            return update.unexpanded
        return self._direct(update) or update

    def _solved_on_rows(self, update: Formula) -> Direct | None:
        """The code's means and centred sums only lengthen an update that has no intercept to go with them."""
        target, centred = update.target, (scatter.ref.array for scatter in self.sums.scatters)
        weighs_means = sum(holds(update.value, mean.ref.array) for mean in self.sums.means) > 1
        if not (self.q and isinstance(update, updates.Root) and (weighs_means or holds(update.value, *centred))):
            return None
        slope = None if update.coefficients or self._within(update) else self.q.slope(target)
        if slope is None or degree(line := _in_lowest_terms(slope, target), [target.array]) != 1:
            return None
        parts = replaced(line, {target: S.Zero}), -derivative(line, [target.array], lambda _: S.One)
        top, bottom = (Add(*(self._counted(term, target) for term in Add.make_args(part))) for part in parts)
        top, bottom = (simplest(forms.legible(part)) for part in (top, bottom))
        return None if holds(top / bottom, target.array) else Direct(target, top / bottom, update.terms, update.slope)

    def _counted(self, term: Expr, target: Ref) -> Expr:
        """Writes a sum whose terms are all alike as a multiple of one."""
        outside, inside = _split(term, target)
        return upright(outside) * forms.with_constants_counted(self.sums.with_counts(inside))

    def _within(self, update: Update) -> list[Intercept]:
        """Returns the intercepts whose squares hold the update's target, and had left Q when it was solved for."""

        def has_left(intercept: Intercept) -> bool:
            if not isinstance(update, Intercept):
                return holds(intercept.terms, *update.arrays)
            is_same_array = intercept.target.array == update.target.array
            return update.target in refs(intercept.value) if is_same_array else holds(intercept.value, *update.arrays)

        if isinstance(update, Ascent) or isinstance(update, System) and update.on_rows:
            return []
        return [intercept for intercept in self.intercepts if intercept is not update and has_left(intercept)]

    def profiled(self, update: Update) -> list[Formula]:
        """Returns the formulas that are put into the update's equations."""
        if isinstance(update, Formula):
            return [] if self.as_told(update) is not update else list(self._within(update))
        indirect = (intercept for formula in update.profiled for intercept in self._within(formula))
        return [*update.profiled, *self._within(update), *indirect]

    def kept_in(self, system: System, *equations: Equation) -> list[Formula]:
        """Returns those of the formulas whose targets the equations still have by name."""
        return [f for f in system.profiled if any(holds(equation.sides[1], *f.arrays) for equation in equations)]

    def given(self, update: Update) -> tuple[Definition, ...]:
        """Returns the solutions that are put into the update's equations, in the order of the algorithm."""
        profiled = self.profiled(update)
        return tuple(self._solution(other) for other in self.order if isinstance(other, Formula) and other in profiled)

    def root(self, update: Formula) -> tuple[Definition, ...]:
        return self._solution(update), *self.given(update)

    def _solution(self, update: Formula) -> Definition:
        value = self.sums.written_out(self.as_told(update).value)
        top, bottom = map(simplest, fraction(value)) if self.q and isinstance(update, updates.Root) else (value, 1)
        return Definition(update.target, min(value, top / bottom, key=letters))

    def assignment(self, update: Formula) -> Equation:
        return Equation(sides=(update.target, self._solution(update).value), relations="←", axes=axes_of(update))

    def briefly(self, update: Formula) -> Equation:
        """Returns the assignment, with its sums by their names if it is long or repeats itself without those."""
        full, named = self.assignment(update), self.in_sums(self.as_told(update))
        is_long = letters(full.sides[1]) > LONG_UPDATE and holds(named, *(d.ref.array for d in self.sums.squares))
        repeats = Counter(node for node in preorder_traversal(full.sides[1]) if isinstance(node, nodes.Rows))
        is_quadratic = isinstance(update, updates.Root) and update.coefficients
        is_named = is_long or is_quadratic or max(repeats.values(), default=0) > 2
        return replace(full, sides=(update.target, named)) if is_named else full

    def in_sums(self, update: Formula, side: int = 1) -> Expr:
        """Returns the value in the statistics. Of a quadratic's roots, the side -1 gives the one that is rejected."""
        if not (isinstance(update, updates.Root) and update.coefficients):
            return self.sums.plain(update.rejected if side < 0 and isinstance(update, updates.Root) else update.value)
        a, b, c = map(self.sums.plain, update.coefficients)
        if minus_signs(-a) < minus_signs(a):  # so that the denominator has no minus sign
            a, b, c, side = -a, -b, -c, -side
        root = -side * sqrt(Terms(b**2, -4 * a * c))
        terms = (root, -b) if side < 0 and not minus_signs(b)[0] else (-b, root)
        return Ratio(Terms(*terms), 2 * a)

    def reads(self, update: Update) -> list[Array]:
        """Returns the other parameters that the update's new value depends on."""
        if isinstance(update, Formula):
            exprs = [self._solution(update).value]
        else:
            exprs = [_without_shared_factors(slope) for _, slope in update.equations]
        exprs += [definition.value for definition in self.sums.needed_by(*exprs)]
        return list(dict.fromkeys(a for expr in exprs for a in arrays(expr, "param") if a not in update.arrays))

    def slope(self, system: System, entry: Ref, in_sums: Expr) -> Expr:
        """Returns a derivative as a sum over the rows where that is the shorter way, and else in the statistics."""
        is_whole = not (self.given(system) or system.on_rows or isinstance(system, Ascent))
        on_rows = self.q.slope(entry) if self.q and is_whole else None
        slope = forms.data_first(self.sums.written_out(forms.legible(in_sums))) if on_rows is None else on_rows
        return min(map(simplest, (slope, self.sums.with_last_class(slope))), key=letters) if self.q else slope

    def has_counts(self, system: System) -> bool:
        """Tells whether the rows enter the system only by sums at nodes that they all share."""
        return any(self.nodes & free(statistic.ref) for statistic in self.sums.needed_by(self.sums.plain(system.terms)))

    def equations(self, system: System, goal: Expr, *, on_rows: bool = False) -> list[Equation]:
        given, slopes = self.given(system), {}
        for entry, in_sums in self._slopes(system)[: FIRST_FEW if self.unprinted(system) else None]:
            if self.q and self.has_counts(system) and not on_rows:
                slopes[entry] = simplest(forms.legible(self.sums.plain(in_sums)))
                continue
            slope = self.slope(system, entry, in_sums)
            # What was put in is at its maximum, so that it may as well be held fixed.
            is_long = given and not system.on_rows and letters(slope) > LONG_SLOPE
            slopes[entry] = self._by_name(self.q.slope(entry) or slope if self.q and is_long else slope, entry)
        named, matrices = self.with_matrices_named(Tuple(*slopes.values()))
        slopes = dict(zip(slopes, named))
        where = (*matrices, *self._shorthands_for(list(slopes.values()))) if self.q else ()
        names = {-short.value: -short.ref for short in where} | {short.value: short.ref for short in where}
        return [
            equal(Slope(goal, entry), slope.xreplace(names), *self._zero(entry), given=given, where=where)
            for entry, slope in slopes.items()
        ]

    def with_matrices_named(self, expr: Expr) -> tuple[Expr, tuple[Definition, ...]]:
        """Names each matrix exponential in a likelihood that has nothing hidden, and returns those definitions too."""
        used = {}

        def rule(node: Expr) -> Expr:
            if not isinstance(node, nodes.Expm) or free(node.body) - {ROW, *node.bound}:
                return node
            if node.matrices[1:] and not isinstance(node.matrices[-1], Direction):
                return node
            axes = [Index(letter, node.bound[0].size) for letter in "ij"]
            value = nodes.Expm(rename(node.body, dict(zip(node.bound, axes))), *axes, *axes)
            if value not in self.shorthands:
                self.shorthands[value] = self.names.define("#shorthand", Look("P"), value, axes, is_symmetric=False)
            used[value] = self.shorthands[value]
            entry = rename(used[value].ref, dict(zip(axes, node.position)))
            if not node.matrices[1:]:
                return entry
            scalar = scalar_and_matrix(node.body, node.bound)[0]  # the chain rule has put it in front
            return Change(scalar * node, entry, node.matrices[-1].args[1]) / scalar

        return rewrite(expr, rule) if self.q and not self.q.derivation.joint.hidden else expr, tuple(used.values())

    def _by_name(self, slope: Expr, entry: Ref) -> Expr:
        """Marks the directions that are derivatives of a named matrix. One formula then serves all the entries."""

        def rule(node: Expr) -> Expr:
            if not (isinstance(node, nodes.MatrixFunction) and len(node.matrices) == 2):
                return node
            matrix, direction = scalar_and_matrix(node.body, node.bound)[1], node.matrices[1]
            named = (d.value.at(*node.bound) for d in self.model.derived if len(d.value.axes) == 2)
            is_named = matrix in named and direction == partial(matrix, entry)
            return node.func(node.body, Direction(direction, entry), *node.args[2:]) if is_named else node

        return rewrite(slope, rule) if self.q and slope.has(nodes.MatrixFunction) else slope

    def _zero(self, entry: Ref) -> list[int]:
        return [] if self.model.param(entry.array.name).domain.condition else [0]

    def _shorthands_for(self, slopes: list[Expr]) -> tuple[Definition, ...]:
        """Names each probability, and each long argument of a function, that the slopes would repeat."""
        counts = Counter(part for slope in slopes for part in _nameable(slope) if arrays(part, "param"))
        repeated = {part: (count - 1) * letters(part) for part, count in counts.items() if count > 1}
        named = [part for part, saving in repeated.items() if saving >= SAVING or isinstance(part, Logistic)]
        named = [part for part in named if not any(other != part and other.has(part) for other in named)]
        for part in (part for part in named if part not in self.shorthands):
            look = Look("P" if isinstance(part, Logistic) else "ζ")
            self.shorthands[part] = self.names.define("#shorthand", look, part)
        return tuple(self.shorthands[part] for part in named)

    def unprinted(self, system: System) -> list[Ref]:
        entries = [entry for entry, _ in self._slopes(system)]
        return entries[FIRST_FEW:] if len(entries) > MANY_EQUATIONS else []

    def _by_class(self, equation: tuple[Ref, Expr]) -> tuple[Ref, Expr]:
        """Renames an equation's classes to the letters that they have in Q."""
        entry, slope = equation
        uses = (ref for term in self.terms for ref in refs(term.body) if ref.array == entry.array)
        pairs = zip(entry.indices, next(uses, entry).indices)
        names = {index: used for index, used in pairs if isinstance(used, Index) and used.kind == "class"}
        letters = {index.name for index in (*names.values(), *free(entry) - set(names))}
        if len(letters) != len(free(entry)):  # two indices would look alike
            return equation
        return rename(entry, names), rename(slope, names)

    def _slopes(self, system: System) -> list[tuple[Ref, Expr]]:
        """Returns each entry with its slope. An array that is read at fixed places, as b[2], has one for each."""
        slopes = []
        for entry, slope in map(self._by_class, system.equations):
            slope = self._by_name(slope, entry)
            rest = slope.replace(Direction, lambda *_: S.One)
            deltas = [node.args for node in walk(rest) if isinstance(node, nodes.Delta) and not arrays(node)]
            fixed = ordered(i for a, b in deltas if a.is_Integer != b.is_Integer for i in free(a + b) & free(entry))
            for case in forms.every_case(self.model, fixed, MOST_ENTRIES):
                if (value := rename(slope, case)) != 0:
                    slopes.append((rename(entry, case), value))
        return slopes
