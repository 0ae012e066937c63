"""The posterior means of inner latents, which the code leaves as formulas in the means of outer ones."""

from sympy import Add, Expr

from emdsl.algebra.indices import rewrite
from emdsl.algebra.length import length
from emdsl.algebra.symbols import Array, Look, Ref
from emdsl.derive.definitions import Definition, Names
from emdsl.derive.e_step import EStep
from emdsl.derive.elimination.normal.blocks import Blocks
from emdsl.typeset.forms import with_alike_dummies


class InnerMeans:
    def __init__(self, e_step: EStep) -> None:
        self.by_rest: dict[Array, Definition] = {}  # by the mean that each has when the outer latents are zero
        for step in reversed(e_step.steps):
            if not isinstance(step, Blocks) or not step.gains or step.patterns:
                continue
            for unknown, at_rest in zip(step.means, step.mean_definitions[-len(step.means) :]):
                look, value = Look(unknown.array.name, accent="hat"), self.named(e_step.means[unknown])
                mean = Names().define(f"#mean {look.letter}", look, value, unknown.entry.indices, is_symmetric=False)
                if mean.ref.indices == at_rest.ref.indices:
                    self.by_rest[at_rest.ref.array] = mean

    def named(self, expr: Expr) -> Expr:
        """Writes each mean by its name, wherever that is shorter."""
        return with_alike_dummies(rewrite(expr, self._named_in)) if self.by_rest else expr

    def _named_in(self, node: Expr) -> Expr:
        for ref in (term.as_coeff_Mul()[1] for term in node.args) if isinstance(node, Add) else ():
            if isinstance(ref, Ref) and (mean := self.by_rest.get(ref.array)):
                entry = mean.ref.array[ref.indices]
                node = min(node, with_alike_dummies(node.xreplace({ref: entry + ref - mean.at(entry)})), key=length)
        return node
