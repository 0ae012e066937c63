"""Equal forms of the derivation's expressions that read better on paper."""

from sympy import Add, Expr, Mul, S

from emdsl.algebra import nodes
from emdsl.algebra.indices import arrays, free, holds, rename, rewrite, summands, total, walk
from emdsl.algebra.plates import over_units, unit_of
from emdsl.algebra.separate import separate
from emdsl.algebra.symbols import ROW, Array, Index, Ref
from emdsl.algebra.vectors import LONG_SUM
from emdsl.derive.definitions import Definition, inlined
from emdsl.derive.derivation import Derivation
from emdsl.derive.statistics import Moments
from emdsl.derive.updates import Formula


def collected(expr: Expr, array: Array) -> Expr:
    """With like terms in the array brought together: T log(p) + (N - T) log(1 - p)."""
    if isinstance(expr, nodes.Over):
        return total(collected(expr.body, array), *expr.bound)
    if expr.has(nodes.Binder):
        return Add(*(collected(term, array) for term in expr.args)) if isinstance(expr, Add) else expr
    if not holds(expr, array):
        return expr
    parts: dict[Expr, list[Expr]] = {}
    for piece in separate(expr, lambda e: holds(e, array), lambda e: arrays(e) != (array,)):
        number, inner = (piece.inner * piece.mixed).as_coeff_Mul()
        parts.setdefault(inner, []).append(number * piece.outer)
    sums = {inner: Add(*outers) for inner, outers in parts.items()}
    falls = {
        inner
        for inner in sums
        if inner.is_Pow and inner.exp == -1 and inner.base.is_Add and inner.base.as_coeff_Add()[0] == 1
    }
    return Add(*(Mul(-1, -outer, inner) if inner in falls else outer * inner for inner, outer in sums.items()))


def under_one_sum(expr: Expr) -> Expr:
    """Sums over the same indices, joined. A sum along a list is written out."""

    def listed(node: Expr) -> Expr:
        is_short = isinstance(node, nodes.Over) and not _is_gathered(node.bound[0])
        cases = by_case(node.body, node.bound[0]) if is_short else []
        return Add(*(total(case, *node.bound[1:]) for _, case in cases)) if cases else node

    expr = rewrite(expr, listed)
    bodies: dict[tuple[Index, ...], list[Expr]] = {}
    for term in Add.make_args(expr):
        sums = [factor for factor in Mul.make_args(term) if isinstance(factor, nodes.Over)]
        bound = sums[0].bound if len(sums) == 1 and free(term).isdisjoint(sums[0].bound) else ()
        bodies.setdefault(bound, []).append(term / sums[0] * sums[0].body if bound else term)
    return Add(*(total(Add(*parts), *bound) for bound, parts in bodies.items()))


def _is_gathered(index: Index) -> bool:
    return bool(index.kind == "plain" and index.size.is_Integer and index.size >= LONG_SUM)


def over_rows_once(expr: Expr) -> Expr:
    """Sums over the rows, joined, with what their terms share in front: the sum of r x (y - mean)."""
    terms = Add.make_args(under_one_sum(expr))
    sums = {
        term: rest for term in terms if isinstance(rest := term.as_coeff_Mul()[1], nodes.Rows) and len(rest.args) == 1
    }
    if len(sums) < 2:
        return Add(*terms)
    bodies = [term.as_coeff_Mul()[0] * own.args[0] for term, own in sums.items()]
    shared = Mul(*set.intersection(*({f for f in Mul.make_args(body) if not f.is_number} for body in bodies)))
    return nodes.Rows(shared * Add(*(body / shared for body in bodies))) + Add(
        *(term for term in terms if term not in sums)
    )


def _over_units(body: Expr, moments: Moments) -> Expr:
    return over_units(body, moments.unit, *moments.levels)


class Statistics:
    """The statistics as sums over rows, and the updates as a textbook gives them."""

    def __init__(self, derivation: Derivation) -> None:
        expectation = derivation.expectation
        self.weights = {a for c in derivation.joint.classes for a in arrays(derivation.posterior.weight({c.index}))}
        sizes = {over_units(S.One, unit): unit.size for unit in derivation.model.units}
        self.sums = [d for d in expectation.sums if d.value not in sizes]
        self.totals = [Definition(d.ref, sizes[d.value]) for d in expectation.sums if d.value in sizes]
        self.squares = [square.definition for square in expectation.residuals]
        self.means: list[Definition] = []
        self.scatters: list[Definition] = []
        for moments in expectation.moments:
            count = _over_units(moments.weight, moments)
            count = self.plain(next((d.ref for d in expectation.sums if d.value == count), count))
            for feature, mean in zip(moments.features, moments.means):
                self.means.append(Definition(mean, _over_units(moments.weight * feature.value, moments) / count))
            for a, b, scatter in moments.scatters:
                left, right = (moments.features[i].value - moments.means[i] for i in (a, b))
                right = rename(right, dict(zip(filter(None, [moments.features[b].axis]), scatter.indices[-1:])))
                self.scatters.append(Definition(scatter, _over_units(moments.weight * left * right, moments)))

    def plain(self, expr: Expr) -> Expr:
        """With N for the number of rows, which is also what the classes' counts add up to."""

        def whole(term: Expr) -> Expr:
            if not (isinstance(term, nodes.Over) and isinstance(term.body, Ref) and len(term.bound) == 1):
                return term
            value = inlined(term.body, *self.sums)
            weight = value.args[0] if isinstance(value, nodes.Rows) and len(value.args) == 1 else value
            weight = weight.body if isinstance(weight, nodes.Over) else weight
            if not isinstance(weight, Ref) or weight.array not in self.weights or free(value) != set(term.bound):
                return term
            is_over_classes = term.bound[0].size in {index.size for index in free(weight) if index.kind == "class"}
            unit = ROW if isinstance(value, nodes.Rows) else unit_of(weight.indices)
            return unit.size if is_over_classes else term

        def rule(node: Expr) -> Expr:
            parts = summands(node) if isinstance(node, nodes.Over) else []
            return Add(*map(whole, parts)) if any(whole(part) != part for part in parts) else node

        return rewrite(inlined(expr, *self.totals), rule)

    def written_out(self, expr: Expr) -> Expr:
        """In terms of the rows, except for counts, and for the moments of a regression."""
        sums = [d for d in self.sums if d.ref.array.look and d.ref.array.look.letter != "N"]
        is_regression = (
            holds(expr, *(d.ref.array for d in self.scatters))
            or len(arrays(expr, "statistic")) > 1
            and bool(arrays(expr, "param"))
        )
        weights = [d for d in sums if d.ref.array.look and d.ref.array.look.letter != "U"]
        return inlined(self.plain(expr), *self.squares, *([] if is_regression else self.means), *weights)

    def update(self, formula: Formula) -> Expr:
        return self.written_out((formula.unexpanded or formula).value)

    def needed_by(self, *exprs: Expr) -> list[Definition]:
        """The statistics that these mention, directly or not, in the order in which they can be worked out."""
        wanted, found = {array for expr in exprs for array in arrays(expr)}, []
        for definition in reversed([*self.sums, *self.means, *self.scatters, *self.squares]):
            if definition.ref.array in wanted:
                found.append(definition)
                wanted |= set(arrays(definition.value))
        return found[::-1]


def by_case(expr: Expr, index: Index) -> list[tuple[int, Expr]]:
    """The expression for each value of an index that picks from a list; nothing if it does not."""
    picks = [node for node in walk(expr) if isinstance(node, nodes.Pick) and node.args[0] == index]
    return [(value, rename(expr, {index: value})) for value in range(1, len(picks[0].args))] if picks else []
