"""Integrals over latents whose posterior has no formula, as sums over nodes.

To a module a node is one more class, and it finds the nodes and their weights among its `sizes`. `Integrating` stands
before the module, and puts them there for each block.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from emdsl.numerics.frames import Frame, LogAt, adapted, peaks_of, unit_frame
from emdsl.numerics.real_line import from_line
from emdsl.rows.blocks import Arrays, Block, Totals

RULE_LEVEL = "#level"  # among the sizes: which rule, counted from 1
RULE_MODES = "#modes"  # and around how many modes it is laid
RULE_SHIFT = "#shift"  # and, for draws, how far its nodes are moved
RULE_HELD = "#held"  # and, if it is there, that they are to stay where the last pass had them
# Nodes along each axis at each level, by the number of dimensions. Gauss and Hermite's come first, and suit a posterior
# that is nearly normal. Evenly spaced ones, stretched in the tails, need more nodes but suit any.
LADDERS = {
    1: (9, 13, 19, 27, 41, 81, 161, 321, 641),
    2: (7, 9, 13, 19, 27, 41, 61, 101),
    3: (5, 7, 9, 13, 17, 23, 31),
    4: (5, 7, 9, 11, 13),
}
SHARED_LADDER = (31, 45, 61, 91, 141, 221, 351, 701)
SKETCHES = {1: 5, 2: 4, 3: 3, 4: 3}  # likewise at level 0, which only shows roughly where a maximum lies
MOST_HERMITE = 31
NOTHING = 500  # the fall in its log at which a density no longer counts
RESCAN = 8  # passes, after which posteriors that had one mode each are scanned for a second again
FAR_OUT = 12  # deviations, beyond which a density may have no value. Nodes that add nothing there are taken back


@functools.lru_cache(64)
def standard_rule(dimensions: int, count: int, is_shared: bool, shifts: tuple = ()) -> tuple[np.ndarray, np.ndarray]:
    """Returns points [node, dimension] and the logs of their weights, for a function as wide as a standard normal.

    With `shifts` the grid is even, and is moved by that share of a step along each axis.
    """
    picks = np.indices([count] * dimensions).reshape(dimensions, -1).T
    if count <= MOST_HERMITE and not is_shared and not shifts:
        line, weights = np.polynomial.hermite_e.hermegauss(count)
        picks = picks[(line[picks] ** 2).sum(1) <= 1.5 * line[-1] ** 2 + 12]  # the corners of the grid add nothing
        return line[picks], (np.log(weights) + line**2 / 2)[picks].sum(1)
    # Nodes that all rows share have to resolve the narrowest posterior anywhere in the prior.
    reach, straight = (0.9, 6) if is_shared else (1.75, 3)
    line = np.linspace(-1, 1, count) * reach * math.sqrt(count)
    step = line[1] - line[0]
    even = line[picks] + step * np.array(shifts[:dimensions] or 0)
    return straight * np.sinh(even / straight), np.log(step * np.cosh(even / straight)).sum(1)


def onto_support(points: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Maps points of the real line onto a support, with the log of the stretch. The whole line is left as it is."""
    if math.isinf(low) and math.isinf(high):
        return points, np.zeros(1)
    values, log_stretch = from_line(points.clip(-700, 700), low, high)
    if math.isfinite(high - low):
        values = values.clip(np.nextafter(low, high), np.nextafter(high, low))
    return values, np.where(np.abs(points) < 700, log_stretch, -np.inf)


class Placing(NamedTuple):
    """What a block remembers of its frames."""

    params: list[np.ndarray]
    prior: Frame
    frame: Frame
    peaks: np.ndarray  # [mode, problem], as places on the grid of the scan
    age: int = 0  # the passes since that scan


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Integral:
    """A joint integral over some latents, each with the ends of its support. There is one for each entry of a batch."""

    name: str
    supports: Mapping[str, tuple[float, float]]
    shapes: Callable[[Mapping], tuple[tuple[int, ...], ...]]  # of the latents, from the sizes
    batch: Callable[[Block, Mapping], tuple[int, ...]]
    is_shared: bool  # by all rows, so that sums over those can be taken first

    def dimensions(self, sizes: Mapping) -> int:
        return sum(map(math.prod, self.shapes(sizes)))

    def ladder(self, sizes: Mapping) -> tuple[int, ...]:
        return SHARED_LADDER if self.is_shared else LADDERS[self.dimensions(sizes)]

    def rule(self, sizes: Mapping) -> tuple[np.ndarray, np.ndarray]:
        count = (SKETCHES[self.dimensions(sizes)], *self.ladder(sizes))[: sizes[RULE_LEVEL] + 1][-1]
        return standard_rule(self.dimensions(sizes), count, self.is_shared, sizes.get(RULE_SHIFT, ()))

    def count(self, sizes: Mapping) -> int:
        return len(self.rule(sizes)[0]) * (1 if self.is_shared else sizes[RULE_MODES])

    def given(self, sizes: Mapping, batch: tuple[int, ...], points: np.ndarray, log_weights: np.ndarray) -> dict:
        """Returns the sizes, with these points [node, dimension, problem] as the nodes."""
        with_nodes = {**sizes, f"#nodes {self.name}": len(points)}
        log_weights = log_weights + np.zeros(points.shape[::2])
        for (name, support), shape in zip(self.supports.items(), self.shapes(sizes)):
            part, points = points[:, : math.prod(shape)], points[:, math.prod(shape) :]
            values, log_stretch = onto_support(part, *support)
            with_nodes[f"#at {name}"] = values.reshape(len(points), *shape, *batch)
            log_weights += log_stretch.sum(1) if log_stretch.ndim > 1 else 0
        return with_nodes | {f"#log weights {self.name}": log_weights.reshape(-1, *batch)}


