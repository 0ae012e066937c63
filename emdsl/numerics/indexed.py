"""Arrays that have few entries other than zero along some axes, held as the positions and the values of those.

A factor's indicators [P, n] are such an array, and so are the directions [P, A] of Newton's method. So is the change
[A, n] that those directions make in a predictor, whose product with itself then costs a few sums by level. NumPy's own
products, sums and subscripts keep this form, so a module runs on it unchanged. Anything else gets the plain array.
SciPy's sparse arrays neither broadcast nor answer to `einsum`.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emdsl.numerics.moments import MAX_CANCELLATION

WIDE = 64  # entries along an axis, from which positions can be quicker than zeros
FEW = 16  # entries along an axis, which may as well each have a slot
MAX_SLOTS = 64  # with more, BLAS is quicker on the plain array
_rows: ContextVar[int | None] = ContextVar("rows", default=None)
Labelled = tuple[Any, Sequence[Hashable]]  # an array, and a label for each of its axes


class NeedsZeros(Exception):
    """An operation needs the plain array, where that was not allowed."""


@contextmanager
def staying_indexed(rows: int) -> Iterator[None]:
    """Within this, an indexed array becomes a plain one only by a sum over so many rows. All else raises."""
    token = _rows.set(rows)
    try:
        yield
    finally:
        _rows.reset(token)


class Slot(NamedTuple):
    """One entry for each place along the other axes. Its arrays broadcast, and have length 1 along the indexed axes."""

    values: np.ndarray
    at: dict[int, np.ndarray]  # the positions along each indexed axis

    def changed(self, change: Callable[[Any], Any], axes: Callable[[int], int] = int) -> "Slot":
        return Slot(change(self.values), {axes(axis): change(positions) for axis, positions in self.at.items()})


class Indexed(np.lib.mixins.NDArrayOperatorsMixin):
    """The sum of some slots. A value that is NaN stands for NaN all along the indexed axes."""

    dtype = np.dtype(float)

    def __init__(self, shape: Sequence[int], slots: Iterable[Slot]) -> None:
        self.shape, self.ndim, self.size, self.slots = tuple(shape), len(shape), math.prod(shape), list(slots)
        self.axes = sorted(self.slots[0].at)

    @classmethod
    def of(cls, array: np.ndarray) -> "Indexed":
        """Returns a plain array, indexed along its last axis."""
        lines, places = np.divmod(np.flatnonzero(array != 0), array.shape[-1])
        if len(used := np.unique(places)) <= FEW:
            columns = ((array[..., [at]], np.full([1] * array.ndim, at)) for at in (used if len(used) else [0]))
            return cls(array.shape, (Slot(values, {array.ndim - 1: at}) for values, at in columns))
        turns = np.arange(len(lines)) - np.searchsorted(lines, lines)
        if (count := turns.max(initial=0) + 1) > FEW:
            raise NeedsZeros
        values, at = (np.zeros((count, array.size // array.shape[-1]), kind) for kind in (float, int))
        values[turns, lines], at[turns, lines] = array.reshape(-1, array.shape[-1])[lines, places], places
        slots = (Slot(line, {array.ndim - 1: positions}) for line, positions in zip(values, at))
        return cls(array.shape, (slot.changed(lambda line: line.reshape(*array.shape[:-1], 1)) for slot in slots))

    def changed(self, change: Callable[[Any], Any]) -> "Indexed":
        return Indexed(self.shape, (slot.changed(change) for slot in self.slots))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if _rows.get():
            raise NeedsZeros
        array = _scattered(self.shape, self.slots)
        if (is_gap := self._gaps()).any():
            np.copyto(array, np.nan, where=is_gap)
        return np.asarray(array, dtype)

    def _gaps(self) -> np.ndarray:
        return np.asarray(np.isnan(sum(slot.values for slot in self.slots)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        parts = _spelt_out(key, self.ndim)
        places = [at for at, part in enumerate(parts) if part is not None]  # of each axis in the key
        keys = {axis: parts[places[axis]] for axis in self.axes}
        is_single = [isinstance(part, int | np.ndarray) for part in parts]
        has_arrays = np.ndarray in map(type, parts)
        slots = (slot.changed(partial(_part_of, parts)) for slot in self.slots)
        narrow = np.broadcast_to(False, [1 if axis in keys else size for axis, size in enumerate(self.shape)])
        if all(is_single) or not has_arrays and {*map(type, keys.values())} == {int}:
            return sum((self._entries(slot, keys) for slot in slots), np.zeros(_part_of(parts, narrow).shape))
        if not all(map(_is_everything, keys.values())) or has_arrays and any(is_single[: places[self.axes[-1]]]):
            return np.asarray(self)[key]
        moved = {axis: places[axis] - sum(is_single[: places[axis]]) for axis in keys}
        shape = dict(enumerate(narrow[tuple(parts)].shape)) | {moved[axis]: self.shape[axis] for axis in keys}
        return Indexed([*shape.values()], (slot.changed(np.asarray, moved.__getitem__) for slot in slots))

    def _entries(self, slot: Slot, keys: dict[int, Any]) -> np.ndarray:
        """Returns a slot's values where it has these positions, and else zeros."""
        return math.prod((slot.at[axis] == key % self.shape[axis] for axis, key in keys.items()), start=slot.values)

    def take(self, positions: np.ndarray, axis: int) -> Any:
        return self[(*[slice(None)] * (axis % self.ndim), positions)]

    def transpose(self, *order: int) -> "Indexed":
        slots = (slot.changed(lambda array: array.transpose(order), order.index) for slot in self.slots)
        return Indexed([self.shape[axis] for axis in order], slots)

    @property
    def T(self) -> "Indexed":  # noqa: N802
        return self.transpose(*reversed(range(self.ndim)))

    @property
    def mT(self) -> "Indexed":  # noqa: N802
        return self.transpose(*range(self.ndim - 2), self.ndim - 1, self.ndim - 2)

    def sum(self, axis: int | tuple[int, ...] | None = None) -> Any:
        axes = range(self.ndim)
        summed = axes if axis is None else np.ravel(axis) % self.ndim
        return _contracted((self, axes), (1.0, ()), [axis for axis in axes if axis not in summed])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _applied(ufunc if method == "__call__" else getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Callable, types: Any, arguments: tuple, options: dict) -> Any:
        return _applied(function, arguments, options)

    @property
    def full(self) -> np.ndarray:
        """Of columns [..., P, n], marks those that have a slot to themselves, as a number beside a factor does."""
        fixed = [slot.at[self.axes[0]].item() for slot in self.slots if slot.at[self.axes[0]].size == 1]
        return np.isin(np.arange(self.shape[-2]), fixed) & (self.axes == [self.ndim - 2])

    def less(self, centre: np.ndarray) -> "Indexed":
        """Returns the columns [..., P, n] with each that is `full` less its entry of `centre` [..., P, 1]."""
        whole, slots, left = _padded(self, np.ndim(centre)), [], set(np.flatnonzero(self.full).tolist())
        for values, at in whole.slots:
            if (positions := at[whole.axes[0]]).size == 1 and (column := positions.item()) in left:
                left.remove(column)
                values = values - centre[..., column, None, :]
            slots.append(Slot(values, at))
        return Indexed(np.broadcast_shapes(self.shape, np.shape(centre)), slots)

    @staticmethod
    def scatters(weight: np.ndarray, features: Sequence[Any], means: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """Returns the scatters for `moments`, unless they cancel. Indicators are centred after their products."""
        count, scatters = weight.sum(-1, keepdims=True), []
        parts = [
            (feature.less(mean), mean * ~feature.full[:, None]) if is_indexed(feature) else (feature - mean, 0 * mean)
            for feature, mean in zip(features, means)
        ]
        for (a, mean_a), (b, mean_b) in itertools.combinations_with_replacement(parts, 2):
            scatter = np.einsum("...in,...jn->...ij", weight * a, b)
            squares = scatter.diagonal(0, -2, -1).copy()
            scatter -= count * mean_a * mean_b.mT
            if a is b and (squares > MAX_CANCELLATION * scatter.diagonal(0, -2, -1)).any() and weight.min() >= 0:
                return None
            scatters.append(scatter)
        return scatters


def is_indexed(array: Any) -> bool:
    return isinstance(array, Indexed)


def _spelt_out(key: Any, ndim: int) -> list:
    """Returns a subscript with a part for each axis: a slice, a whole number, or an array of those."""
    parts: list = []
    for part in key if isinstance(key, tuple) else (key,):
        if part is None or part is ... or isinstance(part, slice):
            parts.append(part)
        else:
            array = np.asarray(part)
            parts += array.nonzero() if array.dtype == bool else [array if array.ndim else int(array)]
    gap = next((at for at, part in enumerate(parts) if part is ...), len(parts))
    rest = ndim - sum(part is not None and part is not ... for part in parts)
    return [*parts[:gap], *[slice(None)] * rest, *parts[gap + 1 :]]


def _is_everything(part: Any) -> bool:
    return isinstance(part, slice) and part == slice(None)


def _part_of(parts: list, array: np.ndarray) -> np.ndarray:
    """Subscripts an array whose axes of length 1 stand for longer ones."""

    def first(part: Any) -> Any:
        return slice(None) if isinstance(part, slice) else np.zeros([1] * np.ndim(part), int)

    lengths = iter(array.shape)
    return array[tuple(part if part is None or next(lengths) > 1 else first(part) for part in parts)]


def _padded(array: Any, ndim: int) -> Any:
    array = array if is_indexed(array) else np.asarray(array)
    return array[(None,) * (ndim - array.ndim)] if array.ndim < ndim else array


def _scattered(shape: Sequence[int], slots: Iterable[Slot]) -> np.ndarray:
    """Adds up the slots in a plain array. Any axes that they have beyond its own are summed over."""
    array = np.zeros(shape)
    for values, at in slots:
        lines = (np.arange(size).reshape(-1, *[1] * (values.ndim - axis - 1)) for axis, size in enumerate(shape))
        cells = sum(at.get(axis, line) * math.prod(shape[axis + 1 :]) for axis, line in enumerate(lines))
        np.add.at(array.reshape(-1), *map(np.ravel, np.broadcast_arrays(cells, values)))
    return array


def _at(slot: Slot, positions: dict[int, np.ndarray]) -> Slot:
    """Returns a slot's own entries at another's positions."""

    def gathered(array: np.ndarray) -> np.ndarray:
        for axis in (axis for axis in positions if array.shape[axis] > 1):
            is_line = array.size == array.shape[axis]
            array = array.take(positions[axis]) if is_line else np.take_along_axis(array, positions[axis], axis)
        return array

    return slot.changed(gathered)


def _pairs(a: Any, b: Any) -> Iterator[tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]]:
    """Yields the values of each two slots where they meet, and their positions. The arrays have the same axes."""
    for left, right in itertools.product(*(side.slots if is_indexed(side) else [Slot(side, {})] for side in (a, b))):
        if any(at.shape[axis] > 1 for at in left.at.values() for axis in right.at):
            left = _at(left, right.at)
            if any(at.shape[axis] > 1 for at in right.at.values() for axis in left.at):
                raise NotImplementedError
        right = _at(right, left.at)
        left = _at(left, right.at)
        matches = (left.at[axis] == right.at[axis] for axis in left.at.keys() & right.at.keys())
        yield math.prod(matches, start=left.values), right.values, left.at | right.at


