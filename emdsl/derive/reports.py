"""What fitted values need of the posterior beyond each latent's own: classes together, and means within them."""

from collections.abc import Iterator

from sympy import Expr

from emdsl.algebra.indices import free, total
from emdsl.algebra.plates import columns_of, unit_of
from emdsl.algebra.symbols import ROW, Array, Index, lag_of, ordered
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.chain import Chain
from emdsl.derive.joint import Class, Continuous, TrueValue
from emdsl.derive.marginals import Marginal
from emdsl.model.ir import Variable

EMISSIONS = "log density by state"


class Reports:
    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.classes = derivation, (*derivation.joint.classes, *derivation.nodes)
        self.classes += tuple(own.before for own in derivation.joint.classes if own.previous)
        self.means = {
            unknown: mean for unknown, mean in derivation.posterior.means.items() if not isinstance(unknown, TrueValue)
        }
        self.at_nodes = {unknown: value for nodes in derivation.nodes for unknown, value in nodes.values.items()}
        self.means |= self.at_nodes  # a node is a class in which the latent is known

    def continuous(self, variable: Variable) -> list[Continuous]:
        """Its parents, and its own missing cells."""
        return [own for own in self.means if own.variable.array in {*variable.parents, variable.array}]

    def given(self, unknown: Continuous) -> list[Class]:
        """The classes in which its mean differs."""
        return [c for c in self.classes if c.index in free(self.means[unknown])]

    def bearing_on(self, variable: Variable) -> list[Class]:
        within = self.continuous(variable)
        parents = variable.parents.union(*(unknown.variable.parents for unknown in within))
        labels = parents - {unknown.variable.array for unknown in self.at_nodes}
        used = (
            c for c in self.classes if (c.entry in variable.lagged if lag_of(c.entry) else c.variable.array in labels)
        )
        chosen = {*used, *(c for unknown in within for c in self.given(unknown))}
        return [c for c in self.classes if c in chosen]

    @staticmethod
    def weights_key(variable: Variable) -> str:
        return f"classes of {variable.name}"

    @staticmethod
    def mean_key(unknown: Continuous) -> str:
        return f"{unknown.variable.name} by class"

    @property
    def emissions(self) -> Expr | None:
        """In logs, and with the start in a first row. None if the chain depends on a latent further out."""
        last = self.derivation.posterior.steps[-1:]
        chains = (step for step in last if isinstance(step, Chain))
        return next((step.messages.log_joint.ref for step in chains), None)

    def marginals(self) -> Iterator[Marginal]:
        def named(key: str, value: Expr, *axes: Index) -> Marginal:
            return key, Definition(Array(key, "posterior")[axes], value)

        for variable in self.derivation.model.observed:
            if classes := self.bearing_on(variable):
                indices, plates = [c.index for c in classes], max((c.plates for c in classes), key=len)
                weight = self.derivation.posterior.weight(set(indices))
                others = ordered(index for index in free(weight) if index.kind == "class" and index not in indices)
                axes = (*indices, *columns_of(plates), unit_of(plates))
                yield named(self.weights_key(variable), total(weight, *others), *axes)
        for unknown, mean in self.means.items():
            yield named(self.mean_key(unknown), mean, *(c.index for c in self.given(unknown)), *unknown.entry.indices)
        if self.emissions is not None:
            yield named(EMISSIONS, self.emissions, self.derivation.posterior.steps[-1].classes[0].index, ROW)
