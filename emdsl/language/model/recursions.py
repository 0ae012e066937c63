"""Draws variables that may depend on their own earlier rows, without interpreting their laws at each step.

Take y ~ Normal(a + b * previous(y), sd=s). The past only shifts a draw, and linearly. So y is drawn for all rows as if
the past were zero, and the recurrence y[n] = b y[n - 1] + draw[n] is then solved by array operations. The slope b is
a derivative of the shift. In any other loop, such as one with sd=abs(previous(y)), one step is compiled and repeated.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from sympy import Expr, S

from emdsl.algebra.calculus import degree, derivative
from emdsl.algebra.evaluate import Positions, Values
from emdsl.algebra.indices import rewrite
from emdsl.algebra.nodes import Delta
from emdsl.algebra.plates import LATER, STEP
from emdsl.algebra.staging import compiled, interpreted
from emdsl.algebra.symbols import ROW, Array, Index, Ref, lag_of
from emdsl.errors import FitError
from emdsl.language.laws import Law, Markov, Tensor
from emdsl.language.laws.law import Places, Reader, Rng, Sampler
from emdsl.language.laws.vectors import TOTAL
from emdsl.language.model.variables import Variable
from emdsl.numerics.stepwise import congruent, flipped, product, recurrence, root_of

CELLS = 2**21  # numbers in hand at a time
STEP_COST = 5000  # of one compiled step, in multiplications within an array
FEW_SERIES = 6  # for fewer side by side, arrays are slower than single numbers


@dataclass(frozen=True, kw_only=True)
class Target:
    """A variable that is to be drawn."""

    variable: Variable
    at: Positions  # the row and the groups of each place
    kept: np.ndarray  # in the shape of its values, with NaN where one is to be drawn
    totals: np.ndarray | None  # of its counts, if it takes them as given
    before_limits: np.ndarray | None  # receives the true values, if other lines need them as censored

    @property
    def columns(self) -> int:
        return math.prod(self.kept.shape[:-1])

    @property
    def law(self) -> Law:
        """The law of one row, given the rows before."""
        law = self.variable.law
        assert law
        return law.step(self.variable.array[ROW - 1]) if isinstance(law, Markov) else law

    @property
    def places_at_a_time(self) -> int:
        return max(1, CELLS // self.columns ** (1 if self.variable.independent else 2))


def draw_together(
    targets: Sequence[Target], values: Values, drawn: Sequence[Variable], steps: np.ndarray, rng: Rng
) -> dict[Array, np.ndarray]:
    """Draws one variable, or those of one loop. `drawn` has all that are not given, and `steps` count from 1."""
    drawing, first = _Drawing(targets, values, drawn, steps, rng), targets[0]
    is_loop = len(targets) > 1 or any(ref.array == first.variable.array for ref in first.variable.lagged)
    with np.errstate(all="ignore"):
        if is_loop:
            if not drawing.by_recurrence():
                drawing.by_steps()
        elif isinstance(chain := first.variable.law, Markov):
            drawing.output(first)[:] = chain.path(drawing.reader(first, first.at), rng, steps == 1, first.kept)
        else:
            step = drawing.step(first)
            for places in _in_parts(np.arange(first.kept.shape[-1]), first.places_at_a_time):
                step(places, True)
    return {target.variable.array: drawing.output(target) for target in targets}


def linear_moments(
    targets: Sequence[Target], laws: Sequence[tuple[Tensor, Tensor]], values: Values, steps: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns each target's means and variances [column, row], given its kept values.

    `laws` has each one's mean, which must be linear in the targets, and its covariance, which must not depend on them.
    """
    drawing = _Drawing(targets, values, [target.variable for target in targets], steps, np.random.default_rng(0))
    rows, width = np.arange(len(steps)), sum(target.columns for target in targets)
    offsets = np.zeros((width, 1 + width, len(rows)))  # the mean while the past is zero, and a root of the noise
    for target, lines, (mean, covariance) in zip(targets, drawing.lines, laws):
        read, is_open = drawing.reader(target, target.at), np.isnan(np.atleast_2d(target.kept))
        offsets[lines, 0] = np.where(is_open, read(mean)(rows), target.kept)
        root = root_of(read(covariance)(rows).reshape(target.columns, target.columns, -1))
        offsets[lines, 1:][:, lines] = np.where(is_open[:, None], root, 0)
    shifts = [mean.at(*target.variable.axes) for target, (mean, _) in zip(targets, laws)]
    slopes, constants, roots = np.split(drawing.maps(shifts, offsets, rows), [drawing.size, drawing.size + 1], 1)
    means = recurrence(slopes, constants)[:, 0]
    variances = recurrence(slopes, product(roots, flipped(roots)), congruent).diagonal().T
    return [(means[lines], variances[lines]) for lines in drawing.lines]


