"""A compiled model with the sizes that the data have set: a program that the engine can run."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from sympy import Expr

from emdsl.algebra.evaluate import evaluate
from emdsl.codegen.compiler import Compiled
from emdsl.codegen.numpy.module import runnable
from emdsl.codegen.runtime.quadrature import MOST_GAPS, RULE_LEVEL, RULE_MODES
from emdsl.data.encoding.encoder import Levels
from emdsl.derive import precise
from emdsl.derive.derivation import slots
from emdsl.derive.elimination.nodes import check_dimensions
from emdsl.derive.hazards import has_one_mode
from emdsl.derive.updates import DIRECTIONS, Newton
from emdsl.errors import ModelError
from emdsl.fit.engine.integration import Integration, Laplace, Part, Quadrature
from emdsl.fit.engine.program import Parameter, Program
from emdsl.fit.linking.latents import LatentFacts
from emdsl.fit.linking.loadings import sign_changes
from emdsl.fit.linking.parameters import Parameters
from emdsl.fit.linking.ranges import Ranges
from emdsl.fit.linking.unused import Answers, unused
from emdsl.language.domains import Simplex
from emdsl.language.model import limits, values
from emdsl.language.model.ir import Model
from emdsl.language.model.sampling import as_given, begun_at, draw, flat_values, known_values
from emdsl.numerics.chains import MANY_STATES
from emdsl.rows.backend import Backend, Params
from emdsl.rows.blocks import Block, blocks_of
from emdsl.rows.handling import end_to_end, with_cells
from emdsl.rows.independence import Rng

SEARCH_PASSES = 3  # that one pass comes to, if it must find where nodes belong or where a mode lies
LINKED_PASSES = 4  # likewise with a Kalman filter, a sparse factorisation, or a chain of many states


def link(
    compiled: Compiled,
    sizes: Mapping[str, int],
    levels: Levels,
    init: Mapping[str, Any] | None = None,
    answers: Answers = frozenset(),
) -> Program:
    return _Linker(compiled, sizes, levels, init or {}, answers).program()


def shapes(model: Model, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each parameter, and the number of columns of each variable."""
    known = model.known(sizes)
    columns = {variable.name: (variable.column_count(known),) for variable in model.read}
    return {param.name: param.lengths(known) for param in model.params} | columns