def _lined_up(*arrays: Any) -> tuple[tuple[int, ...], list]:
    """Returns the shape of a result entry by entry, and the arrays with as many axes."""
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    padded = [_padded(array, len(shape)) for array in arrays]
    if any(array.shape[axis] < shape[axis] for array in filter(is_indexed, padded) for axis in array.axes):
        raise NotImplementedError
    return shape, padded


def _scaled(scale: Callable, a: Any, b: Any) -> Indexed:
    """Applies a function entry by entry, which is zero where an indexed operand is."""
    shape, sides = _lined_up(a, b)
    return Indexed(shape, (Slot(scale(left, right), at) for left, right, at in _pairs(*sides)))


def _added(a: Any, b: Any) -> Any:
    shape, (a, b) = _lined_up(*sorted((a, b), key=is_indexed, reverse=True))
    if is_indexed(b) and a.axes == b.axes:
        return Indexed(shape, _merged(a.slots + b.slots))
    if not is_indexed(b):
        if not b.any():
            return Indexed(shape, a.slots)
        if b.shape[-2:] == (*a.shape[-2:-1], 1) and a.ndim > 1 and not b[..., ~a.full, :].any():
            return a.less(-b)
    if _rows.get() in shape:
        raise NeedsZeros
    return completed(a) + completed(b)