def _in_parts(places: np.ndarray, most: int) -> list[np.ndarray]:
    return np.split(places, range(most, len(places), most))


def _before_the_first(variable: Variable) -> float:
    """Returns what a row with no past takes for one: zero, if the variable can be that."""
    low, high = variable.array.low, variable.array.high
    return np.clip(0, low, high) if variable.states or low < 0 < high else min(low + 1, (low + high) / 2)


def _earlier_row(lag: int) -> Array:
    return Array(f"#{lag} before", "data")


class _Drawing:
    """Each array that is looked back at gets one more row, to which those rows look that have no such past."""

    def __init__(
        self, targets: Sequence[Target], values: Values, drawn: Sequence[Variable], steps: np.ndarray, rng: Rng
    ) -> None:
        self.targets, self.steps, self.rng = targets, steps, rng
        self.values = {**values, LATER.array: steps > 1, STEP.array: steps}
        self.values |= {target.variable.array: np.zeros(target.kept.shape) for target in targets}
        self.lagged = {ref for target in targets for ref in target.law.inputs if lag_of(ref)}
        self.padded = {v.array: v for v in drawn if any(ref.array == v.array for ref in self.lagged)}
        for array, variable in self.padded.items():
            extra = np.full((*self.values[array].shape[:-1], 1), _before_the_first(variable))
            self.values[array] = np.concatenate([self.values[array], extra], -1)
        for lag in set(map(lag_of, self.lagged)):
            self.values[_earlier_row(lag)] = np.where(steps > lag, np.arange(len(steps)) - lag, len(steps)) + 1

    def output(self, target: Target) -> np.ndarray:
        """Returns a view of the target's values, to be filled in."""
        return self.values[target.variable.array][..., : target.kept.shape[-1]]

    def reader(self, target: Target, at: Positions, moving: Collection[Array] = ()) -> Reader:
        """Returns a reader for the target's expressions. With arrays that are `moving`, it compiles them."""
        values = self.values if target.totals is None else self.values | {TOTAL: target.totals}

        def within_series(node: Expr) -> Expr:
            if isinstance(node, Ref) and node.array in self.padded and lag_of(node):
                return node.array[(*node.indices[:-1], _earlier_row(lag_of(node))[ROW])]
            return node

        def read(tensor: Tensor) -> Callable[[Places], np.ndarray]:
            body = rewrite(tensor.body, within_series) if self.padded else tensor.body
            stage = partial(compiled, moving=moving) if moving else interpreted
            return stage(body, tensor.axes, values, at)

        return read

    def sampler(self, target: Target, moving: Collection[Array] = ()) -> Sampler:
        """Returns a sampler of whole rows. Independent columns are drawn as one long line of cells."""
        axis, count = target.variable.axis, target.kept.shape[-1]
        if axis is None or not target.variable.independent:
            return target.law.sampler(self.reader(target, target.at, moving), self.rng)
        shape, columns = target.kept.shape[:-1], len(target.kept)
        at = {index: np.tile(line, columns) for index, line in target.at.items()}
        at[axis] = np.repeat(np.arange(columns) + 1, count)
        of_cells, starts = target.law.sampler(self.reader(target, at, moving), self.rng), np.arange(columns) * count

        def of_rows(places: Places) -> np.ndarray:
            draws = of_cells(np.add.outer(starts, places).ravel()).reshape(-1, columns, np.size(places))
            return draws.swapaxes(0, 1).reshape(*shape, *np.shape(places))

        return of_rows

    def step(self, target: Target, moving: Collection[Array] = ()) -> Callable[[Places, bool], None]:
        """Returns a function that draws some places and stores them. It is told whether any may have a kept value."""
        variable, sampler, output = target.variable, self.sampler(target, moving), self.output(target)
        read = self.reader(target, target.at, moving)
        limits = () if target.before_limits is None else variable.limits
        readers = [read(Tensor(limit, variable.axes)) for limit in limits]

        def step(places: Places, may_be_kept: bool) -> None:
            draws = _drawn(variable, sampler, places)
            if may_be_kept:
                draws = np.where(np.isnan(kept := target.kept[..., places]), draws, kept)
            if target.before_limits is not None:
                target.before_limits[..., places] = draws
                draws = np.clip(draws, *(limit(places) for limit in readers))
            output[..., places] = draws

        return step

    def by_steps(self) -> None:
        """Draws the first row of every series, then the second, and so on."""
        moving = [target.variable.array for target in self.targets]
        steps = [self.step(target, moving) for target in self.targets]
        for rows, may_be_kept in self._rows_by_step():
            for step in steps:
                step(rows, may_be_kept)

    def _rows_by_step(self) -> Iterator[tuple[Places, bool]]:
        """Yields the rows that can be drawn at once, and whether one of them has a kept value."""
        has_kept = np.any([~np.isnan(np.atleast_2d(target.kept)).all(0) for target in self.targets], 0)
        order, widths = np.argsort(self.steps, kind="stable"), np.bincount(self.steps.astype(int))
        *wide, narrow = np.split(order, np.cumsum(widths[widths >= FEW_SERIES]))
        most = min(target.places_at_a_time for target in self.targets)
        yield from ((rows, has_kept[rows].any()) for step in wide for rows in _in_parts(step, most))
        yield from zip(narrow.tolist(), has_kept[narrow].tolist())

    def by_recurrence(self) -> bool:
        """Draws a loop whose past only shifts it, and linearly. Returns False if it is none, or steps are quicker."""
        moving = [target.variable.array for target in self.targets]
        shifts = [target.law.shift(moving, *target.variable.axes) for target in self.targets]
        if any(shift is None or degree(shift, moving) > 1 for shift in shifts):
            return False
        width, size = self.lines[-1].stop, self.size
        is_clipped = any(target.before_limits is not None for target in self.targets)
        if is_clipped or len(self.steps) * size**3 > STEP_COST * self.steps.max():
            return False

        offsets = np.vstack([self._offsets(target) for target in self.targets])
        paths, state = np.empty_like(offsets), np.zeros(size)
        for rows in _in_parts(np.arange(len(self.steps)), max(1, CELLS // size**2)):
            maps = self.maps(shifts, offsets[:, None, rows], rows)
            maps[:, -1, 0] += maps[:, :-1, 0] @ state
            states = recurrence(maps[:, :-1], maps[:, -1:])[:, 0]
            paths[:, rows], state = states[:width], states[:, -1]
        if not np.isfinite(paths).all():  # an overflow or a gap would spread to other series
            return False
        for target, lines in zip(self.targets, self.lines):
            self.output(target)[:] = paths[lines].reshape(target.kept.shape)
        return True

    @property
    def size(self) -> int:
        """The length of the loop's state, which holds its variables as far back as they are needed."""
        moving = [target.variable.array for target in self.targets]
        return self.lines[-1].stop * max((lag_of(ref) for ref in self.lagged if ref.array in moving), default=1)

    @property
    def lines(self) -> list[slice]:
        """The entries of the loop's state that hold each target."""
        ends = np.cumsum([0, *(target.columns for target in self.targets)])
        return list(map(slice, ends, ends[1:]))

    def _offsets(self, target: Target) -> np.ndarray:
        """Draws every row while the loop's arrays are still zero, in the order in which steps would draw them."""
        sampler, offsets = self.sampler(target), np.empty(target.kept.shape)
        for rows in _in_parts(np.argsort(self.steps, kind="stable"), target.places_at_a_time):
            offsets[..., rows] = _drawn(target.variable, sampler, rows)
        return np.where(np.isnan(target.kept), offsets, target.kept)

    def maps(self, shifts: Sequence[Expr], offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns each row's state as an affine map of the state before: [entry, earlier entry or offset, row].

        The state holds the loop's variables in this row, then those in the row before, and so on.
        """
        width, size = len(offsets), self.size
        maps = np.zeros((size, size + offsets.shape[1], len(rows)))
        maps[:width, size:], maps[width:, : size - width] = offsets, np.eye(size - width)[..., None]
        for target, lines, shift in zip(self.targets, self.lines, shifts):
            inputs = {(ref.array, lag_of(ref)) for ref in target.law.inputs}
            for source, entries in zip(self.targets, self.lines):
                for lag in sorted(lag for array, lag in inputs if array == source.variable.array):
                    slopes = self._slopes(target, shift, source, lag, rows)
                    if lag:
                        maps[lines, (lag - 1) * width :][:, entries] += slopes
                    else:
                        maps[lines] += product(slopes, maps[entries])
        return maps

    def _slopes(self, target: Target, shift: Expr, source: Target, lag: int, rows: np.ndarray) -> np.ndarray:
        """Returns the shift's derivative by the source `lag` rows back, as [column, source's column, row]."""
        column, source_column = target.variable.axis or Index("#column", 1), Index("#source", source.columns)

        def seed(ref: Ref) -> Expr:
            if lag_of(ref) != lag:
                return S.Zero
            return Delta(ref.indices[0], source_column) if ref.indices[1:] else S.One

        slope = Tensor(derivative(shift, [source.variable.array], seed), (column, source_column))
        applies = np.isnan(np.atleast_2d(target.kept)[:, None, rows]) & (self.steps[rows] > lag)
        return np.where(applies, self.reader(target, target.at)(slope)(rows), 0)


def _drawn(variable: Variable, sampler: Sampler, places: Places) -> np.ndarray:
    try:
        return sampler(places)
    except (ValueError, np.linalg.LinAlgError) as error:
        cause = f"an argument of its distribution is out of range ({error})"
        raise FitError(f"cannot draw {variable.name}: {cause}") from None