def around_modes(frame: Frame, points: np.ndarray, log_weights: np.ndarray, modes: int) -> tuple[np.ndarray, ...]:
    """Lays the rule around each mode, whose frames follow each other. At a node, nearer modes take more weight."""
    if modes == 1:
        return frame.at(points), log_weights[:, None] + frame.log_volume
    frames = [Frame(*parts) for parts in zip(np.split(frame.centre, modes, -1), np.split(frame.root, modes, -1))]
    nodes = np.concatenate([mode.at(points) for mode in frames])
    claims = [-10 * np.log1p(mode.squared_length(nodes - mode.centre) / 16) - mode.log_volume for mode in frames]
    shares = special.log_softmax(np.array(claims), 0).reshape(modes, modes, len(points), -1)
    return nodes, np.concatenate([log_weights[:, None] + frames[at].log_volume + shares[at, at] for at in range(modes)])


class Same(NamedTuple):
    """A statistic that is the same for every block."""

    value: Any

    def __add__(self, other: Any) -> "Same":
        return self


class ModuleWrapper:
    """Stands in for `module`, and for each block adds to the sizes what `placed` finds."""

    def __init__(self, module: Any) -> None:
        self.module, self.is_shared = module, False

    def placed(self, params: Arrays, sizes: Mapping, rows: Block) -> dict:
        raise NotImplementedError

    def with_counts(self, sizes: Mapping) -> dict:
        return dict(sizes)

    def e_step(self, params: Arrays, sizes: Mapping) -> Callable[..., Any]:
        shared: dict = {}

        def block(rows: Block, summarise: bool = True, keep: Callable | None = None) -> Any:
            given = shared or self.placed(params, sizes, rows)
            if self.is_shared:
                shared.update(given)
            keeping = [lambda posterior: keep((posterior, given))] if keep else []
            computed = self.module.e_step(params, given)(rows, summarise, *keeping)
            return computed | {"#nodes": Same(shared)} if summarise else (computed, given)

        return block

    def m_step(self, params: Arrays, stats: Totals, sizes: Mapping, sweep: Callable) -> Arrays:
        return self.module.m_step(params, stats, self.with_counts(sizes) | stats["#nodes"].value, self.through(sweep))

    def score(self, params: Arrays, stats: Totals, sizes: Mapping, sweep: Callable) -> Arrays:
        return self.module.score(params, stats, self.with_counts(sizes) | stats["#nodes"].value, self.through(sweep))

    def log_prior(self, params: Arrays, sizes: Mapping) -> float:
        return self.module.log_prior(params, sizes)

    def __getattr__(self, name: str) -> Callable[..., Totals]:
        """Wraps any other function of a block."""

        def function(rows: Block, posterior: tuple, sizes: Mapping, *arguments: Any) -> Totals:
            return getattr(self.module, name)(rows, *posterior, *arguments)

        function.__name__ = name
        return function

    def through(self, sweep: Callable) -> Callable:
        return lambda function, *arguments: sweep(getattr(self, function.__name__), *arguments)


