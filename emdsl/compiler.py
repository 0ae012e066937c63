"""The path from a model's text to a program that the engine can run."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr

from emdsl.algebra.evaluate import evaluate, tabulate
from emdsl.algebra.indices import arrays, refs, walk
from emdsl.algebra.nodes import Magnitude
from emdsl.algebra.symbols import GROUP, Array, Index, Ref
from emdsl.data.encoding import Levels
from emdsl.derive import marginals
from emdsl.derive.conjugate import NotConjugate
from emdsl.derive.derivation import Derivation, derive, slots, usually_missing
from emdsl.derive.steps import Chain, Enumeration
from emdsl.derive.updates import System
from emdsl.emit.module import Module, emit
from emdsl.engine.program import Latent, Program, Tilt, Unknown
from emdsl.errors import ModelError, UsageError
from emdsl.explain.comments import describer, obstacle
from emdsl.model import limits, values
from emdsl.model.ir import Model, Parameter
from emdsl.model.laws import Categorical


class Compiler:
    """One model. Its algorithm depends on which variables have missing cells, so each case is compiled when it is
    met.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.cases = model, dict[frozenset[str], Compiled]()

    def given(self, missing: Collection[str]) -> "Compiled":
        if (key := frozenset(missing)) not in self.cases:
            self.cases[key] = Compiled(self.model, key)
        return self.cases[key]

    @cached_property
    def usual(self) -> "Compiled":
        """For when there are no data to look at."""
        try:
            return self.given(usually_missing(self.model))
        except ModelError:
            return self.given(())


class Compiled:
    """For data in which the variables `missing` have empty cells."""

    def __init__(self, model: Model, missing: Collection[str]) -> None:
        self.model = model
        try:
            self.derivation: Derivation = derive(model, missing)
        except NotConjugate as blocked:
            raise obstacle(model, blocked) from None

    @cached_property
    def module(self) -> Module:
        return emit(self.derivation, describer(self.derivation))

    def shapes(self, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        """Of each parameter, and the number of columns of each variable."""
        size, model = _Sized(self, sizes, {}, {}).size, self.model
        columns = {variable.name: (size(variable.axis.size) if variable.axis else 1,) for variable in model.read}
        return {param.name: tuple(map(size, param.shape)) for param in model.params} | columns

    def program(self, sizes: Mapping[str, int], levels: Levels, init: Mapping[str, Any] | None = None) -> Program:
        return _Sized(self, sizes, levels, init or {}).program()


class _Sized:
    """What the engine needs to know, once the data have set the sizes."""

    def __init__(self, compiled: Compiled, sizes: Mapping[str, int], levels: Levels, init: Mapping[str, Any]) -> None:
        self.compiled, self.model, self.derivation = compiled, compiled.model, compiled.derivation
        self.sizes, self.levels, self.init = sizes, levels, init
        self.values = {**self.model.consts, **{size: sizes[size.name] for size in self.model.free_sizes}}
        self.entries = [
            ref for term in self.derivation.joint.terms for ref in refs(term.body) if ref.array.role == "param"
        ]

    def size(self, size: Expr) -> int:
        return int(evaluate(size, self.values))

    def program(self) -> Program:
        model, joint = self.model, self.derivation.joint
        values.check_names(model, self.init)
        unknowns = tuple(map(self._unknown, model.params))
        directions = max([1, *(self._directions(u) for u in self.derivation.updates if isinstance(u, System))])
        states = math.prod(self.size(c.index.size) for c in joint.classes)
        if states > limits.MAX_STATES:
            cause = (
                f"with these data the discrete unknowns have {states:,} joint values; the limit is "
                f"{limits.MAX_STATES:,}"
            )
            raise ModelError(joint.classes[-1].variable.span, cause)

        def held(shape: tuple[Index, ...]) -> int:
            return math.prod(directions if "#" in str(axis.size) else self.size(axis.size) for axis in shape)

        classes = (
            Latent(marginals.key(c), self.size(c.index.size), self._axes({c.index, c.previous}), c.plates[-1] == GROUP)
            for c in joint.classes
        )
        standard = [
            u
            for u in joint.continuous
            if u.variable.kind == "latent"
            and u.array.low < 0
            and u.axis
            and not any(r.array.role == "param" for r in u.variable.inputs)
        ]
        return Program(
            self.compiled.module.source,
            {
                **self.sizes,
                **{
                    slots(p).array.name: 1.0 * u.slots
                    for p, u in zip(model.params, unknowns)
                    if p.prior and u.kind == "simplex"
                },
            },
            unknowns,
            tuple(classes),
            tuple(
                Latent(u.variable.name, self.size(u.axis.size), self._loadings(u.axis.size)) for u in standard if u.axis
            ),
            tuple(
                self._tilt(step) for step in self.derivation.posterior.steps if isinstance(step, Enumeration | Chain)
            ),
            {v.name: 0 if v.levels is None else self.size(v.levels) for v in model.observed},
            tuple(v.name for v in model.read if v.kind == "data" and v.levels is None),
            any(unknown.variable.kind == "latent" for unknown in joint.continuous),
            model.chain is not None,
            8 + max(map(held, self.compiled.module.row_shapes), default=1),
        )

    def _directions(self, system: System) -> int:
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

    def _loadings(self, size: Expr) -> tuple[tuple[str, int], ...]:
        real = (param for param in self.model.params if str(param.domain) == "real")
        return tuple((p.name, max(a for a, own in enumerate(p.shape) if own == size)) for p in real if size in p.shape)

    def _tilt(self, step: Enumeration | Chain) -> Tilt:
        plates = step.classes[0].plates
        columns = self.size(plates[-1].size) if plates[-1].kind == "plain" else 0
        states = math.prod(self.size(c.index.size) for c in step.classes)
        return Tilt(f"#tilt:{step.conditional.array.name}", states, step.conditional.indices[-1] == GROUP, columns)

    def _unknown(self, param: Parameter) -> Unknown:
        model, domain, shape = self.model, param.domain, tuple(map(self.size, param.shape))
        bodies = [self.derivation.log_prior, *(term.body for term in self.derivation.joint.terms)]
        corners = (node for body in bodies for node in walk(body) if isinstance(node, Magnitude))
        has = self._slots(param.array, shape) if domain.kind == "simplex" else np.ones(shape, bool)
        return Unknown(
            param.name,
            shape,
            domain.kind,
            domain.low,
            domain.high,
            has,
            self._init(param, has),
            self.derivation.is_numeric(param.name),
            not any(ref.array == param.array for variable in model.observed for ref in variable.inputs),
            not any(param.array in arrays(corner) for corner in corners),
        )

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
        return value * has / (value * has).sum(-1, keepdims=True) if param.domain.kind == "simplex" else value