def _merged(slots: Iterable[Slot]) -> list[Slot]:
    """Adds up the slots that have the same positions, since a product takes work for each two."""
    distinct: list[Slot] = []
    for slot in slots:
        for turn, (values, at) in enumerate(distinct):
            if all(np.array_equal(at[axis], slot.at[axis]) for axis in at):
                distinct[turn] = Slot(values + slot.values, at)
                break
        else:
            distinct.append(slot)
    return distinct


def completed(array: Any) -> Any:
    """Returns the plain array, which is allowed anywhere once the rows have been summed over."""
    with staying_indexed(0):
        return np.asarray(array) if is_indexed(array) else array


def _contracted(left: Labelled, right: Labelled, kept: Sequence[Hashable]) -> Any:
    """Returns the sum of a product over the labels that are not kept."""
    labels = list(dict.fromkeys([*kept, *left[1], *right[1]]))
    shape, sides = _lined_up(*(_along(*side, labels) for side in (left, right)))
    indexed, count = {axis for side in filter(is_indexed, sides) for axis in side.axes}, len(kept)
    summed = [axis for axis in range(count, len(shape)) if axis not in indexed]
    narrow = [1 if axis in indexed else size for axis, size in enumerate(shape)]

    def slots() -> Iterator[Slot]:
        """Yields the products, summed along each axis along which their positions stay the same."""
        for a, b, at in _pairs(*sides):
            at = {axis: positions for axis, positions in at.items() if axis < count}
            gone = [axis for axis in summed if all(positions.shape[axis] == 1 for positions in at.values())]
            axes, rest = list(range(len(shape))), [axis for axis in range(len(shape)) if axis not in gone]
            yield Slot(np.expand_dims(np.einsum(np.broadcast_to(a, narrow), axes, b, axes, rest), gone), at)

    if min(indexed) >= count:
        return np.reshape(sum(slot.values for slot in slots()), shape[:count])
    if summed and (not _rows.get() or _rows.get() in [shape[axis] for axis in summed]):
        return _scattered(shape[:count], slots())
    if math.prod(shape[axis] for axis in summed) > MAX_SLOTS:
        raise NeedsZeros
    parts = ((slot, place) for slot in slots() for place in np.ndindex(slot.values.shape[count:]))
    return Indexed(shape[:count], _merged(slot.changed(_entry_at(place)) for slot, place in parts))