class _Linker:
    """Builds a program, and then answers its `ModelQueries`."""

    def __init__(
        self, compiled: Compiled, sizes: Mapping[str, int], levels: Levels, init: Mapping[str, Any], answers: Answers
    ) -> None:
        self.compiled, self.model, self.derivation = compiled, compiled.model, compiled.derivation
        self.joint, self.sizes, self.levels, self.init = compiled.derivation.joint, sizes, levels, init
        self.values, self.answers = self.model.known(sizes), answers
        values.check_names(self.model, init)
        self._check_states()
        self.integration = self._integration()
        self.facts = Parameters(self.derivation, self.size, self.sizes, levels, init)
        self.parameters = tuple(
            self.facts.parameter(param, unused(self.model, param, self.size, answers)) for param in self.model.params
        )
        self.masks = {
            slots(param).array.name: 1.0 * linked.slots
            for param, linked in zip(self.model.params, self.parameters)
            if param.prior and isinstance(param.domain, Simplex)
        }
        self.ranges = Ranges(self.model, self.values, [p.name for p in self.parameters if not p.domain.is_regular])

    def size(self, size: Expr) -> int:
        return int(evaluate(size, self.values))

    def program(self) -> Program:
        model, latents = self.model, LatentFacts(self.derivation, self.size)
        return Program(
            backend=Backend(name="numpy", load=partial(runnable, self.compiled.source)),
            sizes={**self.sizes, **self.masks},
            width=self._width(),
            model=self,
            independence=model.independence,
            integration=self.integration,
            parameters=self.parameters,
            classes=tuple(map(latents.of_class, self.joint.classes)),
            joint_classes=tuple(latents.joint_class(step) for step in self.derivation.e_step.steps if step.classes),
            factors=tuple(latents.factors()),
            observed={v.name: 0 if v.levels is None else self.size(v.levels) for v in model.observed},
            columns=sum(v.width(self.values) for v in model.observed),
            covariates=tuple(v.name for v in model.covariates if v.levels is None and v not in model.bounds),
            has_density=any(v.law and not v.law.support.whole for v in model.observed),
            has_continuous=any(hidden.variable.kind == "latent" for hidden in self.joint.continuous),
            has_sweeps=bool(self.derivation.expectation.inseparable),
            has_fixed_statistics=not (self.derivation.e_step.steps or self.derivation.expectation.inseparable),
            whole_objective=self.compiled.whole_objective,
        )

    def guess(self, params: Params, chosen: Params, rows: Block, attention: np.ndarray, rng: Rng) -> Params:
        return self.ranges.draw(params, chosen, rows, attention, rng)

    def at_cusps(self, params: Params) -> set[str]:
        return self.facts.at_cusps(params)

    def able_to_run(self) -> list[Parameter]:
        return self.facts.able_to_run(self.parameters)

    def sign_changes(self) -> Iterator[tuple[Params, Params]]:
        return sign_changes(self.model, self.values)

    def simulate(self, params: Params, rows: Block, rng: Rng) -> Block:
        model, module, sizes, begun = self.model, runnable(self.compiled.source), {**self.sizes, **self.masks}, None
        if model.flat:
            block, tables = module.e_step(params, sizes), blocks_of(rows, 1 if model.is_one_unit else len(rows))
            means = end_to_end([module.latents(table, block(table, False), sizes) for table in tables])
            begun = begun_at(model, rows, flat_values(model, rows, means))
        drawn = draw(model, known_values(model, params, self.sizes), as_given(model, rows), rng, rows, begun)
        gapped = {v.name: np.where(np.isnan(rows[v.name]), np.nan, drawn[v.name]) for v in model.observed}
        return with_cells(rows, {name: cells for name, cells in drawn.items() if name in rows.cells} | gapped)

    def precise_logliks(self, params: Params, rows: Block) -> np.ndarray:
        if self.model.solved_flat:  # a few rows need not determine them, and then have no likelihood
            return np.full(1, np.nan)
        return precise.logliks(self.derivation, params, self.with_nodes(params, rows), rows)

    def with_nodes(self, params: Params, rows: Block) -> Mapping[str, Any]:
        sizes = {**self.sizes, **self.masks}
        return sizes if self.integration.is_exact else runnable(self.compiled.source).placed(params, sizes, rows)

    def with_rule(self, level: int, modes: int) -> Program:
        sizes = {**self.sizes, RULE_LEVEL: level, RULE_MODES: modes}
        return link(self.compiled, sizes, self.levels, self.init, self.answers)

    def _integration(self) -> Integration:
        posterior = self.derivation.e_step
        searches = len({nodes.plates for nodes in self.derivation.nodes if not nodes.is_shared})
        searches += bool(posterior.laplace)
        has_many_states = any(c.previous and self.size(c.index.size) >= MANY_STATES for c in self.joint.classes)
        is_linked = self.model.is_joint or posterior.states is not None or has_many_states
        cost = SEARCH_PASSES**searches * (LINKED_PASSES if is_linked else 1)
        if self.derivation.nodes:
            return self._quadrature(cost)
        if not posterior.laplace:
            return Integration(cost=cost)
        parts = []
        for unit, (stack, offset) in zip(posterior.laplace.system.groupings, posterior.laplace.offsets.items()):
            inner = tuple(grouping.name for grouping in self.model.groupings if unit.follows(grouping.plate))
            parts.append(Part(unit.of, inner, offset.array.name, bool(stack.axes)))
        return Laplace(cost=cost, parts=tuple(parts), is_scalar_chain=posterior.laplace.is_scalar_chain)

    def _quadrature(self, cost: float) -> Quadrature:
        """Returns the rule that the sizes name, or else the coarsest, and adds its counts of nodes to the sizes."""
        module, is_shared = runnable(self.compiled.source), self.derivation.nodes[0].is_shared
        for nodes, integral in zip(self.derivation.nodes, module.integrals):
            check_dimensions(list(nodes.values), integral.dimensions({MOST_GAPS: 1, **self.sizes}))
        modes = 1 if is_shared or has_one_mode(self.derivation) else 2
        self.sizes = sizes = module.with_counts({RULE_LEVEL: 1, RULE_MODES: modes, **self.sizes})
        counts = (nodes.index.size.array for nodes in self.derivation.nodes)
        self.values |= {count: np.array(sizes[count.name]) for count in counts}
        by_name = {integral.name: integral.count(sizes) for integral in module.integrals}
        nests = [(*integral.outer, integral.name) for integral in module.integrals]
        return Quadrature(
            cost=cost,
            level=sizes[RULE_LEVEL],
            last_level=min(len(integral.ladder(sizes)) for integral in module.integrals),
            modes=sizes[RULE_MODES],
            nodes=max(math.prod(by_name[name] for name in nest) for nest in nests),
            depth=1 if is_shared else max(map(len, nests)),
            is_shared=is_shared,
            is_spherical=any(integral.is_spherical(sizes) for integral in module.integrals),
        )

    def _check_states(self) -> None:
        states = math.prod(self.size(c.index.size) for c in self.joint.classes)
        if states > limits.MAX_STATES:
            cause = f"with these data the discrete unknowns have {states:,} joint values"
            raise ModelError(self.joint.classes[-1].variable.span, f"{cause}; the limit is {limits.MAX_STATES:,}")

    def _width(self) -> int:
        directions = max([1, *(self._directions(u) for u in self.derivation.updates if isinstance(u, Newton))])

        def held(shape: tuple[Expr, ...]) -> int:
            return math.prod(directions if size == DIRECTIONS else self.size(size) for size in shape)

        return 8 + max(map(held, self.compiled.row_shapes), default=1)

    def _directions(self, system: Newton) -> int:
        params = [self.model.param(array.name) for array in system.arrays]
        count = sum(math.prod(map(self.size, param.shape[len(system.batch) :])) for param in params)
        if count > limits.MAX_UNKNOWNS:
            cause = f"{count:,} numbers would have to be solved for together here; the limit is {limits.MAX_UNKNOWNS:,}"
            raise ModelError(params[0].span, cause)
        return count
