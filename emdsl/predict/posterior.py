"""The posterior: the law of all that is unknown in some rows, given what they hold.

The E-step leaves a table for each elimination. `expect` sums over the classes and nodes in those, and integrates over
the other unknowns. `draw` runs the eliminations backwards. Everything that follows a fit is made of these two.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from sympy import Expr, S, sqrt

from emdsl.algebra.evaluate import Positions, Values, evaluate, tabulate
from emdsl.algebra.functions import Larger
from emdsl.algebra.indices import arrays, free, rename, substitute
from emdsl.algebra.nodes import Delta, Pick
from emdsl.algebra.symbols import ROW, Array, Index, Ref, lag_of, ordered
from emdsl.codegen.runtime.quadrature import LADDERS, RULE_LEVEL, RULE_SHIFT
from emdsl.derive.derivation import Derivation
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.chain import Chain
from emdsl.derive.elimination.conjugate import Conjugate
from emdsl.derive.elimination.operations import CHAIN, PATTERNS
from emdsl.derive.joint import Continuous, TrueValue, unless_fixed
from emdsl.derive.reading import Reading
from emdsl.language.laws import Cases, Law, Tensor
from emdsl.language.model.variables import Variable
from emdsl.numerics.expectations import normal_mean
from emdsl.predict.integrand import POINT, Integrand, expressions_in, mapped
from emdsl.predict.marginals import by_rows
from emdsl.rows.backend import Module, Params, Sizes
from emdsl.rows.blocks import LOGLIK, Arrays, Block
from emdsl.rows.handling import with_cells

CELL = Index("#cell", 1)  # numbers the cells of a table [column, row]
CENTRE = Array("#centre", "posterior")
NEGLIGIBLE = 1e-14  # the posterior probability of a class or a node that is left out of a mean


def tabulated(tensor: Tensor, values: Values, at: Positions) -> np.ndarray:
    return tabulate(tensor.body, tensor.axes, values, at)


def scatter(tensor: Tensor, centre: np.ndarray, expect: Callable[..., np.ndarray]) -> np.ndarray:
    """Returns a tensor's mean square about a centre [..., column, row]. Raw moments would cancel."""
    square = Tensor((tensor.body - CENTRE[(*tensor.axes, CELL)]) ** 2, tensor.axes)
    return expect(square, extra={CENTRE: centre.reshape(*centre.shape[:-2], -1)})


