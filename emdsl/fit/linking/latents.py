"""What the engine has to know of the latents: whose axes they are, and how rows may be assigned to them."""

import math
from collections.abc import Callable, Iterator

from sympy import Expr

from emdsl.algebra.indices import arrays, refs
from emdsl.algebra.nodes import Masked
from emdsl.algebra.symbols import Index, Ref
from emdsl.derive import marginals
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.protocol import Elimination
from emdsl.derive.joint import Class
from emdsl.fit.engine.program import JointClass, Latent
from emdsl.language.domains import Simplex


class LatentFacts:
    def __init__(self, derivation: Derivation, size: Callable[[Expr], int]) -> None:
        self.model, self.joint, self.size = derivation.model, derivation.joint, size
        self.entries = [ref for term in self.joint.terms for ref in refs(term.body) if ref.array.role == "param"]

    def of_class(self, c: Class) -> Latent:
        axes = self._axes({c.index, c.previous})
        return Latent(
            name=marginals.key(c),
            size=self.size(c.index.size),
            axes=axes,
            grouping=c.plates[-1].of if c.plates[-1].kind == "group" else None,
            has_own_spread=self._has_own_spread(c),
            names_levels=self._rated_in(c, axes),
        )

    def factors(self) -> Iterator[Latent]:
        real = [param for param in self.model.params if param.domain.is_real]
        for hidden in self.joint.continuous:
            variable = hidden.variable
            is_standard = hidden.array.low < 0 and not any(ref.array.role == "param" for ref in variable.inputs)
            if variable.kind == "latent" and hidden.axis and is_standard:
                size = hidden.axis.size
                last = {p.name: axis for p in real for axis, length in enumerate(p.shape) if length == size}
                yield Latent(name=variable.name, size=self.size(size), axes=tuple(last.items()))

    def joint_class(self, step: Elimination) -> JointClass:
        assert step.conditional is not None
        plate = step.classes[0].plates[-1]
        return JointClass(
            key=step.conditional.array.name,
            classes=tuple(map(self.of_class, step.classes)),
            columns=self.size(plate.size) if plate.kind == "plain" else 0,
        )

    def _axes(self, indices: set[Index | None]) -> tuple[tuple[str, int], ...]:
        axes = (
            (ref.array.name, axis) for ref in self.entries for axis, index in enumerate(ref.indices) if index in indices
        )
        sizes = {self.size(index.size) for index in indices if index}
        shapes = {param.name: param.shape for param in self.model.params}
        return tuple((name, axis) for name, axis in dict.fromkeys(axes) if self.size(shapes[name][axis]) in sizes)

    def _has_own_spread(self, c: Class) -> bool:
        """Whether the height of a density depends on a parameter that one class alone has, and that has no prior."""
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
        return any(
            c.index in ref.indices or None not in states and len(states) == 1 < size for ref, states in cases.items()
        )

    def _rated_in(self, c: Class, axes: tuple[tuple[str, int], ...]) -> tuple[str, int] | None:
        """Returns the table of ratings and its axis, if a group's class is only rated, on as many levels."""
        if len(self.model.observed) != 1 or c.plates[-1].kind != "group":
            return None
        (rating,) = self.model.observed
        if rating.axis or rating.levels is None or self.size(rating.levels) != self.size(c.index.size):
            return None
        for name, axis in axes:
            param = self.model.param(name)
            is_table = isinstance(param.domain, Simplex) and axis < len(param.shape) - 1
            if is_table and any(ref.array == param.array for ref in rating.inputs):
                return name, axis
        return None
