"""An emitted module, with the little that the engine needs to know about it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from emdsl.fit.engine.integration import Integration
from emdsl.language.domains import Domain
from emdsl.rows.backend import (
    CACHED_NUMBERS,
    EFFICIENT_ROWS,
    FEWEST_ROWS,
    MOST_NUMBERS,
    Backend,
    Module,
    Params,
    Sizes,
)
from emdsl.rows.blocks import Block
from emdsl.rows.independence import Independence, Rng, Unit


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """A parameter with its sizes known, and how the likelihood depends on it."""

    name: str
    shape: tuple[int, ...]
    domain: Domain
    slots: np.ndarray  # False for levels that a column lacks
    unused: np.ndarray  # True for entries that the model has, and that these data have no use for
    init: np.ndarray | None
    is_numeric: bool
    is_mixing: bool  # it belongs to the law of a latent, and to no observed variable's
    is_smooth: bool
    is_plain: bool  # wherever it is used, it is a whole argument of a law
    is_linear: bool  # by itself, in each argument that it is part of, as the height of a peak is
    is_skew: bool  # a real number that multiplies a positive latent, so that its sign matters and zero is a saddle
    is_regular: bool  # Q has one maximum in it, as in a mere scale or the coefficient of a linear predictor
    is_shape: bool  # a whole argument of built-in laws, and no location. Q seldom has several maxima in it
    is_rate: bool  # it stands in the exponential of a matrix, which is level at sizes far from its own
    has_prior: bool
    label_axes: tuple[int, ...]  # those that run over classes or levels

    @cached_property
    def count(self) -> int:
        """The number of free entries."""
        return int(self.domain.free(self.slots, self.slots).sum())


@dataclass(frozen=True, kw_only=True)
class Latent:
    """A class or a standard normal vector, with the parameters' axes that run over its values or entries."""

    name: str
    size: int
    axes: tuple[tuple[str, int], ...]
    grouping: str | None = None  # if it is drawn once for each of its groups
    has_own_spread: bool = False  # so that a class can close in on a few rows
    names_levels: tuple[str, int] | None = None  # a table, and its axis, in which class k goes with level k


@dataclass(frozen=True, kw_only=True)
class JointClass:
    """Classes that are enumerated together. A start can assign rows or groups to their joint values."""

    key: str
    classes: tuple[Latent, ...]
    columns: int  # if each column has a class of its own, else 0

    @property
    def states(self) -> int:
        return math.prod(latent.size for latent in self.classes)

    @property
    def grouping(self) -> str | None:
        return self.classes[0].grouping


class ModelQueries(Protocol):
    """What the engine can ask of the model itself, since its module cannot tell."""

    def guess(self, params: Params, chosen: Params, rows: Block, attention: np.ndarray, rng: Rng) -> Params:
        """Draws plausible values for the entries that `chosen` marks."""

    def at_cusps(self, params: Params) -> set[str]:
        """Returns the parameters in which the likelihood has no curvature at these values."""

    def able_to_run(self) -> list[Parameter]:
        """Returns the parameters whose estimates could run to infinity."""

    def sign_changes(self) -> Iterator[tuple[Params, Params]]:
        """Yields, for each entry of a real latent, masks of its loadings and of all that changes sign with it."""

    def simulate(self, params: Params, rows: Block, rng: Rng) -> Block:
        """Returns the rows with their outcomes drawn anew."""

    def precise_logliks(self, params: Params, rows: Block) -> np.ndarray:
        """Returns the log-likelihoods of a few rows, worked out in many digits and without the module."""

    def with_nodes(self, params: Params, rows: Block) -> Mapping:
        """Returns the sizes, with any nodes or modes for these rows."""

    def with_rule(self, level: int, modes: int) -> "Program":
        """Returns the program with another quadrature rule."""


@dataclass(frozen=True, kw_only=True)
class Program:
    backend: Backend
    sizes: Sizes
    width: int  # numbers held for each row of a block
    model: ModelQueries
    independence: Independence
    integration: Integration
    parameters: tuple[Parameter, ...]
    classes: tuple[Latent, ...]
    joint_classes: tuple[JointClass, ...]
    factors: tuple[Latent, ...]
    observed: Mapping[str, int]  # each with its number of labels; 0 for numbers
    columns: int  # that the observed variables read
    covariates: tuple[str, ...]
    has_density: bool  # of a continuous outcome, which can grow without bound
    has_continuous: bool  # among the latents
    has_sweeps: bool  # over the rows, in the M-step and the gradient, for parameters that do not separate from the data
    has_fixed_statistics: bool  # nothing is unknown, and one pass sums up the rows for all values of the parameters
    whole_objective: str  # the module's function of the rows that is the whole objective, with its derivatives, if any

    @property
    def module(self) -> Module:
        return self.backend.load()

    @cached_property
    def block_rows(self) -> int:
        """The rows in a block: enough that NumPy's overhead is small, and few enough to stay in the last cache."""
        if self.independence.unit is Unit.TABLE:
            return 1  # a block holds whole units, and the module takes one table at a time
        fewest = max(FEWEST_ROWS, min(EFFICIENT_ROWS, MOST_NUMBERS // self.width))
        numbers = self.width + self.columns // 8  # the cells are only read, but a block of many takes long
        return min(max(CACHED_NUMBERS // numbers, fewest), self.backend.most_rows)

    @property
    def nonlinear(self) -> list[Parameter]:
        """The parameters in which Q may have several maxima."""
        return [p for p in self.parameters if not p.is_regular]

    @cached_property
    def is_numeric(self) -> bool:
        return any(p.is_numeric for p in self.parameters)

    @cached_property
    def is_plain(self) -> bool:
        """Whether EM has only classes to deal with, and a formula for everything."""
        return not (self.has_continuous or self.is_numeric or self.nonlinear)

    @property
    def has_cheap_curvature(self) -> bool:
        """Whether the objective's second derivatives cost a pass at most."""
        return self.has_fixed_statistics or bool(self.whole_objective)

    @property
    def is_simple(self) -> bool:
        """Whether it has none of the usual causes of several maxima: classes, and parameters in nonlinear places."""
        return not self.joint_classes and all(p.is_shape and not p.is_skew for p in self.nonlinear)

    @cached_property
    def count(self) -> int:
        """The number of free entries in all the parameters."""
        return sum(p.count for p in self.parameters)

    def parameter(self, name: str) -> Parameter:
        return next(p for p in self.parameters if p.name == name)
