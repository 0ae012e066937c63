"""An emitted module, with the little that the engine needs to know about it."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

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


@dataclass(frozen=True, kw_only=True)
class Unknown:
    """A parameter."""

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
    has_prior: bool
    label_axes: tuple[int, ...]  # those that run over classes or levels

    @property
    def count(self) -> int:
        """Of free numbers."""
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
class Assignable:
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


@dataclass(frozen=True, kw_only=True)
class Rule:
    """The quadrature that a program uses."""

    level: int
    modes: int  # of each posterior, around which nodes are laid
    nodes: int  # for each row or group
    last_level: int
    depth: int  # of integrals within integrals
    is_shared: bool  # one grid covers the prior, and so every mode
    other: Callable[[int, int], "Program"]  # with another level and number of modes


@dataclass(frozen=True, kw_only=True)
class Program:
    backend: Backend
    sizes: Sizes
    rule: Rule | None
    unknowns: tuple[Unknown, ...]
    classes: tuple[Latent, ...]
    factors: tuple[Latent, ...]
    assignables: tuple[Assignable, ...]
    observed: Mapping[str, int]  # each with its number of labels; 0 for numbers
    columns: int  # that they read
    covariates: tuple[str, ...]
    has_density: bool  # of a continuous outcome, which can grow without bound
    has_continuous: bool  # among the latents
    has_shift: bool  # a positive latent in a mean, whose own mean the coefficients beside it must make up for
    is_censored: bool
    has_chain: bool  # or anything else that makes the rows a series
    lags: Mapping[str, int]  # of the columns whose earlier rows are used, the most rows back
    is_crossed: bool
    is_laplace: bool
    dearness: float  # of a pass, beside a plain one over as many numbers
    width: int  # numbers held for each row of a block
    # What needs the model itself, and not only its module:
    guess: Callable[..., Params]  # see `Ranges.draw`
    at_cusps: Callable[[Params], set[str]]  # the parameters in which the likelihood has no curvature, at these values
    sign_changes: Callable[[], Iterator[tuple[Params, Params]]]  # see `model.loadings`
    simulate: Callable[[Params, Block, np.random.Generator], Block]  # the rows with their outcomes drawn anew
    precise_logliks: Callable[[Params, Block], np.ndarray]  # of a few rows, without the module and in many digits
    with_nodes: Callable[[Params, Block], Mapping]  # the sizes, and any nodes for these rows

    @property
    def module(self) -> Module:
        return self.backend.load()

    @property
    def block_rows(self) -> int:
        """Large enough that NumPy's overhead is small, and small enough to stay in the last cache."""
        fewest = max(FEWEST_ROWS, min(EFFICIENT_ROWS, MOST_NUMBERS // self.width))
        numbers = self.width + self.columns // 8  # the cells are only read, but a block of many takes long
        return min(max(CACHED_NUMBERS // numbers, fewest), self.backend.most_rows)

    @property
    def nonlinear(self) -> list[Unknown]:
        """Those in which Q may have several maxima."""
        return [unknown for unknown in self.unknowns if not unknown.is_regular]

    @property
    def is_approximate(self) -> bool:
        """Whether an integral has no formula. The objective may then fall, and depends a little on the last pass."""
        return self.is_laplace or self.rule is not None

    @property
    def is_numeric(self) -> bool:
        return any(unknown.is_numeric for unknown in self.unknowns)

    @property
    def is_plain(self) -> bool:
        """Whether EM has only classes to deal with, and a formula for everything."""
        return not (self.has_continuous or self.is_numeric or self.nonlinear)

    @property
    def count(self) -> int:
        """Of free numbers."""
        return sum(unknown.count for unknown in self.unknowns)

    def unknown(self, name: str) -> Unknown:
        return next(unknown for unknown in self.unknowns if unknown.name == name)
