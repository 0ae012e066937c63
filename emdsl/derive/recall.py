"""What a fit learnt of a group, as a law that takes the place of the latents' own in a later prediction.

A fit keeps the joint probabilities of each group's classes, and the mean and covariance of its other latents given
those. By the chain rule that is a law for each latent given the ones before it: a table for a class, a normal for a
real latent, and for a bounded one the gamma, beta or Dirichlet law with its moments. The runtime supplies the numbers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sympy import Add, Expr, S

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import rename, summands, total
from emdsl.algebra.nodes import Delta, Form, Masked, Seen
from emdsl.algebra.plates import Plates, columns_of, unit_of
from emdsl.algebra.symbols import ROW, Array, Index, Ref
from emdsl.derive.joint import Class, Continuous, Joint, Term


@dataclass(frozen=True)
class Recalled:
    """The latents of one plate of groups, after the classes and the real latents of the groups that hold those."""

    plates: Plates
    classes: tuple[Class, ...]
    continuous: tuple[Continuous, ...]

    @property
    def unit(self) -> Index:
        return unit_of(self.plates)

    def table(self, name: str, *axes: Index) -> Ref:
        """Returns an entry of an array of supplied numbers: [*axes, *classes, *columns, group]."""
        classes = [latent.index for latent in self.classes]
        array = Array(f"#{name} {self.unit.of} {len(self.plates)}", "const")
        return array[(*axes, *classes, *columns_of(self.plates), self.unit)]

    @property
    def is_kept(self) -> Ref:
        """1 for each group that takes the fit's law, and else 0."""
        return Array(f"#kept {self.unit.of}", "const", 0, 1)[self.unit]

    def terms(self) -> Iterator[Term]:
        """Yields the terms of the recalled law, which count only in the groups that are kept."""
        inner = [latent for latent in self.classes if latent.plates == self.plates]
        logs = {inner[0].variable: self.table("log probability")} if inner else {}
        logs |= {u.variable: self.log_density(u) for u in self.continuous if u.plates == self.plates}
        for variable, log in logs.items():
            yield from (Term(variable, self.plates, (), body) for body in summands(Masked(Delta(self.is_kept, 1), log)))

    def log_density(self, latent: Continuous) -> Expr:
        """Returns the log-density of one of this plate's latents, given the classes and the real latents before it."""
        x, name, constant = latent.entry, latent.array.name, self.table(f"constant of {latent.array.name}")
        if not latent.is_real:
            powers = (self.table(f"power {at} of {name}", *latent.axes) * s for at, s in enumerate(statistics(latent)))
            return constant + Add(*(total(power, *latent.axes) for power in powers))
        residual = x - self.table(f"intercept of {name}", *latent.axes)
        for earlier in (other for other in self.continuous[: self.continuous.index(latent)] if other.is_real):
            entry, along = earlier.lettered("#j")
            slope = self.table(f"slope of {name} on {earlier.array.name}", *latent.axes, *along)
            residual -= total(slope * entry, *along)
        _, others = latent.lettered("#i")
        precision, axes = self.table(f"precision of {name}", *latent.axes, *others), (*latent.axes, *others)
        if len(others) == 1:
            return constant - Form(residual, precision, *axes) / 2
        return constant - total(residual * precision * rename(residual, dict(zip(axes, others))), *axes) / 2


def is_simplex(latent: Continuous) -> bool:
    return latent.axis is not None and not latent.variable.independent and not latent.is_real


def statistics(latent: Continuous) -> list[Expr]:
    """Returns the functions of a bounded latent in which its recalled log-density is linear."""
    x, (low, high) = latent.entry, (S(int(e)) if e % 1 == 0 else S(e) for e in (latent.array.low, latent.array.high))
    if is_simplex(latent):
        return [Log(x)]
    if math.isfinite(high - low):
        return [Log(x - low), Log(high - x)]
    distance = high - x if math.isinf(low) else x - low
    return [Log(distance), distance]


def _of_groups(joint: Joint) -> list[Class | Continuous]:
    """Returns the latents that rows share, and the classes of groups that are labelled in part or in full."""
    unknowns = (u for u in joint.unknowns if u.variable.kind == "latent" or isinstance(u, Class) and u.variable.levels)
    return [unknown for unknown in unknowns if unit_of(unknown.plates) != ROW]


def recalled(joint: Joint) -> list[Recalled]:
    """Returns one for each plate of groups that has latents. Of bounded latents, it holds only its own."""
    latents = _of_groups(joint)
    latents.sort(key=lambda latent: len(latent.plates))
    plates = []
    for path in dict.fromkeys(latent.plates for latent in latents):
        held = [latent for latent in latents if set(latent.plates) <= set(path)]
        numbers = (u for u in held if isinstance(u, Continuous) and (u.is_real or u.plates == path))
        plates.append(Recalled(path, tuple(u for u in held if isinstance(u, Class)), tuple(numbers)))
    return plates


def with_recall(joint: Joint, holds_once: bool) -> Joint:
    """Returns the log joint in which each group that is kept has its recalled law, and any other the model's."""
    plates = recalled(joint)
    by_path = {plate.plates: plate.is_kept for plate in plates}
    is_kept = {latent.variable.name: by_path[latent.plates] for latent in _of_groups(joint)}
    terms = [
        replace(term, body=Masked(Delta(is_kept[term.owner.name], 0), term.body))
        if term.owner.name in is_kept and not term.body.has(Seen)  # a class must still agree with its label
        else term
        for term in joint.terms
    ]
    recalled_terms = (term for plate in plates for term in plate.terms())
    return replace(joint, terms=(*recalled_terms, *terms), holds_once=holds_once)
