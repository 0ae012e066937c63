"""Continuous latents with no exact posterior, as a weighted sum over nodes.

A node is treated as a class is: `u[g]` becomes `u[q, g]`, the latent's value at node q, and Bayes' rule gives each node
its weight. So whatever is exact given a class is exact given a node. The runtime says where the nodes lie.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sympy import Add, Expr, S

from emdsl.algebra.calculus import contract, degree
from emdsl.algebra.indices import arrays, holds, refs, rename, total
from emdsl.algebra.symbols import Index, Look, Ref
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.enumeration import left_by, normalised
from emdsl.derive.elimination.nodes import Nodes
from emdsl.derive.elimination.normal.stacks import Covariance, Normal, Stack
from emdsl.derive.elimination.protocol import SQUARED, WITHIN, Elimination, Expectand, Hidden, terms_with
from emdsl.derive.elimination.remarks import Claim, Equation, Line, Weighed, listed, remark
from emdsl.derive.joint import Term, unless_fixed
from emdsl.language.model.ir import Model


class Quadrature(Elimination):
    @staticmethod
    def gather(first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        return [first] if isinstance(first, Nodes) else []

    def __init__(self, model: Model, hidden: list[Nodes], terms: list[Term], names: Names) -> None:
        (nodes,), held = hidden, terms_with(hidden, terms)
        log_joint = collect(model, held, nodes.plates) + nodes.log_weight
        bayes = normalised([nodes], log_joint, names, letter="ρ")
        priors = [term for term in nodes.own_terms if nodes.index in term.indices]
        log_prior = collect(model, priors, nodes.plates) + nodes.log_weight
        others = {ref: S.Half for ref in refs(log_prior) if ref.array.role == "latent"}  # any value will do for a start
        self.log_prior = log_prior.xreplace(others)  # the search for the nodes begins from it

        def averaged(value: Expr) -> Expr:
            return total(bayes.conditional * value, nodes.index)

        means = [
            names.define(f"E_{u.array.name}", Look(u.array.name, accent="hat"), averaged(at), u.entry.indices)
            for u, at in nodes.values.items()
        ]
        self.normal, spread = _spread(nodes, [mean.ref for mean in means], bayes.conditional, names)
        self.nodes, self.bayes, self.conditional, self.moments = nodes, bayes, bayes.conditional, (*means, *spread)
        self.means = {unknown: mean.ref for unknown, mean in zip(nodes.values, means)}
        self.operations, self.left = (bayes, *self.moments), left_by(bayes, held, terms)

    @property
    def summed(self) -> set[Index]:
        return {self.nodes.index}

    def placed(self, term: Term) -> Term:
        return term if self._is_quadratic(term) else self.nodes.placed(term)

    def _is_quadratic(self, term: Term) -> bool:
        return bool(self.normal) and _needs_two_moments(self.nodes, term)

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        return [self.normal.averaged(part) if self.normal else part]

    def draw(self, draws: Draws) -> None:
        """Draws a node. On an even grid that was shifted at random, that is a draw from the posterior itself."""
        draws.choose([self.nodes.index], self.bayes.conditional, self.nodes.plates)
        for unknown, value in self.nodes.values.items():
            draws.keep(unknown.array, unknown.plates, draws.table(value, unknown.axes, unknown.plates))

    def reports(self) -> Iterator[tuple[str, Expr, tuple[Index, ...]]]:
        for unknown, mean in self.means.items():
            if (variable := unknown.variable).kind != "latent":
                continue
            assert variable.law
            at, mean = (unless_fixed(variable.law, estimate) for estimate in (self.nodes.values[unknown], mean))
            yield WITHIN.format(variable.name), (at - mean) ** 2, variable.entry.indices
            yield SQUARED.format(variable.name), mean**2, variable.entry.indices

    def lesson(self, is_last: bool) -> Iterator[Line]:
        nodes, hidden = self.nodes, listed(*self.nodes.values)
        why = "is of no known family, because" if nodes.has_no_formula else "is found numerically, where"
        yield remark(f"The posterior of {{}} {why} the log joint has the term {{}}.", hidden, nodes.obstacle)
        if nodes.is_factor:
            yield remark(
                "Given the latents that follow, {} shares no term with another unknown. So the integral is a product "
                "of small ones, and this factor is taken by itself.",
                hidden,
            )
        where = (
            "The nodes cover the prior, and all rows share them. Each weight is the width that its node stands for, "
            "as in the trapezoidal rule."
            if nodes.is_shared
            else "The nodes are those of a Gauss–Hermite rule, centred and scaled for each posterior (adaptive "
            "quadrature). Each weight is that rule's weight times the scale, divided by the rule's normal curve at the "
            "node. A posterior that is far from normal gets a finer grid instead."
        )
        yield remark(
            "So we approximate an integral over it by a sum. We take the integrand at the nodes {}, numbered by {}, "
            f"and multiply each value by a weight {{}}. {where}",
            listed(*nodes.values, at=nodes.values.values()),
            nodes.index,
            weight := replace(nodes.log_weight.array, low=0, look=Look("ω"))[nodes.log_weight.indices],
        )
        for at in (at for unknown, at in nodes.values.items() if nodes.is_shared and unknown.is_real):
            after, before = (rename(at, {nodes.index: nodes.index + step}) for step in (1, -1))
            yield Claim((weight, (after - before) / 2), "≈")
        yield remark(
            "Nodes are added until the sum is as good as the integral. The latent is then like a class with these "
            "values, whose prior probabilities are the weights times the density. Bayes' rule gives their posterior:"
        )
        yield Weighed(self.bayes)
        if nodes.has_cells:
            yield remark("A cell that was seen has its own value at every node, so nothing is integrated over it.")
        yield remark(f"The posterior {'mean and variance are' if self.normal else 'mean is'}")
        yield from map(Equation, self.moments)


def _needs_two_moments(nodes: Nodes, term: Term) -> bool:
    latents = [unknown.array for unknown in nodes.values]
    is_own = any(term.owner is unknown.variable for unknown in nodes.values)
    is_own |= nodes.has_cells and all(index in nodes.batch for index in term.indices if index.kind == "class")
    return is_own and set(arrays(term.body, "latent")) <= set(latents) and degree(term.body, latents) <= 2


def _spread(nodes: Nodes, means: list[Ref], weight: Ref, names: Names) -> tuple[Normal | None, list[Definition]]:
    """Defines the unknowns' covariance, so that a quadratic in them gives the same updates as if they were exact."""
    unknowns = list(nodes.values)
    with_params = [
        term for term in nodes.terms if arrays(term.body, "param") and holds(term.body, *(u.array for u in unknowns))
    ]
    is_wanted = nodes.has_cells or all(unknown.is_real for unknown in unknowns)
    if not is_wanted or not any(_needs_two_moments(nodes, term) for term in with_params):
        return None, []
    stack = Stack.of(unknowns, nodes.terms)

    def deviation(*axis: Index) -> Expr:
        parts = (
            contract(stack.seed(*axis)(unknown.entry) * (at - mean), *filter(None, [unknown.axis]))
            for (unknown, at), mean in zip(nodes.values.items(), means)
        )
        return Add(*parts)

    product = deviation(*stack.axes[:1]) * deviation(*stack.axes[1:])
    variance = names.define(f"variance_{stack.name}", Look("V"), total(weight * product, nodes.index), stack.axes)
    return Normal(dict(zip(unknowns, means)), (Covariance(stack, stack, variance.ref),)), [variance]
