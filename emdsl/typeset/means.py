"""The posterior means of inner latents, which the code leaves as formulas in the means of outer ones."""

from sympy import Add, Expr, S, expand

from emdsl.algebra.indices import free, over_groups, refs, rewrite
from emdsl.algebra.length import length
from emdsl.algebra.nodes import Groups, Node, Rows
from emdsl.algebra.symbols import ROW, Array, Look, Ref
from emdsl.derive.definitions import Definition, Names, inlined
from emdsl.derive.e_step import EStep
from emdsl.derive.elimination.normal.blocks import Blocks
from emdsl.derive.elimination.operations import Factorise, Operation
from emdsl.typeset.forms import with_alike_dummies
from emdsl.typeset.simplest import letters, simplest


def earlier_copies(*operations: Operation) -> list[Definition]:
    """Returns the covariances among earlier states, which the code copies to each row, as entries of those rows."""
    copies = []
    for links in (operation.links for operation in operations if isinstance(operation, Factorise)):
        by_sides = {link.sides: link.covariance for link in links}
        for ((a, back), (b, further)), copy in by_sides.items():
            if (lag := min(back, further)) and (home := by_sides.get(((a, back - lag), (b, further - lag)))):
                copies.append(Definition(copy, home.array[(*copy.indices[:-1], ROW - lag)]))
    return copies


class InnerMeans:
    def __init__(self, e_step: EStep) -> None:
        self.by_rest: dict[Array, Definition] = {}  # by the mean that each has when the outer latents are zero
        self.gains: list[Definition] = []  # of single numbers, each before what it is made of
        self.skews = [skew.array for skew in e_step.laplace.skew.solutions] if e_step.laplace else []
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

    def named(self, expr: Expr) -> Expr:
        """Writes each mean by its name, wherever that is shorter."""
        return with_alike_dummies(rewrite(expr, self._named_in)) if self.by_rest else expr

    def without_gains(self, expr: Expr) -> Expr:
        """Joins the sums over inner groups in a precision, and puts in their gains, if that is shorter."""
        sums = {part: expr.coeff(part) for part in expr.atoms(Rows, Groups) if ROW not in free(part.args[0])}
        rest = expr - Add(*(part * factor for part, factor in sums.items()))
        places = {part.args[1:] for part in sums if isinstance(part, Groups)}
        if not self.gains or len(places) != 1 or len({part.args[-1] for part in sums}) > 1 or rest.has(Rows, Groups):
            return expr
        inner, outer = places.pop()
        each = Add(*(by * s.args[0] * (Rows(1, inner) if isinstance(s, Rows) else 1) for s, by in sums.items()))
        return min(expr, rest + over_groups(simplest(inlined(each, *self.gains)), inner, outer), key=letters)

    def linear_in_skews(self, expr: Expr) -> Expr:
        """Rewrites (m + δ)² - δ² as m² + 2 m δ. The code keeps both squares, so that updates keep their formulas."""

        def rule(node: Expr) -> Expr:
            zeros = {ref: S.Zero for ref in refs(node) if ref.array in self.skews}
            if not (zeros and node.is_Add and node.is_polynomial(*zeros)) or node.has(Node):
                return node
            line = node.xreplace(zeros) + simplest(Add(*(skew * node.diff(skew).xreplace(zeros) for skew in zeros)))
            return line if expand(line - node) == 0 else node

        return rewrite(expr, rule) if self.skews else expr

    def _named_in(self, node: Expr) -> Expr:
        for ref in (term.as_coeff_Mul()[1] for term in node.args) if isinstance(node, Add) else ():
            if isinstance(ref, Ref) and (mean := self.by_rest.get(ref.array)):
                entry = mean.ref.array[ref.indices]
                node = min(node, with_alike_dummies(node.xreplace({ref: entry + ref - mean.at(entry)})), key=length)
        return node
