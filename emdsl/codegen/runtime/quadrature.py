"""Integrals over latents whose posterior has no formula, as sums over nodes.

To a module a node is one more class, and it finds the nodes and their weights among its `sizes`. `Integrating` stands
before the module, and puts them there for each block.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from emdsl.numerics.frames import Frame, LogAt, adapted, peaks_of, random_turns, unit_frame
from emdsl.numerics.real_line import from_line
from emdsl.rows.blocks import Arrays, Block, Totals

RULE_LEVEL = "#level"  # among the sizes: which rule, counted from 1
RULE_MODES = "#modes"  # and around how many modes it is laid
RULE_SHIFT = "#shift"  # and, for draws, how far its nodes are moved
RULE_HELD = "#held"  # and, if it is there, that they are to stay where the last pass had them
MOST_GAPS = "#gaps"  # and the most cells that any row lacks, if that is known
# Nodes along each axis at each level, by the number of dimensions. Gauss and Hermite's come first, and suit a posterior
# that is nearly normal. Evenly spaced ones, stretched in the tails, need more nodes but suit any.
LADDERS = {
    1: (9, 13, 19, 27, 41, 81, 161, 321, 641),
    2: (7, 9, 13, 19, 27, 41, 61, 101),
    3: (5, 7, 9, 13, 17, 23, 31),
    4: (5, 7, 9, 11, 13),
}
SHARED_LADDER = (31, 45, 61, 91, 141, 221, 351, 701)
NESTED_SHARED_LADDER = (13, 19, 25, 31, 45, 61, 91, 141)
SHELLS = (3, 6, 12, 24, 48, 96, 192)  # in more dimensions, where the nodes lie on spheres
SKETCHES = {1: 5, 2: 4, 3: 3, 4: 3}  # likewise at level 0, which only shows roughly where a maximum lies
MOST_HERMITE = 31
MOST_PARTS = 6  # of a block, beside that of its complete rows
NOTHING = 500  # the fall in its log at which a density no longer counts
RESCAN = 8  # passes, after which posteriors that had one mode each are scanned for a second again
LOG_ROOT_TAU = math.log(math.tau) / 2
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
    line = np.linspace(-1, 1, count) * max(reach * math.sqrt(count), 5 * is_shared)
    step = line[1] - line[0]
    even = line[picks] + step * np.array(shifts[:dimensions] or 0)
    return straight * np.sinh(even / straight), np.log(step * np.cosh(even / straight)).sum(1)


@functools.lru_cache(64)
def spherical_rule(dimensions: int, count: int, shifts: tuple = ()) -> tuple[np.ndarray, np.ndarray]:
    """Returns a rule whose nodes lie on about `count` spheres, for more dimensions than a grid can fill.

    The radii are Gauss and Laguerre's. On a sphere lie the corners of a simplex and the middles of its edges, turned at
    random, and their opposites (Genz and Monahan). With `shifts`, which seed them, the nodes are plain normal draws.
    """
    corners = np.linalg.svd(np.eye(dimensions + 1) - 1 / (dimensions + 1))[0][:, :-1]
    edges = np.add(*corners[np.array(np.triu_indices(len(corners), 1))])
    if shifts:
        rng = np.random.default_rng([int(abs(shift) * 2**32) for shift in shifts])
        points = rng.normal(size=(2 * count * len(edges), dimensions))
        return 1.2 * points, (points**2).sum(1) / 2 + dimensions * (LOG_ROOT_TAU + math.log(1.2)) - np.log(len(points))
    # These shares are exact to the fifth degree. From seven dimensions on, a corner's would not be positive.
    shares = np.repeat([(7 - dimensions) * dimensions**2 / 4, (dimensions - 1) ** 2], [len(corners), len(edges)])
    sphere, shares = np.vstack([corners, edges])[shares > 0], shares[shares > 0] / shares[shares > 0].sum() / 2
    sphere, shares = np.vstack([sphere, -sphere]), np.tile(shares, 2)
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    halves, weights = special.roots_genlaguerre(1 + math.ceil(math.log2(count)), dimensions / 2 - 1)
    copies = np.maximum(np.round(count * weights * halves**3 / (weights @ halves**3)), 1).astype(int)
    halves, weights = np.repeat(halves, copies), np.repeat(weights / weights.sum() / copies, copies)
    points = np.sqrt(2 * halves)[:, None, None] * sphere @ random_turns(dimensions, len(halves))
    log_weights = np.log(np.outer(weights, shares)) + halves[:, None] + dimensions * LOG_ROOT_TAU
    return points.reshape(-1, dimensions), log_weights.ravel()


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
    """A joint integral over some unknowns, with the ends of their supports. There is one for each entry of a batch."""

    name: str
    supports: Mapping[str, tuple[float, float]]
    shapes: Callable[[Mapping], tuple[tuple[int, ...], ...]]  # of the unknowns, from the sizes
    batch: Callable[[Block, Mapping], tuple[int, ...]]
    is_shared: bool  # by all rows, so that sums over those can be taken first
    cells: tuple[str, ...] = ()  # those of the unknowns that are read from the rows, and have gaps
    per: str | None = None  # the grouping, if a group has one value of each of those
    is_rigid: bool = False  # a statistic has an entry for each node, so that all blocks need as many
    has_mixed_prior: bool = False  # that depends on an inner latent, so that its tails are longer than `priors` says
    outer: tuple[str, ...] = ()  # the integrals for each of whose nodes this one is taken
    inner: tuple[str, ...] = ()  # those that are taken for each of its nodes

    def dimensions(self, sizes: Mapping) -> int:
        entries = dict(zip(self.supports, map(math.prod, self.shapes(sizes))))
        gaps = sum(entries.pop(name) for name in self.cells)
        return sum(entries.values()) + min(gaps, sizes.get(MOST_GAPS, gaps))

    def is_spherical(self, sizes: Mapping) -> bool:
        return self.dimensions(sizes) > len(LADDERS)

    def ladder(self, sizes: Mapping) -> tuple[int, ...]:
        if self.is_shared:
            return NESTED_SHARED_LADDER if self.outer or self.inner else SHARED_LADDER
        return LADDERS.get(self.dimensions(sizes) or 1, SHELLS)

    def rule(self, sizes: Mapping) -> tuple[np.ndarray, np.ndarray]:
        dimensions, shifts = self.dimensions(sizes), sizes.get(RULE_SHIFT, ())
        count = (SKETCHES.get(dimensions, 2), *self.ladder(sizes))[: sizes[RULE_LEVEL] + 1][-1]
        if self.is_spherical(sizes):
            return spherical_rule(dimensions, count, shifts)
        return standard_rule(dimensions, count, self.is_shared, shifts)

    def modes(self, sizes: Mapping) -> int:
        return 1 if self.is_shared or self.is_spherical(sizes) else sizes[RULE_MODES]

    def count(self, sizes: Mapping) -> int:
        return len(self.rule(sizes)[0]) * self.modes(sizes) if self.dimensions(sizes) else 1

    def known(self, rows: Block, sizes: Mapping) -> np.ndarray:
        """Returns the unknowns' entries [entry, problem] where their cells were seen, and NaN elsewhere."""
        count, tables = math.prod(self.batch(rows, sizes)), []
        at = rows.per(self.per).starts if self.per else slice(None)
        for name, entries in zip(self.supports, map(math.prod, self.shapes(sizes))):
            table = rows[name][..., at].reshape(entries, -1) if name in self.cells else np.full((entries, 1), np.nan)
            tables.append(np.tile(table, count // table.shape[1]))
        return np.vstack(tables)

    def given(self, rows: Block, sizes: Mapping, points: np.ndarray, log_weights: np.ndarray | float = 0) -> dict:
        """Returns the sizes, with these points [node, dimension, problem] as the nodes.

        A problem's unknown entries take the first dimensions. Any others get a standard normal density.
        """
        with_nodes, batch = {**sizes, f"#nodes {self.name}": len(points)}, self.batch(rows, sizes)
        log_weights, start = log_weights + np.zeros(points.shape[::2]), 0
        if self.cells:
            is_hidden = np.isnan(known := self.known(rows, sizes))
            is_idle = np.arange(points.shape[1])[:, None] >= is_hidden.sum(0)
            log_weights -= (is_idle * (points**2 / 2 + LOG_ROOT_TAU)).sum(1)
            points = np.take_along_axis(points, np.maximum(is_hidden.cumsum(0) - 1, 0)[None], 1)
        for (name, support), shape in zip(self.supports.items(), self.shapes(sizes)):
            entries = slice(start, start := start + math.prod(shape))
            values, log_stretch = onto_support(points[:, entries], *support)
            if name in self.cells:
                values = np.where(is_hidden[entries], values, known[entries])
                log_stretch = np.where(is_hidden[None, entries], log_stretch, 0)
            with_nodes[f"#at {name}"] = values.reshape(len(points), *shape, *batch)
            log_weights += log_stretch.sum(1) if log_stretch.ndim > 1 else 0
        return with_nodes | {f"#log weights {self.name}": log_weights.reshape(len(points), *batch)}

    def at_one_node(self, rows: Block, sizes: Mapping) -> dict:
        """Returns the sizes with the least of rules, for when the integral does not matter or nothing is missing."""
        shape = 1, self.dimensions(sizes) or 1, math.prod(self.batch(rows, sizes))
        return self.given(rows, sizes, np.zeros(shape), LOG_ROOT_TAU)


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

    def parts(self, rows: Block) -> list[Block]:
        """Returns a block as parts that are quicker to take one by one."""
        return [rows]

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
        with_cells = [integral for integral in integrals if integral.cells]
        self.fits_each_block = bool(with_cells) and not any(integral.is_rigid for integral in with_cells)

    def with_counts(self, sizes: Mapping) -> dict:
        return {**sizes, **{f"#nodes {integral.name}": integral.count(sizes) for integral in self.integrals}}

    def gaps(self, rows: Block) -> np.ndarray:
        """Counts each row's missing cells that need nodes."""
        tables = (np.atleast_2d(rows[name]) for integral in self.integrals for name in integral.cells)
        return sum((np.isnan(table).sum(0) for table in tables), np.zeros(len(rows), int))

    def parts(self, rows: Block) -> list[Block]:
        """Parts independent rows by their number of gaps, so that none pays for the dimensions of another."""
        if rows.first is not None or not self.fits_each_block:
            return [rows]
        if MOST_GAPS not in rows.memory:
            gaps = np.minimum(self.gaps(rows), MOST_PARTS)
            places = (np.flatnonzero(gaps == count) for count in np.unique(gaps))
            rows.memory[MOST_GAPS] = [rows.changed(functools.partial(at_rows, at)) for at in places]
        return rows.memory[MOST_GAPS]

    def placed(self, params: Arrays, sizes: Mapping, rows: Block) -> dict:
        """Returns the sizes, with the nodes of all the integrals."""
        least = 0 if self.fits_each_block else sizes.get(MOST_GAPS, math.inf)
        sizes = {**sizes, MOST_GAPS: max(int(self.gaps(rows).max(initial=0)), least)}
        with np.errstate(all="ignore"):
            return self.with_nodes(params, sizes, rows, [integral.name for integral in self.integrals], ())

    def with_nodes(self, params: Arrays, sizes: dict, rows: Block, wanted: Collection, kept: Collection) -> dict:
        """Lays the nodes of the `wanted` integrals. Any other gets a single one, unless its nodes are to be `kept`."""
        for integral in (integral for integral in self.integrals if integral.name not in kept):
            if integral.name in wanted and integral.dimensions(sizes):
                sizes = integral.given(rows, sizes, *self.nodes_of(integral, params, sizes, rows))
            else:
                sizes = integral.at_one_node(rows, sizes)
        return sizes

    def nodes_of(self, integral: Integral, params: Arrays, sizes: dict, rows: Block) -> tuple[np.ndarray, np.ndarray]:
        """Returns an integral's points [node, dimension, problem] and the logs of their weights."""
        module, batch, kept = self.module, integral.batch(rows, sizes), (*integral.outer, integral.name)

        def log_prior(points: np.ndarray) -> np.ndarray:
            given = self.with_nodes(params, integral.given(rows, sizes, points), rows, (), kept)
            return module.priors(rows, params, given)[integral.name].reshape(len(points), -1)

        def log_joint(points: np.ndarray) -> np.ndarray:
            coarse = {RULE_LEVEL: sizes[RULE_LEVEL] // 3}  # for the inner integrals, as a frame need not be exact
            given = self.with_nodes(params, integral.given(rows, sizes, points) | coarse, rows, integral.inner, kept)
            integrands = module.integrands(rows, module.e_step(params, given)(rows, False), given)
            return integrands[integral.name].reshape(len(points), -1)

        unit, rule = unit_frame(integral.dimensions(sizes), math.prod(batch)), integral.rule(sizes)
        if integral.is_shared:
            frame = adapted(log_prior, unit, unit)
        else:  # to an inner integral, the nodes of those around it are as parameters
            outer = (other for other in self.integrals if other.name in integral.outer)
            around, modes = [sizes[f"#at {name}"] for other in outer for name in other.supports], integral.modes(sizes)
            memory = rows.memory.setdefault((integral, batch, modes, *map(np.shape, around)), [])
            if memory and RULE_HELD in sizes:
                frame = memory[0].frame
            else:
                is_hasty = bool(memory) or not sizes[RULE_LEVEL]
                frame = framed(log_prior, log_joint, unit, modes, [*params.values(), *around], memory, is_hasty)
        modes = frame.centre.shape[-1] // math.prod(batch)
        points, log_weights = around_modes(frame.turned if integral.is_spherical(sizes) else frame, *rule, modes)
        if np.abs(rule[0]).max() > FAR_OUT:
            centre, logs = np.split(frame.centre, modes, -1)[0], log_prior(points)
            if not integral.is_shared:  # where the prior is nothing, a likelihood that makes up for it is rounding
                least = -np.inf if integral.has_mixed_prior else log_prior(centre[None]) - NOTHING
                logs = np.where(logs < least, -np.inf, log_joint(points))
                logs[logs == np.inf] = -np.inf  # a truncation has kept nothing there
            is_lost = ~(logs > np.fmax.reduce(logs, 0) - NOTHING) & np.isfinite(logs).any(0)
            points = np.where(is_lost[:, None], centre, points)
            log_weights = np.where(is_lost, -np.inf, log_weights)
        if integral.cells:  # where every cell was seen the nodes are all alike, and their weights add up to exactly one
            is_seen = ~np.isnan(integral.known(rows, sizes)).any(0)
            points = np.where(is_seen, 0, points)
            log_weights = np.where(is_seen, points.shape[1] * LOG_ROOT_TAU - np.log(len(points)), log_weights)
        return points, log_weights


def at_rows(places: np.ndarray, array: np.ndarray) -> np.ndarray:
    return array[..., places]


def framed(
    log_prior: LogAt, log_joint: LogAt, unit: Frame, modes: int, params: list, memory: list[Placing], is_hasty: bool
) -> Frame:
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
    frame = adapted(side_by_side(log_joint, len(peaks)), frame, wide, is_hasty=is_hasty)
    memory[:] = [Placing(params, prior, frame, peaks)]
    return memory[0].frame


def is_near_to(value: np.ndarray, before: np.ndarray) -> bool:
    return bool(np.abs(value - before).max() <= np.minimum(np.abs(value).max(), np.abs(before).max()))


def side_by_side(log_at: LogAt, modes: int) -> LogAt:
    """Returns the function with each mode as a problem of its own."""
    if modes == 1:
        return log_at
    return lambda points: np.concatenate(np.split(log_at(np.concatenate(np.split(points, modes, -1))), modes), -1)