def _entry_at(place: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda array: array[(..., *np.mod(place, array.shape[array.ndim - len(place) :]).astype(int))]


def _along(array: Any, own: Sequence[Hashable], labels: Sequence[Hashable]) -> Any:
    """Returns the array with an axis for each of the labels, in their order."""
    if len(set(own)) < len(own):
        raise NotImplementedError
    array = _padded(array, 0).transpose(*(own.index(label) for label in labels if label in own))
    return array[tuple(slice(None) if label in own else None for label in labels)]


def _einsum(subscripts: str, a: Any, b: Any = 1.0) -> Any:
    def labels(letters: str, ndim: int) -> list[Hashable]:
        """Numbers the axes that leading dots stand for, backwards."""
        return [*range(len(letters := letters.lstrip(".")) - ndim, 0), *letters]

    inputs, output = subscripts.split("->")
    left, right = ((side, labels(letters, np.ndim(side))) for side, letters in zip((a, b), f"{inputs},".split(",")))
    batch = sorted({label for label in (*left[1], *right[1]) if isinstance(label, int)})
    return _contracted(left, right, [*batch, *output.lstrip(".")])


def _matmul(a: Any, b: Any) -> Any:
    i, j = "i" * (np.ndim(a) > 1), "j" * (np.ndim(b) > 1)
    return _einsum(f"...{i}k,...k{j}->...{i}{j}", a, b)


def _tensordot(a: Any, b: Any, axes: tuple[list[int], list[int]]) -> Any:
    shared = dict(zip(axes[1], axes[0]))
    left, right = range(np.ndim(a)), [shared.get(axis, np.ndim(a) + axis) for axis in range(np.ndim(b))]
    return _contracted((a, left), (b, right), [label for label in (*left, *right) if label not in axes[0]])


def _divided(a: Any, b: Any) -> Indexed:
    if is_indexed(b):
        raise NotImplementedError
    return _scaled(np.divide, a, b)


def _masked(condition: Any, array: Any, other: Any) -> Indexed:
    if is_indexed(condition) or np.ndim(other) or other != 0:
        raise NotImplementedError
    return _scaled(lambda values, is_kept: np.where(is_kept, values, 0.0), array, condition)


def _joined(arrays: Sequence[Any], axis: int = 0) -> Indexed:
    """Concatenates columns [P, n] of one design along their rows."""
    forms = {(array.ndim, *array.axes, len(array.slots)) if is_indexed(array) else () for array in arrays}
    if axis not in (-1, 1) or len(forms) > 1 or forms.pop()[:-1] != (2, 0):
        raise NotImplementedError

    def joined(lines: Sequence[np.ndarray]) -> np.ndarray:
        if all(line.size == 1 and line == lines[0] for line in lines):
            return lines[0]
        return np.hstack([np.broadcast_to(line, (1, array.shape[1])) for line, array in zip(lines, arrays)])

    alike = zip(*(array.slots for array in arrays))
    slots = (Slot(joined([s.values for s in same]), {0: joined([s.at[0] for s in same])}) for same in alike)
    return Indexed((len(arrays[0]), sum(array.shape[1] for array in arrays)), slots)


# Each raises NotImplementedError for operands that it cannot take.
KEEPING_THE_FORM: dict[Callable, Callable] = {
    np.add: _added,
    np.subtract: lambda a, b: _added(a, -1.0 * b),
    np.negative: lambda a: -1.0 * a,
    np.multiply: lambda a, b: _scaled(np.multiply, a, b),
    np.divide: _divided,
    np.where: _masked,
    np.matmul: _matmul,
    np.einsum: _einsum,
    np.tensordot: _tensordot,
    np.concatenate: _joined,
    np.atleast_2d: lambda array: _padded(array, 2),
    np.atleast_1d: lambda array: array,
    np.shape: lambda array: array.shape,
    np.ndim: lambda array: array.ndim,
    np.isnan: lambda array: np.broadcast_to(array._gaps(), array.shape),
}


def _applied(function: Callable, arguments: tuple, options: dict) -> Any:
    def plain(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [*map(plain, argument)] if any(map(is_indexed, argument)) else argument
        return np.asarray(argument) if is_indexed(argument) else argument

    if function is np.nan_to_num:
        slots = (Slot(function(values, **options), at) for values, at in arguments[0].slots)
        return Indexed(arguments[0].shape, slots)
    if function in KEEPING_THE_FORM and not options:
        with suppress(NotImplementedError):
            return KEEPING_THE_FORM[function](*arguments)
    if any(map(is_indexed, options.get("out") or ())):
        return NotImplemented
    return function(*map(plain, arguments), **options)
