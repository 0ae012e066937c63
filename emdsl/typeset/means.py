"""The posterior means of inner latents, which the code leaves as formulas in the means of outer ones."""

from dataclasses import replace
from functools import cached_property, reduce
from itertools import combinations

from sympy import Add, Expr, S, expand

from emdsl.algebra.indices import free, over_groups, refs, rewrite
from emdsl.algebra.length import length
from emdsl.algebra.nodes import Groups, Node, Rows
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref
from emdsl.derive.definitions import Definition, Names, inlined
from emdsl.derive.e_step import EStep
from emdsl.derive.elimination.normal.blocks import Blocks
from emdsl.derive.elimination.normal.stacks import Layered
from emdsl.derive.elimination.operations import Factorise, Operation
from emdsl.derive.elimination.protocol import Spread
from emdsl.typeset.forms import with_alike_dummies
from emdsl.typeset.formulas.phrases import PosteriorCovariance
from emdsl.typeset.simplest import letters, simplest, upright


def earlier_copies(*operations: Operation) -> list[Definition]:
    """Returns the covariances among earlier states, which the code copies to each row, as entries of those rows."""
    copies = []
    for links in (operation.links for operation in operations if isinstance(operation, Factorise)):
        by_sides = {link.sides: link.covariance for link in links}
        for ((a, back), (b, further)), copy in by_sides.items():
            if (lag := min(back, further)) and (home := by_sides.get(((a, back - lag), (b, further - lag)))):
                copies.append(Definition(copy, home.array[(*copy.indices[:-1], ROW - lag)]))
    return copies


def _is_one_number(step: Blocks) -> bool:
    return not (step.stack.axes or step.patterns) and step.scale == 1


class InnerMeans:
    def __init__(self, e_step: EStep) -> None:
        self.by_rest: dict[Array, Definition] = {}  # by the mode, or the mean when the outer latents are zero
        self.gains: list[Definition] = []  # of single numbers, each before what it is made of
        self.levels = [step for step in e_step.steps if isinstance(step, Blocks) and _is_one_number(step)]
        self.is_all_levels = len(self.levels) == len(e_step.steps)
        skews = dict(zip(e_step.laplace.modes.values(), e_step.laplace.skew.solutions)) if e_step.laplace else {}
        self.skews = [skew.array for skew in skews.values()]
        for mode, skew in skews.items():
            look = replace(mode.array.look or Look(), accent="hat")
            self.by_rest[mode.array] = Names().define(f"#mean {mode.array.name}", look, mode + skew, mode.indices)
        self.copies = earlier_copies(*(operation for step in e_step.steps for operation in step.operations))
        for step in reversed(e_step.steps):
            if not isinstance(step, Blocks) or not step.gains or step.patterns:
                continue
            self.gains += [] if step.stack.axes else [*step.gains.values(), step.variance, step.precision]
            for unknown, at_rest in zip(step.means, step.mean_definitions[-len(step.means) :]):
                look, value = Look(unknown.array.name, accent="hat"), self.named(e_step.means[unknown])
                mean = Names().define(f"#mean {look.letter}", look, value, unknown.entry.indices, is_symmetric=False)
                if mean.ref.indices == at_rest.ref.indices:
                    self.by_rest[at_rest.ref.array] = mean

    @cached_property
    def variances(self) -> dict[Expr, Expr]:
        """The posterior variances of nested numbers and of their sum, and their covariances."""
        if not (self.by_rest and self.is_all_levels):
            return {}
        spreads: list[Spread] = [level.linear for level in self.levels]
        spread = reduce(Layered, spreads)
        latents = [unknown.entry for level in self.levels for unknown in level.means]
        pairs = [*((w, w) for w in latents[:-1]), *combinations(latents[::-1], 2), (Add(*latents),) * 2]
        return {PosteriorCovariance(*pair): spread.covariance(*pair) for pair in pairs}

    def named(self, expr: Expr) -> Expr:
        """Writes each mean by its name, wherever that is shorter."""
        if not self.by_rest:
            return expr
        return with_alike_dummies(rewrite(rewrite(expr, self._named_in), self._with_skews_squared))

    def _with_skews_squared(self, node: Expr) -> Expr:
        """Gathers the terms in δ that Laplace's approximation takes off a quadratic's mean, which are one square."""
        zeros = {ref: S.Zero for ref in refs(node) if ref.array in self.skews}
        if not (zeros and node.is_Add and node.is_polynomial(*zeros)) or node.has(Node):
            return node
        rest = node.xreplace(zeros)
        return min(node, rest + upright(expand(node - rest).factor()), key=letters)

    def without_gains(self, expr: Expr) -> Expr:
        """Joins the sums over inner groups in a precision or a slope, and puts in their gains, if that is shorter."""
        sums = {part: expr.coeff(part) for part in expr.atoms(Rows, Groups)}
        rest = expr - Add(*(part * factor for part, factor in sums.items()))
        places = {part.args[1:] for part in sums if isinstance(part, Groups)}
        if not self.gains or len(places) != 1 or len({part.args[-1] for part in sums}) > 1 or rest.has(Rows, Groups):
            return expr
        inner, outer = places.pop()
        bodies = {part: self._added(part.args[0], inner) if isinstance(part, Rows) else part.args[0] for part in sums}
        each = Add(*(factor * bodies[part] for part, factor in sums.items()))
        return min(expr, rest + over_groups(simplest(inlined(each, *self.gains)), inner, outer), key=letters)

    def _added(self, body: Expr, group: Index) -> Expr:
        """Sums over a group's rows. The sum of its residuals is known from its mean, where its slope is zero."""
        for level in (level for level in self.levels if level.shift.ref.indices == (group,)):
            for residuals in (part for part in level.shift.value.atoms(Rows) if ROW in free(part.args[0])):
                cell = next((ref for ref in refs(residuals) if ref.indices == (ROW,)), None)
                weight, slope = level.shift.value.coeff(residuals), residuals.args[0].diff(cell) if cell else 0
                share = body.diff(cell) / slope if weight != 0 and slope in (1, -1) else S.Zero
                if ROW not in free(share) | free(left := expand(body - share * residuals.args[0])) and share != 0:
                    shift = level.mean_definitions[0].ref * level.precision.ref
                    return share * (residuals + (shift - level.shift.value) / weight).expand() + left * Rows(1, group)
        return Rows(body, group) if ROW in free(body) else body * Rows(1, group)

    def _named_in(self, node: Expr) -> Expr:
        for ref in (term.as_coeff_Mul()[1] for term in node.args) if isinstance(node, Add) else ():
            if isinstance(ref, Ref) and (mean := self.by_rest.get(ref.array)):
                entry = mean.ref.array[ref.indices]
                node = min(node, with_alike_dummies(node.xreplace({ref: entry + ref - mean.at(entry)})), key=length)
        return node
