"""A compiled model with the sizes that the data have set: a program that the engine can run."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from sympy import Add, Expr, S

from emdsl.algebra.calculus import degree
from emdsl.algebra.evaluate import evaluate, tabulate
from emdsl.algebra.functions import Magnitude
from emdsl.algebra.indices import arrays, free, holds, refs, rewrite, walk
from emdsl.algebra.nodes import Form, LogSumExp, Masked, Pick, Rows, Seen
from emdsl.algebra.symbols import Array, Index, Ref, ordered
from emdsl.backends.numpy.module import runnable
from emdsl.compiler import Compiled
from emdsl.data.encoding import Levels
from emdsl.derive import marginals, precise
from emdsl.derive.derivation import slots
from emdsl.derive.elimination.nodes import check_dimensions
from emdsl.derive.elimination.protocol import Elimination
from emdsl.derive.hazards import has_one_mode, is_regular
from emdsl.derive.joint import Class
from emdsl.derive.updates import DIRECTIONS, Newton
from emdsl.domains import Simplex
from emdsl.engine.program import Assignable, Backend, Latent, Params, Program, Rule, Unknown
from emdsl.engine.rows import with_cells
from emdsl.errors import ModelError, UsageError
from emdsl.model import limits, values
from emdsl.model.ir import Model, Parameter
from emdsl.model.laws import Categorical
from emdsl.model.loadings import sign_changes
from emdsl.model.ranges import Ranges
from emdsl.model.sampling import as_given, draw, known_values
from emdsl.runtime.blocks import Block
from emdsl.runtime.quadrature import RULE_LEVEL, RULE_MODES
from emdsl.tensor.schedule import row_shapes

SEARCH_PASSES = 3  # that one pass comes to, if it must find where nodes belong or where a mode lies
LINKED_PASSES = 4  # likewise with a Kalman filter or a sparse factorisation


def link(
    compiled: Compiled, sizes: Mapping[str, int], levels: Levels, init: Mapping[str, Any] | None = None
) -> Program:
    return _Linker(compiled, sizes, levels, init or {}).program()


def shapes(model: Model, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """Of each parameter, and the number of columns of each variable."""
    known = model.known(sizes)
    axes = {param.name: param.shape for param in model.params}
    axes |= {variable.name: (variable.axis.size,) if variable.axis else () for variable in model.read}
    found = {name: tuple(int(evaluate(size, known)) for size in own) for name, own in axes.items()}
    return found | {variable.name: (len(variable.ends) or 1,) for variable in model.read if not variable.axis}


class _Linker:
    def __init__(self, compiled: Compiled, sizes: Mapping[str, int], levels: Levels, init: Mapping[str, Any]) -> None:
        self.compiled, self.model, self.derivation = compiled, compiled.model, compiled.derivation
        self.joint, self.sizes, self.levels, self.init = compiled.derivation.joint, sizes, levels, init
        self.values = self.model.known(sizes)
        self.entries = [ref for term in self.joint.terms for ref in refs(term.body) if ref.array.role == "param"]
        laws = [law for variable in self.model.variables if variable.law for law in variable.law.branches]
        hidden = [unknown.variable for unknown in self.joint.continuous]
        self.positive = [own.array for own in hidden if own.array.low == 0 and not own.censoring]
        self.arguments = [value.body for law in laws for _, value in law.arguments]

    def size(self, size: Expr) -> int:
        return int(evaluate(size, self.values))

    def program(self) -> Program:
        model, joint = self.model, self.joint
        values.check_names(model, self.init)
        self._check_states()
        rule = self._rule()
        unknowns = tuple(map(self._unknown, model.params))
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
            classes=tuple(map(self._class, joint.classes)),
            factors=tuple(self._factors()),
            assignables=tuple(map(self._assignable, steps)),
            observed={v.name: 0 if v.levels is None else self.size(v.levels) for v in model.observed},
            columns=sum(self.size(v.axis.size) if v.axis else 1 for v in model.observed),
            covariates=self._covariates(),
            has_density=any(v.law and not v.law.support.whole for v in model.observed),
            has_continuous=any(unknown.variable.kind == "latent" for unknown in joint.continuous),
            has_shift=any(isinstance(body, Add) and holds(body, *self.positive) for body in self.arguments),
            is_censored=bool(model.censored),
            has_chain=model.is_series,
            lags={v.name: model.looked_back_at[v.name] for v in model.read if v.name in model.looked_back_at},
            is_crossed=model.is_crossed,
            is_laplace=self.derivation.posterior.laplace is not None,
            dearness=self._dearness(),
            width=self._width(),
            guess=Ranges(model, self.values, [u.name for u in unknowns if not u.domain.is_regular]).draw,
            at_cusps=self._at_cusps,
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

    def _at_cusps(self, params: Params) -> set[str]:
        """Those inside a residual. A sum of squares over a group's rows is never zero."""
        found, known = set[str](), known_values(self.model, params, self.sizes)
        for cusp in (step.cusp for step in self.derivation.posterior.steps if step.cusp):
            order = rewrite(cusp.order, lambda node: S.One if isinstance(node, Seen) else node)
            if (
                cusp.square.has(Rows)
                or not arrays(order, "data")
                and tabulate(order, ordered(free(order)), known).min() > 1
            ):
                continue
            residuals = (node for node in walk(cusp.square) if isinstance(node, Add) and arrays(node, "data"))
            found |= {array.name for node in residuals if not node.has(Form, Pick) for array in arrays(node, "param")}
        return found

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
            return link(self.compiled, {**sizes, RULE_LEVEL: level, RULE_MODES: modes}, self.levels, self.init)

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

    def _axes(self, indices: set[Index | None]) -> tuple[tuple[str, int], ...]:
        found = (
            (ref.array.name, axis) for ref in self.entries for axis, index in enumerate(ref.indices) if index in indices
        )
        sizes = {self.size(index.size) for index in indices if index}
        shapes = {param.name: param.shape for param in self.model.params}
        return tuple((name, axis) for name, axis in dict.fromkeys(found) if self.size(shapes[name][axis]) in sizes)

    def _class(self, c: Class) -> Latent:
        axes = self._axes({c.index, c.previous})
        return Latent(
            name=marginals.key(c),
            size=self.size(c.index.size),
            axes=axes,
            grouping=c.plates[-1].of if c.plates[-1].kind == "group" else None,
            has_own_spread=self._has_own_spread(c),
            names_levels=self._rated_in(c, axes),
        )

    def _has_own_spread(self, c: Class) -> bool:
        """Whether the height of a density depends on a parameter that only some classes have, and that has no prior."""
        unbounded = {param.array for param in self.model.params if not param.prior and param.domain.high == math.inf}
        cases: dict[Ref, set[int | None]] = {}
        for term in self.joint.terms:
            outcome = term.owner
            is_density = outcome.kind == "observed" and outcome.law and not outcome.law.support.whole
            cells = term.body.args[1] if isinstance(term.body, Masked) else term.body
            if is_density and outcome.name not in (array.name for array in arrays(cells)):
                for ref in (ref for ref in refs(cells) if ref.array in unbounded):
                    cases.setdefault(ref, set()).add(dict(term.when).get(c.index))
        size = self.size(c.index.size)
        return any(c.index in ref.indices or None not in own and len(own) < size for ref, own in cases.items())

    def _rated_in(self, c: Class, axes: tuple[tuple[str, int], ...]) -> tuple[str, int] | None:
        """Where a group's class is seen only through repeated ratings, on a scale with as many levels."""
        (rating, *others), size = self.model.observed, self.size(c.index.size)
        is_rating = not rating.axis and rating.levels is not None and self.size(rating.levels) == size
        if others or not is_rating or c.plates[-1].kind != "group":
            return None
        for name, axis in axes:
            param = self.model.param(name)
            is_table = isinstance(param.domain, Simplex) and axis < len(param.shape) - 1
            if is_table and any(ref.array == param.array for ref in rating.inputs):
                return name, axis
        return None

    def _factors(self) -> Iterator[Latent]:
        real = [param for param in self.model.params if param.domain.is_real]
        for unknown in self.joint.continuous:
            variable = unknown.variable
            is_standard = unknown.array.low < 0 and not any(ref.array.role == "param" for ref in variable.inputs)
            if variable.kind == "latent" and unknown.axis and is_standard:
                size = unknown.axis.size
                last = {p.name: axis for p in real for axis, own in enumerate(p.shape) if own == size}
                yield Latent(name=variable.name, size=self.size(size), axes=tuple(last.items()))

    def _assignable(self, step: Elimination) -> Assignable:
        assert step.conditional is not None
        plate = step.classes[0].plates[-1]
        return Assignable(
            key=step.conditional.array.name,
            classes=tuple(map(self._class, step.classes)),
            columns=self.size(plate.size) if plate.kind == "plain" else 0,
        )

    def _unknown(self, param: Parameter) -> Unknown:
        model, domain, shape = self.model, param.domain, tuple(map(self.size, param.shape))
        bodies = [self.derivation.log_prior, *(term.body for term in self.joint.terms)]
        corners = (node for body in bodies if body.has(Magnitude) for node in body.atoms(Magnitude))
        has = self._slots(param.array, shape) if isinstance(domain, Simplex) else np.ones(shape, bool)
        uses = [body for body in self.arguments if holds(body, param.array)]
        is_mixing = not any(ref.array == param.array for variable in model.observed for ref in variable.inputs)
        return Unknown(
            name=param.name,
            shape=shape,
            domain=domain,
            slots=has,
            init=self._init(param, has),
            is_numeric=self.derivation.is_numeric(param.name),
            is_mixing=is_mixing,
            is_smooth=not any(holds(corner, param.array) for corner in corners),
            is_plain=all(isinstance(body, Ref) for body in uses),
            is_linear=not domain.axes and all(degree(body, [param.array]) == 1 for body in uses),
            is_skew=domain.is_real and any(self._multiplies_positive_latent(param, body) for body in uses),
            is_regular=is_regular(self.derivation, param),
            has_prior=bool(param.prior),
            label_axes=self._label_axes(param.array) if domain.is_real and shape else (),
        )

    def _multiplies_positive_latent(self, param: Parameter, argument: Expr) -> bool:
        return degree(argument, [param.array]) == 1 and any(
            degree(argument, [param.array, latent]) == 2 and degree(argument, [latent]) == 1 for latent in self.positive
        )

    def _label_axes(self, array: Array) -> tuple[int, ...]:
        """Those that a discrete variable indexes, or that a softmax runs along."""
        found = set()
        for body in (body for body in self.arguments if holds(body, array)):
            softmax = {index for node in body.atoms(LogSumExp) for index in node.bound}
            for ref in (ref for ref in refs(body) if ref.array == array):
                found |= {a for a, at in enumerate(ref.indices) if at in softmax or arrays(at, "data", "latent")}
        return tuple(sorted(found))

    def _slots(self, array: Array, shape: tuple[int, ...]) -> np.ndarray:
        """A column with fewer levels than the axis leaves the rest unused, unless something else may use them."""
        used = np.zeros(shape, bool)
        for variable in self.model.variables:
            for law in variable.law.branches if variable.law and any(r.array == array for r in variable.inputs) else ():
                entry = law["p"].body if isinstance(law, Categorical) else None
                is_open = not variable.axis and self.model.known_size(law.support.high) if entry else True
                if variable.name not in self.levels or not isinstance(entry, Ref) or is_open:
                    return np.ones(shape, bool)
                if entry.array == array:
                    counts, place = (
                        np.array([len(own) for own in self.levels[variable.name]]),
                        np.indices(shape, sparse=True),
                    )
                    column = (
                        place[entry.indices.index(variable.axis)] if variable.axis in entry.indices else counts.argmax()
                    )
                    used |= place[-1] < counts[column]
        return used if used.any() else np.ones(shape, bool)

    def _init(self, param: Parameter, has: np.ndarray) -> np.ndarray | None:
        if param.name in self.init:
            given = self.init[param.name]
        elif param.init:
            given = tabulate(param.init.body, param.init.axes, self.values)
        else:
            return None
        try:
            value = values.as_value(param, given, has.shape)
        except values.BadValue as fault:
            if param.name in self.init:
                raise UsageError(f"the starting value of {param.name} {fault}") from None
            raise ModelError(param.span, f"the init of {param.name} {fault}") from None
        return param.domain.project(value, has)