class Posterior:
    """The module must be one that was compiled for prediction, and the rows must hold whole groups."""

    def __init__(self, derivation: Derivation, module: Module, sizes: Sizes, params: Params, rows: Block) -> None:
        self.module, self._given_sizes, self.params, self.rows = module, sizes, params, rows
        self.derivation, self.model, self.e_step = derivation, derivation.model, derivation.e_step
        with np.errstate(all="ignore"):
            self._results: Any = module.e_step(params, sizes)(rows, False)
        results: Any = self._results if derivation.supplied else (self._results, sizes)
        self.records: Mapping[str, Any] = results[0]
        self.sizes: Mapping[str, Any] = results[1]  # with the nodes, if there are any

    @cached_property
    @np.errstate(all="ignore")
    def _reports(self) -> Arrays:
        return self.module.latents(self.rows, self._results, self._given_sizes)

    @property
    def logliks(self) -> np.ndarray:
        """The log-likelihood of each unit that is independent, or of each step of a series."""
        return np.atleast_1d(self._reports[LOGLIK])

    @cached_property
    def marginals(self) -> Arrays:
        """Each class's probabilities and each other latent's moments, by row."""
        return by_rows(
            self.derivation, self.rows, {key: table for key, table in self._reports.items() if key != LOGLIK}
        )

    @cached_property
    def _reading(self) -> Reading:
        filled = partial(np.nan_to_num, nan=1, posinf=np.inf, neginf=-np.inf)
        cells = {name: filled(column) for name, column in self.rows.cells.items()}
        return Reading(self.derivation, self.params, self.sizes, with_cells(self.rows, cells))

    @cached_property
    def values(self) -> Values:
        """The parameters, the cells with ones in their gaps, and the E-step's tables."""
        tables = {ref.array: self.records[ref.array.name] for ref in self.e_step.tables}
        step = self.e_step.in_time
        needs_pairs = isinstance(step, Chain) and step.classes[0].variable.name in self.model.looked_back_at
        return self._reading.values | tables | (self._pairs if needs_pairs else {})

    @cached_property
    def _pairs(self) -> dict[Array, np.ndarray]:
        """The posterior of a chain's moves. It is large, so it waits until it is needed."""
        step = self.e_step.in_time
        return {step.messages.pair.array: self.records[CHAIN].pairs()} if isinstance(step, Chain) else {}

    @cached_property
    def positions(self) -> dict[Index, np.ndarray]:
        """Each row's position along every index that the rows settle."""
        patterns = {PATTERNS: self.records[PATTERNS.of] + 1} if PATTERNS.of in self.records else {}
        return {ROW: np.arange(len(self.rows)) + 1, **self._reading.levels, **patterns}

    def size(self, index: Index) -> int:
        return int(evaluate(index.size, self._reading.values))

    def cells(self, column: Index | None, places: np.ndarray | None = None) -> tuple[tuple[int, int], dict[Index, Any]]:
        """Returns the shape of a table [column, row], and the positions of its cells in one line."""
        shape = self.size(column) if column else 1, len(self.rows if places is None else places)
        columns, rows = np.indices(shape).reshape(2, -1)
        at = {index: line[rows if places is None else places[rows]] for index, line in self.positions.items()}
        return shape, at | {CELL: np.arange(len(rows)) + 1} | ({column: columns + 1} if column else {})

    def in_unknowns(self, expr: Expr) -> Expr:
        """Rewrites a formula of the model's variables in the indices and arrays that the posterior is over."""
        at_nodes = {unknown: value for nodes in self.derivation.nodes for unknown, value in nodes.values.items()}
        for unknown in self.derivation.joint.continuous:
            if not isinstance(unknown, TrueValue):
                expr = substitute(expr, unknown.variable.array, partial(_as_unknown, unknown))
        for unknown, value in at_nodes.items():
            expr = unknown.replaced_by(value, expr)
        for variable in dict.fromkeys(latent.variable for latent in self.derivation.joint.classes):
            expr = substitute(expr, variable.array, partial(self._as_class, variable))
        return expr

    def _as_class(self, variable: Variable, ref: Ref) -> Expr:
        classes = [latent for latent in self.derivation.joint.classes if latent.variable is variable]
        if lag_of(ref):
            return classes[0].before.value if variable.is_chain else ref
        return Pick(ref.indices[0], *(latent.value for latent in classes)) if classes[1:] else classes[0].value

    @np.errstate(all="ignore")
    def expect(
        self,
        subject: Tensor | Law,
        column: Index | None = None,
        function: Callable[[Law, Values, Positions], np.ndarray] | None = None,
        *,
        where: Expr = S.One,
        wanted: np.ndarray | bool = True,
        places: np.ndarray | None = None,
        probability: Expr | None = None,
        extra: Values | None = None,
    ) -> np.ndarray:
        """Returns the mean of a tensor, or of a function of a law, in each cell: [..., column, row].

        It counts only `where` a condition on the classes holds, and is worked out only in the cells that are `wanted`.
        With `places` the table has only those rows. A `probability` of the classes may stand in for their posterior.
        `extra` has the values of any arrays that the posterior does not know.
        """
        shape, at = self.cells(column, places)
        values = {**self.values, **(extra or {})}
        evaluated: Callable[..., np.ndarray] = function or tabulated
        integrand = Integrand(self.e_step, mapped(subject, self.in_unknowns), set(at), self.size)
        where = self.in_unknowns(where)
        least = NEGLIGIBLE if probability is None else 0
        if probability is None:
            probability = self.e_step.probability(integrand.classes | _classes_in(where))
        for nodes in self.derivation.nodes:
            if (place := nodes.place_in(*expressions_in(integrand.subject))) is not None:
                probability = rename(probability, {nodes.plates[-1]: place})
        classes = ordered(integrand.classes | _classes_in(where * probability))
        weights = tabulate(where * probability, classes, values, at) * np.broadcast_to(wanted, shape).ravel()
        points = np.nonzero(weights > least)
        cases, cells = points[:-1], points[-1]
        undefined = 0 * weights.reshape(-1, *shape).sum(0)
        if not len(cells):
            axes = subject.axes if isinstance(subject, Tensor) else ()
            return np.broadcast_to(undefined, (*map(self.size, axes), *shape))

        def at_scores(chosen: np.ndarray, scores: np.ndarray) -> np.ndarray:
            here = {index: line[cells[chosen]] for index, line in at.items()} | {POINT: np.arange(len(chosen)) + 1}
            here |= {index: case[chosen] + 1 for index, case in zip(classes, cases)}
            return evaluated(integrand.subject, integrand.values(values, here, scores), here)

        terms: np.ndarray = weights[points] * normal_mean(at_scores, integrand.dimensions, len(cells))
        sums = [np.bincount(cells, line, undefined.size) for line in terms.reshape(-1, len(cells))]
        return np.reshape(sums, (*terms.shape[:-1], *shape)) + undefined

    def deviation(self, latent: Variable) -> np.ndarray:
        """Returns a continuous latent's deviation [..., row]."""
        groups = None if latent.unit == ROW else self.rows.per(latent.unit.of)
        places, column = groups.starts if groups else None, latent.axis if latent.independent else None
        values, expect = [self.in_unknowns(latent.entry)], partial(self.expect, column=column, places=places)
        for step in (step for step in self.e_step.steps if isinstance(step, Conjugate) and latent in step.variables):
            # The mean of a quadratic is that of its values at one deviation to each side.
            mean, square = step.solution.mean, step.solution.square
            sides = (mean + sign * sqrt(Larger(square - mean**2, 0)) for sign in (-1, 1))
            values = [step.unknown.replaced_by(side, values[0]) for side in sides]
        centre, axes = (
            self.marginals[latent.name][..., groups.starts if groups else slice(None)],
            latent.axes[bool(column) :],
        )
        centre = np.moveaxis(centre, 0, -2) if column else centre[..., None, :]
        variance = np.mean([scatter(Tensor(value, axes), centre, expect) for value in values], 0)
        return np.sqrt(np.moveaxis(variance, -2, 0).clip(0))[..., groups.group if groups else slice(None)]

    def normal_parts(self, value: Expr, noise: Expr, column: Index | None) -> np.ndarray | None:
        """Returns the law of a value plus normal noise of this variance, if that is a mixture of normals.

        It is [weight or mean or deviation, part, column, row].
        """
        value, noise, law = self.in_unknowns(value), self.in_unknowns(noise), self.e_step.normal_law
        if not self.e_step.is_normal(value) or arrays(noise, "latent"):
            return None
        mean, variance = law.at_mean(value), law.covariance(value, value) + noise
        weight = self.e_step.probability(_classes_in(mean) | _classes_in(variance))
        classes = ordered(_classes_in(weight))
        if arrays(variance, "latent") or any(nodes.index in classes for nodes in self.derivation.nodes):
            return None
        shape, at = self.cells(column)
        weights, means, variances = (tabulate(part, classes, self.values, at) for part in (weight, mean, variance))
        return np.reshape([weights, means, np.sqrt(variances.clip(0))], (3, -1, *shape))

    @np.errstate(all="ignore")
    def draw(self, rng: np.random.Generator, count: int = 1, places: np.ndarray | None = None) -> Arrays:
        """Returns joint draws of each latent, and of each outcome whose gaps are unknowns, as [..., draw, place].

        The places are all rows, or for series a stretch of each, in order.
        """
        posterior = self._on_shifted_nodes(rng) if self.derivation.nodes else self
        places = np.arange(len(self.rows)) if places is None else places
        at = {index: line[places] for index, line in posterior.positions.items()}
        draws = Draws({**posterior.values, **posterior._pairs}, posterior.records, at, self.opens(places), count, rng)
        for step in reversed(self.e_step.steps):
            step.draw(draws)
        return {
            variable.name: draws.table(self.in_unknowns(variable.entry), (), (ROW, *variable.axes))
            for variable in self.derivation.joint.hidden
        }

    def opens(self, places: np.ndarray) -> np.ndarray:
        """Marks the places that do not follow the place before them in one series."""
        return self._reading.first[places] | (np.diff(places, prepend=-2) != 1)

    def _on_shifted_nodes(self, rng: np.random.Generator) -> "Posterior":
        """Returns the posterior on an even grid with a random origin, whose nodes are draws to its accuracy."""
        sizes: Mapping[str, Any] = self._given_sizes
        shifted = {**sizes, RULE_LEVEL: sizes[RULE_LEVEL] + 1, RULE_SHIFT: tuple(rng.random(len(LADDERS)) - 0.5)}
        return Posterior(self.derivation, self.module, shifted, self.params, self.rows)


def _classes_in(expr: Expr) -> set[Index]:
    return {index for index in free(expr) if index.kind == "class"}


def _as_unknown(unknown: Continuous, ref: Ref) -> Expr:
    """Returns the unknown for an entry. An outcome's earlier row is none, and a latent may be a fixed point."""
    if (variable := unknown.variable).kind == "observed":
        return ref if lag_of(ref) else unknown.at(ref)
    assert variable.law
    return unless_fixed(variable.law, unknown.at(ref))


def branches(law: Law, condition: Expr = S.One) -> Iterator[tuple[Law, Expr]]:
    """Yields each branch of a law, with the condition under which it is taken."""
    if not isinstance(law, Cases):
        yield law, condition
        return
    for number, option in enumerate(law.options, 1):
        yield from branches(option, condition * Delta(law.selector, number))
