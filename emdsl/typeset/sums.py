"""The statistics as sums over rows, and the updates as a textbook gives them."""

from dataclasses import replace

from sympy import Add, Expr, S

from emdsl.algebra import nodes
from emdsl.algebra.indices import arrays, free, holds, refs, rename, replaced, rewrite, summands
from emdsl.algebra.plates import FIRST, LATER, is_place, over_units, unit_of
from emdsl.algebra.symbols import ROW, Ref
from emdsl.derive.definitions import Definition, inlined
from emdsl.derive.derivation import Derivation
from emdsl.derive.statistics import Moments
from emdsl.typeset.forms import as_list, guards_of, over_rows_once, sifted, through_rows
from emdsl.typeset.formulas.shapes import Nth
from emdsl.typeset.gaps import by_row
from emdsl.typeset.means import InnerMeans


class Sums:
    def __init__(self, derivation: Derivation, *, for_lesson: bool = False) -> None:
        self.for_lesson = for_lesson  # and not for the comments of the code, which follow the code's own forms
        self.model, expectation = derivation.model, derivation.expectation
        self.weights = {a for c in derivation.joint.classes for a in arrays(derivation.e_step.weight({c.index}))}
        tables = (step.conditional for step in derivation.e_step.steps if step.conditional is not None)
        self.pairs = {r.array for r in tables if len(r.indices) == 2 and self.model.known_size(r.indices[0].size) == 2}
        self.classes = [index for c in derivation.joint.classes for index in (c.previous, c.index)]
        self.sizes = {over_units(S.One, unit): unit.size for unit in self.model.units}
        if not self.model.group:
            self.sizes |= dict.fromkeys(map(nodes.Rows, (LATER, nodes.Masked(LATER, S.One))), ROW.size - 1)
        self.inner = InnerMeans(derivation.e_step)
        self.aliases = list(self.inner.copies) if for_lesson else []  # of arrays that need no name, or fewer indices
        self.sums: list[Definition] = []
        self.means: list[Definition] = []
        self.scatters: list[Definition] = []
        self.squares: list[Definition] = []
        for definition in expectation.sums:
            self._add(definition, self.sums)
        for moments in expectation.moments:
            count = _over_units(moments.weight, moments)
            self._add_moments(moments, next((d.ref for d in expectation.sums if d.value == count), count))
        for square in expectation.residuals:
            self._add(square.definition, self.squares)

    def _add_moments(self, moments: Moments, count: Expr) -> None:
        values = [_anywhere(feature.value) for feature in moments.features]
        for value, mean in zip(values, moments.means):
            self._add(Definition(mean, _over_units(moments.weight * value, moments) / count), self.means)
        for a, b, scatter in moments.scatters:
            left, right = (values[i] - moments.means[i] for i in (a, b))
            right = rename(right, dict(zip(filter(None, [moments.features[b].axis]), scatter.indices[-1:])))
            self._add(Definition(scatter, _over_units(moments.weight * left * right, moments)), self.scatters)

    def _add(self, definition: Definition, kind: list[Definition]) -> None:
        ref, value = definition.ref, by_row(definition.value)
        value = sifted(self.inner.named(value) if self.for_lesson else value, ["const"])
        for groups in self.model.units[:-1]:
            value = through_rows(value, groups)
        value = self.plain(replaced(over_rows_once(value), self.sizes))
        if isinstance(value, nodes.Rows) and not self.model.group and not value.args[1:]:
            guard, body = guards_of(value.args[0], ROW)
            value = rename(body, {ROW: Nth(1)}) if guard == FIRST else value
        same = next((other.ref for other in kind if other.value == value), None)
        is_no_sum = kind is not self.squares and not value.has(nodes.Rows, nodes.Over)
        stand_in = value if is_no_sum else same if same is not None else self._narrowed(ref, value)
        if stand_in != ref:
            self.aliases.append(Definition(ref, stand_in))
        if same is None and not is_no_sum:
            kind.append(Definition(stand_in, value))

    def _narrowed(self, ref: Ref, value: Expr) -> Ref:
        """Returns the statistic without the indices that its value does not depend on.

        Classes are in the model's order, and a count has the column before the label, as p_kdc has.
        """
        columns = {variable.axis for variable in self.model.observed}
        indices = [index for index in ref.indices if index in free(value)]
        if set(classes := [index for index in indices if index.kind == "class"]) <= set(self.classes):
            indices = [*sorted(classes, key=self.classes.index), *(i for i in indices if i not in classes)]
        if ref.array.look and ref.array.look.letter == "N":
            indices.sort(key=lambda index: index.kind == "plain" and index not in columns)
        if tuple(indices) == ref.indices:
            return ref
        mirrored = ref.array.mirrored if ref.array.mirrored is None else len(indices) - 2
        is_pair = set(ref.indices[-2:]) <= set(indices)
        return replace(ref.array, name=f"{ref.array.name}_", mirrored=mirrored if is_pair else None)[indices]

    def plain(self, expr: Expr) -> Expr:
        """Puts in the aliases, and N for the number of rows, which is also what the classes' counts add up to."""

        def rule(node: Expr) -> Expr:
            if isinstance(node, nodes.Over) and isinstance(node.body, nodes.Pick) and node.bound == node.body.args[:1]:
                return Add(*node.body.args[1:])
            if isinstance(node, Add):
                return as_list(self.model, node)
            parts = summands(node) if isinstance(node, nodes.Over) else []
            return Add(*map(self._added_up, parts)) if any(self._added_up(part) != part for part in parts) else node

        return rewrite(inlined(by_row(expr), *self.aliases), rule)

    def _added_up(self, term: Expr) -> Expr:
        if not (isinstance(term, nodes.Over) and isinstance(term.body, Ref) and len(term.bound) == 1):
            return term
        value = next((known.value for known in self.sums if known.ref.array == term.body.array), term.body)
        is_over_rows = isinstance(value, nodes.Rows) and len(value.args) == 1
        guard, weight = guards_of(value.args[0], ROW) if is_over_rows else (S.One, value)
        weight = weight.body if isinstance(weight, nodes.Over) and weight.bound[-1].kind != "plain" else weight
        if not isinstance(weight, Ref) or weight.array not in self.weights or free(term.body) != set(term.bound):
            return term
        if term.bound[0].size not in {index.size for index in free(weight) if index.kind == "class"}:
            return term
        if weight.indices[-1] == Nth(1):
            return S.One
        return (ROW if is_over_rows else unit_of(weight.indices)).size if guard == 1 else term

    def written_out(self, expr: Expr) -> Expr:
        """Replaces statistics by sums over the rows, except for counts and the moments of a regression."""
        expr = self.plain(expr)
        has_scatter = holds(expr, *(d.ref.array for d in self.scatters))
        is_regression = has_scatter or len(arrays(expr, "statistic")) > 1 and bool(arrays(expr, "param"))
        weights = [d for d in self.sums if d.ref.array.look and d.ref.array.look.letter not in "NU"]
        for definition in (*self.squares, *([] if is_regression else self.means), *weights):
            expr = inlined(expr, definition) if _keeps_its_levels(definition.ref, expr) else expr
        return expr

    def with_counts(self, expr: Expr) -> Expr:
        """Names the sums in an expression that are counts."""
        counts = {d.value: d.ref for d in self.sums if d.ref.array.look and d.ref.array.look.letter == "N"}
        return replaced(expr, self.sizes | counts)

    def with_last_class(self, expr: Expr) -> Expr:
        """Writes the first of two responsibilities as one less the second."""
        firsts = (ref for ref in refs(expr) if ref.array in self.pairs and ref.indices[0] == 1)
        return replaced(expr, {ref: 1 - ref.array[2, ref.indices[1]] for ref in firsts})

    def needed_by(self, *exprs: Expr) -> list[Definition]:
        """Returns the statistics that the expressions read, directly or not, in an order to work them out in."""
        wanted, needed = {array for expr in exprs for array in arrays(expr)}, []
        for definition in reversed([*self.sums, *self.means, *self.scatters, *self.squares]):
            if definition.ref.array in wanted:
                needed.append(definition)
                wanted |= set(arrays(definition.value))
        return needed[::-1]


def _anywhere(feature: Expr) -> Expr:
    """Returns the feature without its condition on the row's place, which its weight has too."""
    return feature.args[1] if isinstance(feature, nodes.Masked) and is_place(feature.args[0]) else feature


def _keeps_its_levels(statistic: Ref, expr: Expr) -> bool:
    """Whether a sum over a level's rows is used only with that level's own index, as writing it out needs."""
    uses = (zip(statistic.indices, ref.indices) for ref in refs(expr) if ref.array == statistic.array)
    return all(index == used for pairs in uses for index, used in pairs if index.kind == "lookup")


def _over_units(body: Expr, moments: Moments) -> Expr:
    return over_units(body, moments.unit, *moments.levels)