class Integrating(ModuleWrapper):
    """A module that is given its nodes for each block. The outermost of the `integrals` comes first."""

    def __init__(self, module: Any, integrals: tuple[Integral, ...]) -> None:
        super().__init__(module)
        self.integrals, self.is_shared = integrals, integrals[0].is_shared

    def with_counts(self, sizes: Mapping) -> dict:
        return {**sizes, **{f"#nodes {integral.name}": integral.count(sizes) for integral in self.integrals}}

    def placed(self, params: Arrays, sizes: Mapping, rows: Block, depth: int = 0) -> dict:
        """Returns the sizes, with the nodes of the integrals from this depth inwards."""
        if depth == len(self.integrals):
            return dict(sizes)
        integral, module = self.integrals[depth], self.module
        batch, modes = integral.batch(rows, sizes), 1 if integral.is_shared else sizes[RULE_MODES]

        def log_prior(points: np.ndarray) -> np.ndarray:
            given = integral.given(sizes, batch, points, np.zeros(1))
            for inner in self.integrals[depth + 1 :]:  # their nodes do not matter here
                shape = inner.batch(rows, given)
                given = inner.given(given, shape, np.zeros((1, inner.dimensions(sizes), math.prod(shape))), np.zeros(1))
            return module.priors(rows, params, given)[integral.name].reshape(len(points), -1)

        def log_joint(points: np.ndarray) -> np.ndarray:
            coarse = {RULE_LEVEL: sizes[RULE_LEVEL] // 3}  # for the inner integrals, as a frame need not be exact
            given = self.placed(params, integral.given(sizes, batch, points, np.zeros(1)) | coarse, rows, depth + 1)
            integrands = module.integrands(rows, module.e_step(params, given)(rows, False), given)
            return integrands[integral.name].reshape(len(points), -1)

        with np.errstate(all="ignore"):
            unit, rule = unit_frame(integral.dimensions(sizes), math.prod(batch)), integral.rule(sizes)
            if integral.is_shared:
                frame = adapted(log_prior, unit, unit)
            else:  # to an inner integral, the nodes of those around it are as parameters
                around = [sizes[f"#at {name}"] for outer in self.integrals[:depth] for name in outer.supports]
                memory = rows.memory.setdefault((integral, batch, modes, *map(np.shape, around)), [])
                if memory and RULE_HELD in sizes:
                    frame = memory[0].frame
                else:
                    frame = framed(log_prior, log_joint, unit, modes, [*params.values(), *around], memory)
            modes = frame.centre.shape[-1] // math.prod(batch)
            points, log_weights = around_modes(frame, *rule, modes)
            if np.abs(rule[0]).max() > FAR_OUT:
                centre, logs = np.split(frame.centre, modes, -1)[0], log_prior(points)
                if not integral.is_shared:  # where the prior is nothing, a likelihood that makes up for it is rounding
                    logs = np.where(logs < log_prior(centre[None]) - NOTHING, -np.inf, log_joint(points))
                    logs[logs == np.inf] = -np.inf  # a truncation has kept nothing there
                is_lost = ~(logs > np.fmax.reduce(logs, 0) - NOTHING) & np.isfinite(logs).any(0)
                points = np.where(is_lost[:, None], centre, points)
                log_weights = np.where(is_lost, -np.inf, log_weights)
        return self.placed(params, integral.given(sizes, batch, points, log_weights), rows, depth + 1)


def framed(log_prior: LogAt, log_joint: LogAt, unit: Frame, modes: int, params: list, memory: list[Placing]) -> Frame:
    """Finds a frame for up to `modes` modes of each posterior, from the last ones if the parameters are near."""
    last = next((placing for placing in memory if all(map(is_near_to, params, placing.params))), None)
    if last and all((np.abs(now - then) <= 1e-12 * np.abs(then)).all() for now, then in zip(params, last.params)):
        return last.frame
    params = list(map(np.array, params))
    if last and len(last.peaks) == 1 and (modes == 1 or modes == 2 and last.age < RESCAN):
        memory[:] = [Placing(params, last.prior, adapted(log_joint, last.frame, last.prior), last.peaks, last.age + 1)]
        return memory[0].frame
    prior = frame = wide = adapted(log_prior, last.prior if last else unit, unit)
    peaks = np.zeros((1, 1), int)
    if modes > 1:
        peaks, grid = peaks_of(log_joint, prior, modes)
        wide = Frame(np.tile(prior.centre, len(peaks)), np.tile(prior.root, len(peaks)))
        frame = Frame(wide.centre + np.einsum("ijp,pj->ip", wide.root, grid[peaks.ravel()]), wide.root / 4)
    if last and last.peaks.shape == peaks.shape:
        frame = last.frame.where((peaks == last.peaks).ravel(), frame)
    memory[:] = [Placing(params, prior, adapted(side_by_side(log_joint, len(peaks)), frame, wide), peaks)]
    return memory[0].frame


def is_near_to(value: np.ndarray, before: np.ndarray) -> bool:
    return bool(np.abs(value - before).max() <= np.minimum(np.abs(value).max(), np.abs(before).max()))


def side_by_side(log_at: LogAt, modes: int) -> LogAt:
    """Returns the function with each mode as a problem of its own."""
    if modes == 1:
        return log_at
    return lambda points: np.concatenate(np.split(log_at(np.concatenate(np.split(points, modes, -1))), modes), -1)
