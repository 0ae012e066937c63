"""An emitted module, with the little that the engine needs to know about it."""

import linecache
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

Params = dict[str, np.ndarray]


@dataclass(frozen=True)
class Unknown:
    """A parameter."""

    name: str
    shape: tuple[int, ...]
    kind: str  # interval, simplex or covariance
    low: float
    high: float
    slots: np.ndarray  # False for levels that a column lacks
    init: np.ndarray | None
    is_numeric: bool
    is_mixing: bool  # it belongs to the law of a latent, and to no observed variable's
    is_smooth: bool

    @property
    def is_real(self) -> bool:
        return (self.kind, self.low, self.high) == ("interval", -np.inf, np.inf)

    @property
    def is_scale(self) -> bool:
        """Whether it can be multiplied by any positive number."""
        return self.kind == "covariance" or (self.low, self.high) == (0, np.inf)

    @property
    def count(self) -> int:
        """Of free numbers."""
        if self.kind == "covariance":
            return int(np.tril(self.slots).sum())
        return int(self.slots.sum() - (self.slots.any(-1).sum() if self.kind == "simplex" else 0))


@dataclass(frozen=True)
class Latent:
    """A class or a standard normal vector, with the parameters' axes that run over its values or entries."""

    name: str
    size: int
    axes: tuple[tuple[str, int], ...]
    per_group: bool = False


@dataclass(frozen=True)
class Tilt:
    """Where a start can push rows towards classes."""

    key: str
    states: int
    per_group: bool
    columns: int  # if each column has a class of its own, else 0


@dataclass(frozen=True)
class Program:
    source: str
    sizes: Mapping[str, Any]
    unknowns: tuple[Unknown, ...]
    classes: tuple[Latent, ...]
    factors: tuple[Latent, ...]
    tilts: tuple[Tilt, ...]
    observed: Mapping[str, int]  # each with its number of labels; 0 for numbers
    covariates: tuple[str, ...]
    has_continuous: bool
    has_chain: bool
    width: int  # numbers held for each row of a block

    @property
    def module(self) -> Any:
        return load(self.source)

    @property
    def block_rows(self) -> int:
        """Large enough that NumPy's overhead is small, and small enough to stay in the last cache."""
        return int(np.clip(1_500_000 // self.width, max(32, min(3000, 4_000_000 // self.width)), 40_000))

    @property
    def roaming(self) -> list[Unknown]:
        """The parameters without a formula that are no scales. Q need not be concave in them."""
        numeric = [u for u in self.unknowns if u.is_numeric and u.kind == "interval" and not u.is_mixing]
        return [u for u in numeric if u.is_real or np.isfinite([u.low, u.high]).all()]

    def unknown(self, name: str) -> Unknown:
        return next(unknown for unknown in self.unknowns if unknown.name == name)


@lru_cache(maxsize=64)
def load(source: str) -> ModuleType:
    """The source is the emitter's own; users' text reaches it only as identifiers, literals and comments."""
    module, path = ModuleType("emitted"), f"<emdsl {hash(source):x}>"
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    exec(compile(source, path, "exec"), module.__dict__)
    return module
