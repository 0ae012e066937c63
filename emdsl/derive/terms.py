"""The log joint of one row, as a list of terms.

A discrete latent becomes an index, so that `mu[z]` is `mu[k]` under class k. Where an index does more than choose an
entry, as in `[-1, 1][z] * m`, the line is written out once for each of its values.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

import sympy
from sympy import Add, Expr, Mul, S

from emdsl.algebra.differences import paired
from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.functions import Log
from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import (
    all_indices,
    arrays,
    children,
    free,
    holds,
    rebuild,
    refs,
    rename,
    rewrite,
    substitute,
    summands,
    total,
    walk,
)
from emdsl.algebra.length import length
from emdsl.algebra.nodes import (
    Binder,
    Condition,
    Delta,
    Expm,
    Masked,
    MatrixFunction,
    Over,
    Pick,
    Require,
    Seen,
)
from emdsl.algebra.plates import FIRST, Plates, from_row
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref, lag_of, ordered
from emdsl.derive.densities import check_integrable, log_density_of
from emdsl.derive.joint import (
    Behind,
    Class,
    Continuous,
    Joint,
    Tally,
    Term,
    TrueValue,
    When,
    becomes_latent,
    plates_of_unknown,
    unless_fixed,
)
from emdsl.derive.rotations import diagonalised
from emdsl.derive.shapes import Shape, shape_of
from emdsl.derive.truncation import hidden_sums, log_complete
from emdsl.errors import ModelError, Span
from emdsl.language.laws import Law, Markov, Tensor, Truncated, index_over
from emdsl.language.model import limits
from emdsl.language.model.ir import Model
from emdsl.language.model.origins import Threshold
from emdsl.language.model.variables import Variable

SMALL = 8  # a class used as a number is written out if it has no more values than this
SHORT = 150  # and if its cases have no more parts than this in all
FEW_CASES = 32  # the most joint values that are written out, of classes with separate effects


def log_joint(model: Model, missing: Collection[str], as_recorded: Collection[str] = ()) -> Joint:
    """Returns the log joint. What lies behind an outcome is an unknown if it can be, unless that is `as_recorded`."""
    builder = _Builder(model, missing, as_recorded)
    terms = tuple(term for variable in model.variables if variable.kind != "data" for term in builder.terms(variable))
    lookups = tuple(builder.lookups.values())
    return Joint(terms, tuple(builder.classes.values()), tuple(builder.continuous), lookups)


class _Builder:
    def __init__(self, model: Model, missing: Collection[str], as_recorded: Collection[str]) -> None:
        self.model, self.missing, self.as_recorded = model, missing, as_recorded
        self.classes: dict[Ref, Class] = {}
        self.continuous: list[Continuous] = []
        self.lookups: dict[Ref, tuple[Index, Expr]] = {}
        self.variables = {variable.array: variable for variable in model.variables}
        self.labelled = {latent.array for latent in model.latents if model.labelled_by(latent)}
        self.split: set[Array] = set()  # discrete vectors whose entries are enumerated together
        self.letters = {index.name for v in model.variables for index in all_indices(v.entry, *v.inputs)}
        for variable in model.variables:
            if variable.kind == "latent" or variable.name in missing and becomes_latent(model, variable):
                self._declare(variable)

    def _plates(self, variable: Variable, with_axis: bool) -> Plates:
        units = self.model.plates(variable)
        return (*units, variable.axis) if variable.axis and with_axis else units

    def _index(self, variable: Variable, kind: str) -> Index:
        assert variable.states
        size = variable.states[1]
        wanted = "k" if kind == "class" else index_over(size).name
        letter = next(c for c in (wanted, *"jlmsuvw", f"k{len(self.letters)}") if c not in self.letters)
        self.letters.add(letter)
        return Index(letter, size, "class" if kind == "class" else "lookup", variable.name)

    def _declare(self, variable: Variable) -> None:
        assert variable.law
        check_integrable(self.model, variable)
        if not variable.states:
            self.continuous.append(Continuous.of(self.model, variable))
            return
        entries, plates = [variable.entry], plates_of_unknown(self.model, variable)
        if variable.axis and variable.axis not in plates:
            self.split.add(variable.array)
            entries = [rename(variable.entry, {variable.axis: i}) for i in self._values(variable.axis, variable.span)]
        for entry in entries:
            index = self._index(variable, "class")
            previous = self._index(variable, "class") if variable.is_chain else None
            self.classes[entry] = Class(variable, entry, index, plates, previous)
        states = Mul(*(self.model.known_size(c.index.size) or 1 for c in self.classes.values()))
        if states > limits.MAX_STATES:
            cause = (
                f"with {variable.name}, the discrete unknowns have over {limits.MAX_STATES:,} joint values, the limit"
            )
            raise ModelError(variable.span, cause)

    def _values(self, index: Index, span: Span) -> range:
        size = self.model.known_size(index.size)
        if size is None or size > limits.MAX_CASES:
            cause = f"this line has to be written out for each of the {index.size} values of an index"
            raise ModelError(span, cause, f"That needs a const size, of at most {limits.MAX_CASES}.")
        return range(1, size + 1)

    def terms(self, variable: Variable) -> Iterator[Term]:
        law, enumerated = variable.law, [c for c in self.classes.values() if c.variable is variable]
        assert law
        if isinstance(law, Markov):
            k, j = enumerated[0].index, enumerated[0].previous
            # In a first row, t - previous(t) may be negative, and its exponential has no log.
            moves = Masked(from_row(1) if variable.lagged and law["A"].body.has(Expm) else 1, Log(law["A"].at(j, k)))
            yield from self._terms(variable, Masked(FIRST, Log(law["start"].at(k))) + moves)
        else:
            recorded = self._recorded(variable, law)
            yield from self._completed(variable, recorded) or recorded
        for hidden in enumerated if variable.kind == "observed" else ():
            agrees = Masked(Seen(hidden.entry), Require(Delta(hidden.entry, hidden.value)))
            yield Term(variable, hidden.plates, (), rename(agrees, {ROW: variable.unit}))

    def _recorded(self, variable: Variable, law: Law) -> tuple[Term, ...]:
        censoring, y = variable.censoring, variable.entry
        if not censoring:
            return tuple(self._terms(variable, log_density_of(law, variable)))
        tests = [rename(test, {ROW: variable.unit}) for test in (censoring.is_exact(y), *censoring.windows(y))]
        return _without_needless_tests(self._terms(variable, censoring.log_likelihood(law, y)), tests)

    def _completed(self, outcome: Variable, recorded: tuple[Term, ...]) -> list[Term]:
        """Makes unknowns of what lies behind an outcome, if it can, and returns the terms that the outcome then has."""
        law, y, plates = outcome.law, outcome.entry, self._plates(outcome, outcome.independent)
        # With a continuous latent behind it, the recorded terms may be conjugate, where the two together are not.
        has_latent = any(unknown.variable.array in outcome.parents for unknown in self._integrated)
        is_tied = has_latent or outcome.lagged or outcome.unit != ROW or outcome.kind == "latent"
        is_unknown = outcome.name in self.missing and becomes_latent(self.model, outcome)
        if not law or is_tied or is_unknown or outcome.name in self.as_recorded:
            return []
        if outcome.origin:
            return self._of_origin(outcome, plates, recorded)
        if outcome.censoring and (shape := shape_of(law)):
            array = replace(outcome.array, role="latent", look=Look(outcome.name, accent="star"))
            self.continuous.append(
                TrueValue(outcome, array, plates, outcome, recorded, shape, outcome.censoring.windows(y))
            )
            return list(self._terms(outcome, law.log_density(Tensor(array[y.indices]))))
        if outcome.censoring or not isinstance(law, Truncated) or not (sums := hidden_sums(law, y)):
            return []
        for part in sums:
            mean = tuple(self._terms(outcome, part.mean))
            self.continuous.append(Tally(outcome, part.entry.array, plates, outcome, recorded, mean))
        return list(self._terms(outcome, log_complete(law, y, sums)))

    def _of_origin(self, outcome: Variable, plates: Plates, recorded: tuple[Term, ...]) -> list[Term]:
        """Takes back the latents of which an outcome is a function. EM could not move a cut past those."""
        origin, y, is_seen = outcome.origin, outcome.entry, self._adds_a_term(outcome)
        assert origin
        if isinstance(origin, Threshold):
            (u,), count = origin.latents, self.model.known_size(origin.cuts.shape[0])
            if not count or arrays(origin.cuts.body, "param", "latent"):
                return []
            windows = origin.windows(y, count)
            self.continuous.append(TrueValue(u, u.array, plates, outcome, recorded, Shape(2, False), windows))
        else:
            for part, (formula, _) in zip(origin.latents, origin.moments(y)):
                mean = tuple(self._terms(part, Masked(is_seen, formula)))
                self.continuous.append(Tally(part, part.array, plates, outcome, recorded, mean))
        densities = {latent: latent.law.log_density(latent.draw) for latent in origin.latents if latent.law}
        return [term for latent, log in densities.items() for term in self._terms(latent, Masked(is_seen, log))]

    @property
    def _integrated(self) -> list[Continuous]:
        """The unknowns that later lines depend on. Of an outcome they take what was recorded."""
        return [unknown for unknown in self.continuous if not isinstance(unknown, Behind)]

    def _terms(self, variable: Variable, density: Expr) -> Iterator[Term]:
        plates = self._plates(variable, variable.independent)
        density = Masked(self._adds_a_term(variable), density)
        for unknown in self._integrated:
            density = substitute(density, unknown.variable.array, partial(_as_unknown, unknown, variable))
        if variable.unit != ROW:
            density = self._with_classes(density, variable.span)  # while an observed class is still read by row
            density = rename(density, {ROW: variable.unit})

        chain = self.model.chain
        for part in Add.make_args(density) if variable.is_chain else [density]:
            moves = not holds(part, FIRST.array) if variable is chain else _looks_back_at(variable, chain)
            for when, case in self._cases(part, (), variable):
                bodies = summands(paired(diagonalised(self.model, tidy(case))))
                yield from (Term(variable, plates, when, body, moves) for body in bodies)

    def _adds_a_term(self, variable: Variable) -> Expr:
        """Returns the condition that a line adds a term: each cell that it needs is there, or is an unknown."""
        tests = [from_row(variable.reach)] if variable.reach else []
        for ref in (ref for ref in (variable.entry, *variable.inputs) if ref.array.name in self.missing):
            if not lag_of(ref) and becomes_latent(self.model, self.variables[ref.array]):
                continue
            if variable.kind == "latent":
                cause = f"{variable.name} needs each value of the series {ref.array.name}, which has missing cells"
                raise ModelError(variable.span, cause, "Fill in those cells.")
            columns = [
                index for index in free(ref) if index != ROW and not (variable.independent and index == variable.axis)
            ]
            tests.append(Seen(total(ref, *columns)))
        return Mul(*dict.fromkeys(tests))

    def _cases(self, expr: Expr, when: When, owner: Variable) -> list[tuple[When, Expr]]:
        expr = self._with_lookups(self._with_classes(expr, owner.span))
        index = next(iter(ordered(free(expr) & self._must_unroll(expr))), None)
        if index is None:
            return [(when, expr)]
        cases: list[tuple[When, Expr]] = []
        for value in self._values(index, owner.span):
            case = self._fold(rename(expr, {index: value}))
            if index.kind == "lookup":
                cases += self._cases(Masked(Delta(dict(self.lookups.values())[index], value), case), when, owner)
            else:
                case = _impossible_where_undefined(case) if index.kind == "class" else case
                cases += self._cases(case, (*when, (index, value)), owner)
            if len(cases) > limits.MAX_CASES:
                raise ModelError(
                    owner.span, f"written out, this line has more than {limits.MAX_CASES} cases, the limit"
                )
        return cases

    def _with_classes(self, expr: Expr, span: Span) -> Expr:
        earlier = (chain.before for chain in self.classes.values() if chain.previous)
        values = {latent.entry: latent.value for latent in (*self.classes.values(), *earlier)}

        def rule(node: Expr) -> Expr:
            if isinstance(node, Ref):
                return values.get(node, node)
            if isinstance(node, Over):
                for index in (index for index in node.bound if index in self._must_unroll(node.body)):
                    rest = [other for other in node.bound if other != index]
                    parts = (self._fold(rename(node.body, {index: i})) for i in self._values(index, span))
                    return Add(*(rewrite(total(part, *rest), rule) for part in parts))
            return node

        return self._fold(rewrite(expr, rule))

    def _with_lookups(self, expr: Expr) -> Expr:
        """Turns data that serve as an index into one, or into a sum of indicators if they are no plain column."""
        positions = (position for node in walk(expr) for position in self._positions(node))
        columns = [ref for position in positions for ref in refs(position) if ref.array.role == "data"]
        if not columns:
            return expr
        column = columns[-1]
        variable = self.variables[column.array]
        assert variable.states
        first, size = variable.states
        if column.indices != (ROW,):
            index = index_over(size, expr)
            if not free(column) <= free(expr):
                raise ModelError(variable.span, f"{variable.name} cannot serve as an index inside a dot product")
            chosen = Masked(Delta(column, index + first - 1), self._in_positions(expr, column, index + first - 1))
            return self._with_lookups(self._with_classes(total(chosen, index), variable.span))
        if column not in self.lookups:
            self.lookups[column] = self._index(variable, "lookup"), column - first + 1
        return self._with_lookups(self._in_positions(expr, column, self.lookups[column][0] + first - 1))

    def _positions(self, node: Expr) -> tuple[Expr, ...]:
        """Returns the positions in a node that have to become indices.

        The label in s[home] stays a cell of the row, since a table over the labels of several columns would be huge.
        """
        if isinstance(node, MatrixFunction):
            return node.position
        if not isinstance(node, Ref):
            return node.args[:1] if isinstance(node, Pick) else ()
        label = node.indices[0] if node.array in self.labelled else None
        is_data = isinstance(label, Ref) and label.array in self.variables and not self.variables[label.array].law
        return node.indices[is_data or any(u.is_apart and u.array == node.array for u in self.continuous) :]

    def _in_positions(self, expr: Expr, column: Ref, value: Expr) -> Expr:
        """Replaces the column where it is an index, but not where it is a number."""

        def rule(node: Expr) -> Expr:
            positions = [position.xreplace({column: value}) for position in self._positions(node)]
            if isinstance(node, Pick):
                return Pick(*positions, *node.args[1:])
            return rebuild(node, (*children(node)[: -len(positions)], *positions)) if positions else node

        return rewrite(expr, rule)

    def _must_unroll(self, expr: Expr) -> set[Index]:
        """Returns the indices that do more than choose an entry of an array."""
        unrolled: set[Index] = set()
        numbers: set[Index] = set()  # classes that only stand for a number
        combinations: list[Expr] = []

        @cache
        def visit(node: Expr) -> None:
            if isinstance(node, Ref):
                for position in self._positions(node):
                    if not isinstance(position, Index) or node.array in self.split and position.kind == "plain":
                        unrolled.update(free(position))
            elif isinstance(node, Index):
                if node.kind == "class" and (self.model.known_size(node.size) or SMALL + 1) <= SMALL:
                    numbers.add(node)
            elif not isinstance(node, Require):
                if isinstance(node, Pick):
                    (numbers if _lists_numbers(node) else unrolled).update(free(node.args[0]))
                if isinstance(node, Add | Mul):
                    combinations.append(node)
                for child in node.args[: node.scope] if isinstance(node, Binder) else node.args:
                    visit(child)

        visit(expr)
        numbers -= self._with_separate_effects(combinations, numbers)
        # A switch is always worth it. Many copies of a long line, such as a growth curve, only multiply the work.
        sizes = {index: self.model.known_size(index.size) or 1 for index in numbers}
        unrolled |= {index for index, size in sizes.items() if size <= 2 or size * length(expr) <= SHORT}
        return unrolled - set(self.model.units)

    def _with_separate_effects(self, combinations: list[Expr], classes: set[Index]) -> set[Index]:
        """Writes out many classes as in b1 z1 + b2 z2 + ... or q1^z1 q2^z2 ..., where no two cases are alike."""
        separate: set[Index] = set()
        for whole in combinations:
            effects = [part for part in whole.args if isinstance(whole, Add) or arrays(part, "param")]
            alone = {index for part in effects if len(in_part := free(part) & classes) == 1 for index in in_part}
            if len(alone) > 1 and math.prod(self.model.known_size(index.size) or 1 for index in alone) > FEW_CASES:
                separate |= alone
        return separate

    def _fold(self, expr: Expr) -> Expr:
        """Works out the positions that have become constant, such as `seen_as[3]`."""

        def settled(position: Expr) -> Expr:
            known = not (position.is_Integer or free(position)) and arrays(position) == arrays(position, "const")
            return sympy.Integer(int(evaluate(position, self.model.consts))) if known else position

        def rule(node: Expr) -> Expr:
            if isinstance(node, Ref):
                return rebuild(node, map(settled, node.indices))
            return Pick(settled(node.args[0]), *node.args[1:]) if isinstance(node, Pick) else node

        return rewrite(expr, rule) if arrays(expr, "const") or expr.has(Condition) else expr


def _impossible_where_undefined(log_density: Expr) -> Expr:
    """Makes a branch impossible in the rows where it divides by zero, as a variance s * N does at N = 0."""
    if {sympy.zoo, sympy.nan}.isdisjoint(walk(log_density)):
        return log_density
    if isinstance(log_density, Pick | Masked):
        return log_density.func(log_density.args[0], *map(_impossible_where_undefined, log_density.args[1:]))
    if isinstance(log_density, Add):
        parts = list(map(_impossible_where_undefined, log_density.args))
        return Require(S.Zero) if Require(S.Zero) in parts else Add(*parts)
    return Require(S.Zero)


def _looks_back_at(variable: Variable, chain: Variable | None) -> bool:
    return chain is not None and any(ref.array == chain.array for ref in variable.lagged)


def _without_needless_tests(terms: Iterable[Term], tests: list[Expr]) -> tuple[Term, ...]:
    """Drops the tests from a term that stands under each, as a cumulative hazard does. One of them always holds."""
    kept = list(terms)
    if any(isinstance(test, Mul) for test in tests):
        return tuple(kept)
    for term in [
        masked for masked in kept if isinstance(masked.body, Masked) and tests[0] in Mul.make_args(masked.body.args[0])
    ]:
        rest, body = term.body.args[0] / tests[0], term.body.args[1]
        alike = [replace(term, body=Masked(rest * test, body)) for test in tests]
        if all(sibling in kept for sibling in alike):
            kept = [other for other in kept if other not in alike] + [replace(term, body=Masked(rest, body))]
    return tuple(kept)


def _lists_numbers(pick: Pick) -> bool:
    """Tells whether a class picks from a list such as [-1, 1]."""
    position, *items = pick.args
    return isinstance(position, Index) and position.kind == "class" and all(item.is_number for item in items)


def _as_unknown(unknown: Continuous, user: Variable, ref: Ref) -> Expr:
    if lag_of(ref) and unknown.variable.kind == "observed":
        return ref
    entry, law = unknown.at(ref), unknown.variable.law
    return (
        unless_fixed(law, entry)
        if law and user is not unknown.variable and unknown.variable.kind == "latent"
        else entry
    )
