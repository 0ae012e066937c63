"""Models for the recovery benchmark, one file for each field. Each comes with a way to draw its true values."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from textwrap import dedent
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Truth:
    params: dict[str, Any]
    n: int | None = None  # rows; by default as many as `data` has
    data: dict[str, np.ndarray] | None = None  # covariates and groups, by column
    is_drawn: bool = False  # `data` has the outcomes too


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    subject: str  # its file
    text: str
    truth: Callable[[np.random.Generator], Truth]
    hard: bool = False  # its classes are not exchangeable, or a parameter is nonlinear
    gaps: float = 0  # the share of observed cells that are left empty
    rewritten: tuple[str, ...] = ()  # the same family of distributions, written in other ways
    moved: dict[str, tuple[float, float]] = field(default_factory=dict)  # a variable's new origin and unit
    arbitrary: tuple[str, ...] = ()  # parameters that the data set only up to a sign, a shift or a scale


CASES: dict[str, Case] = {}


def case(text: str, *, rewritten: tuple[str, ...] = (), **more: Any) -> Callable[[Callable], None]:
    def register(truth: Callable[[np.random.Generator], Truth]) -> None:
        name, module = truth.__name__, truth.__module__.rpartition(".")[2]
        assert name not in CASES, name
        others = tuple(map(dedent, rewritten))
        CASES[name] = Case(name=name, subject=module, text=dedent(text), truth=truth, rewritten=others, **more)

    return register


def every_case() -> dict[str, Case]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return CASES
