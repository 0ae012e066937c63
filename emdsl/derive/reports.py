"""What fitted values need of the posterior beyond each latent's own: classes together, and means within them."""

from collections.abc import Iterator

from sympy import Expr, S

from emdsl.algebra.indices import free, replaced, total
from emdsl.algebra.plates import columns_of, unit_of
from emdsl.algebra.symbols import ROW, Array, Index, lag_of, ordered
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.chain import Chain
from emdsl.derive.elimination.protocol import SQUARED, WITHIN, Spread
from emdsl.derive.implied import NoClosedForm, conditional_mean, conditional_variance
from emdsl.derive.joint import Class, Continuous, TrueValue
from emdsl.derive.marginals import Marginal, Report, averaged
from emdsl.language.model.ir import Variable

EMISSIONS = "log density by state"
# A variable given all the rows, given those up to its own, and given those before.
SMOOTHED, FILTERED, PREDICTED = "smoothed {}", "filtered {}", "predicted {}"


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

    def _in_time(self) -> Iterator[Report]:
        """Of continuous states, and of new values of the normal variables that depend on them."""
        model, posterior = self.derivation.model, self.derivation.posterior
        if not (states := posterior.states):
            return
        is_last = posterior.in_time is posterior.steps[-1]  # a latent further out is known only from the whole series
        for unknown in states.normal.means if is_last else ():
            yield from self._moments(FILTERED, unknown.variable, states.given_rows("filtered"), unknown.entry, S.Zero)
        for variable in (own for own in model.observed if not own.censoring and not own.lagged):
            try:
                mean, variance = conditional_mean(variable), conditional_variance(variable)
            except NoClosedForm:
                continue
            parents = [own for own in model.latents if own.array in variable.parents]
            if any(own.is_chain for own in parents):
                yield from self._moments(SMOOTHED, variable, posterior.spread, mean, variance)
            if is_last and parents and all(own.is_chain for own in parents):
                yield from self._moments(PREDICTED, variable, states.given_rows("predicted"), mean, variance)

    def _moments(self, key: str, variable: Variable, spread: Spread, value: Expr, noise: Expr) -> Iterator[Report]:
        classes = {own.entry: own.value for own in self.derivation.joint.classes}
        for unknown, node in self.at_nodes.items():
            value, noise = (unknown.replaced_by(node, own) for own in (value, noise))
        value, noise, name = replaced(value, classes), replaced(noise, classes), key.format(variable.name)
        yield name, spread.at_mean(value), variable.entry.indices
        yield WITHIN.format(name), spread.covariance(value, value) + spread.at_mean(noise), variable.entry.indices
        yield SQUARED.format(name), spread.at_mean(value) ** 2, variable.entry.indices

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
        for report in self._in_time():
            yield averaged(self.derivation.joint, self.derivation.posterior, *report)
        if self.emissions is not None:
            yield named(EMISSIONS, self.emissions, self.derivation.posterior.steps[-1].classes[0].index, ROW)
