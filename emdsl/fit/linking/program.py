"""A compiled model with the sizes that the data have set: a program that the engine can run."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from sympy import Expr

from emdsl.algebra.evaluate import evaluate
from emdsl.codegen.compiler import Compiled
from emdsl.codegen.numpy.module import runnable
from emdsl.codegen.runtime.quadrature import RULE_LEVEL, RULE_MODES
from emdsl.codegen.tensor.schedule import row_shapes
from emdsl.data.encoding.encoder import Levels
from emdsl.derive import precise
from emdsl.derive.derivation import slots
from emdsl.derive.elimination.nodes import check_dimensions
from emdsl.derive.hazards import has_one_mode
from emdsl.derive.updates import DIRECTIONS, Newton
from emdsl.errors import ModelError
from emdsl.fit.engine.program import Program, Rule
from emdsl.fit.linking.latents import Latents
from emdsl.fit.linking.loadings import sign_changes
from emdsl.fit.linking.parameters import Parameters
from emdsl.fit.linking.ranges import Ranges
from emdsl.fit.linking.unused import Answers, unused
from emdsl.language.domains import Simplex
from emdsl.language.model import limits, values
from emdsl.language.model.ir import Model
from emdsl.language.model.sampling import as_given, draw, known_values
from emdsl.rows.backend import Backend, Params
from emdsl.rows.blocks import Block
from emdsl.rows.handling import with_cells

SEARCH_PASSES = 3  # that one pass comes to, if it must find where nodes belong or where a mode lies
LINKED_PASSES = 4  # likewise with a Kalman filter or a sparse factorisation


def link(
    compiled: Compiled,
    sizes: Mapping[str, int],
    levels: Levels,
    init: Mapping[str, Any] | None = None,
    answers: Answers = frozenset(),
) -> Program:
    return _Linker(compiled, sizes, levels, init or {}, answers).program()


def shapes(model: Model, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """Of each parameter, and the number of columns of each variable."""
    known = model.known(sizes)
    axes = {param.name: param.shape for param in model.params}
    axes |= {variable.name: (variable.axis.size,) if variable.axis else () for variable in model.read}
    found = {name: tuple(int(evaluate(size, known)) for size in own) for name, own in axes.items()}
    return found | {variable.name: (len(variable.ends) or 1,) for variable in model.read if not variable.axis}


class _Linker:
    def __init__(
        self, compiled: Compiled, sizes: Mapping[str, int], levels: Levels, init: Mapping[str, Any], answers: Answers
    ) -> None:
        self.compiled, self.model, self.derivation = compiled, compiled.model, compiled.derivation
        self.joint, self.sizes, self.levels, self.init = compiled.derivation.joint, sizes, levels, init
        self.values, self.answers = self.model.known(sizes), answers

    def size(self, size: Expr) -> int:
        return int(evaluate(size, self.values))

    def program(self) -> Program:
        model, joint = self.model, self.joint
        values.check_names(model, self.init)
        self._check_states()
        rule = self._rule()
        latents = Latents(self.derivation, self.size)
        params = Parameters(self.derivation, self.size, self.sizes, self.levels, self.init)
        unknowns = tuple(params.unknown(p, unused(model, p, self.size, self.answers)) for p in model.params)
        self.masks = {
            slots(p).array.name: 1.0 * u.slots
            for p, u in zip(model.params, unknowns)
            if p.prior and isinstance(p.domain, Simplex)
        }
        steps = [step for step in self.derivation.posterior.steps if step.classes]
        return Program(
            backend=Backend(name="numpy", load=partial(runnable, self.compiled.source)),
            sizes={**self.sizes, **self.masks},
            rule=rule,
            unknowns=unknowns,
            classes=tuple(map(latents.of_class, joint.classes)),
            factors=tuple(latents.factors()),
            assignables=tuple(map(latents.assignable, steps)),
            observed={v.name: 0 if v.levels is None else self.size(v.levels) for v in model.observed},
            columns=sum(self.size(v.axis.size) if v.axis else 1 for v in model.observed),
            covariates=self._covariates(),
            has_density=any(v.law and not v.law.support.whole for v in model.observed),
            has_continuous=any(unknown.variable.kind == "latent" for unknown in joint.continuous),
            has_shift=params.has_shift,
            is_censored=bool(model.censored),
            has_chain=model.is_series,
            lags={v.name: model.looked_back_at[v.name] for v in model.read if v.name in model.looked_back_at},
            is_crossed=model.is_crossed,
            is_laplace=self.derivation.posterior.laplace is not None,
            dearness=self._dearness(),
            width=self._width(),
            guess=Ranges(model, self.values, [u.name for u in unknowns if not u.domain.is_regular]).draw,
            at_cusps=params.at_cusps,
            sign_changes=partial(sign_changes, model, self.values),
            simulate=self._simulate,
            precise_logliks=self._precise_logliks,
            with_nodes=self._with_nodes,
        )

    def _dearness(self) -> float:
        posterior = self.derivation.posterior
        searches = sum(not own.is_shared for own in self.derivation.nodes) + bool(posterior.laplace)
        is_linked = self.model.is_crossed or posterior.states is not None
        return SEARCH_PASSES**searches * (LINKED_PASSES if is_linked else 1)

    def _covariates(self) -> tuple[str, ...]:
        return tuple(v.name for v in self.model.covariates if v.levels is None and v not in self.model.bounds)

    def _simulate(self, params: Params, rows: Block, rng: np.random.Generator) -> Block:
        model = self.model
        drawn = draw(model, known_values(model, params, self.sizes), as_given(model, rows), rng, rows)
        gapped = {v.name: np.where(np.isnan(rows[v.name]), np.nan, drawn[v.name]) for v in model.observed}
        return with_cells(rows, {name: cells for name, cells in drawn.items() if name in rows.cells} | gapped)

    def _precise_logliks(self, params: Params, rows: Block) -> np.ndarray:
        return precise.logliks(self.derivation, params, self._with_nodes(params, rows), rows)

    def _with_nodes(self, params: Params, rows: Block) -> Mapping[str, Any]:
        sizes = {**self.sizes, **self.masks}
        return runnable(self.compiled.source).placed(params, sizes, rows) if self.derivation.supplied else sizes

    def _rule(self) -> Rule | None:
        """Its counts of nodes are added to the sizes."""
        if not self.derivation.nodes:
            return None
        for nodes in self.derivation.nodes:
            check_dimensions(list(nodes.values), sum(self.size(u.axis.size) if u.axis else 1 for u in nodes.values))
        module, is_shared = runnable(self.compiled.source), self.derivation.nodes[0].is_shared
        modes = 1 if is_shared or has_one_mode(self.derivation) else 2
        self.sizes = sizes = module.with_counts({RULE_LEVEL: 1, RULE_MODES: modes, **self.sizes})
        self.values |= {
            nodes.index.size.array: np.array(sizes[nodes.index.size.array.name]) for nodes in self.derivation.nodes
        }

        def other(level: int, modes: int) -> Program:
            changed = {**sizes, RULE_LEVEL: level, RULE_MODES: modes}
            return link(self.compiled, changed, self.levels, self.init, self.answers)

        return Rule(
            level=sizes[RULE_LEVEL],
            modes=sizes[RULE_MODES],
            nodes=math.prod(own.count(sizes) for own in module.integrals),
            last_level=min(len(own.ladder(sizes)) for own in module.integrals),
            depth=len(module.integrals),
            is_shared=is_shared,
            other=other,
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

        return 8 + max(map(held, row_shapes(self.compiled.program)), default=1)

    def _directions(self, system: Newton) -> int:
        params = [self.model.param(array.name) for array in system.arrays]
        count = sum(math.prod(map(self.size, param.shape[len(system.batch) :])) for param in params)
        if count > limits.MAX_UNKNOWNS:
            cause = f"{count:,} numbers would have to be solved for together here; the limit is {limits.MAX_UNKNOWNS:,}"
            raise ModelError(params[0].span, cause)
        return count
