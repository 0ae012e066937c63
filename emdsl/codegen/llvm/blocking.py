"""How many of a statement's sums advance together, each in a register of its own.

For the sums over rows of a[i] b[j], a block of 3 by 4 makes 12 products from 7 loads, and not from 24.
"""

import itertools
import math
from collections import Counter
from dataclasses import dataclass

from emdsl.codegen.llvm.loops import LANES, ROWS, Assign, Axis
from emdsl.codegen.llvm.scalars import walk

IN_FLIGHT = 8  # products that a processor has under way, if none waits for another


@dataclass(frozen=True, kw_only=True)
class Registers:
    count: int
    floats: int  # in each

    @property
    def for_sums(self) -> int:
        """The number of registers that may hold sums. The others hold the factors."""
        return self.count * 3 // 4


@dataclass(frozen=True, kw_only=True)
class Blocking:
    sizes: dict[Axis, int]  # along up to two of the axes that the statement runs over
    width: int  # rows at a time


def blocking(statement: Assign, registers: Registers, width: int) -> Blocking:
    """Returns the cheapest blocking that fits the registers.

    `width` is that of the enclosing loop over rows, and counts only if the statement has no such loop itself.
    """
    width = LANES if ROWS in (*statement.over, *statement.summed) else width
    if not statement.summed:
        return Blocking(sizes={}, width=width)
    free = [axis for axis in statement.over if axis is not ROWS]
    parts = Counter(part.axes for part in walk(statement.value) if part.axes & {*statement.summed})
    # Beside the sums, the factors along a block's second axis stay in registers.
    options = [
        Blocking(sizes=dict(zip(axes, sizes)), width=lanes)
        for lanes in sorted({width, registers.floats} if ROWS in statement.summed else {width})
        for axes in itertools.combinations(free, min(2, len(free)))
        for sizes in itertools.product(*(_even_sizes(axis, registers.for_sums) for axis in axes))
        if math.prod(sizes) * _vectors(lanes, registers) <= registers.for_sums
        if len(sizes) < 2 or 1 in sizes or (math.prod(sizes) + sizes[-1]) * _vectors(lanes, registers) < registers.count
    ]

    def work(option: Blocking) -> float:
        """Estimates the time per row. Each part is worked out once for all the sums of a block that share it."""
        sizes, vectors = option.sizes, _vectors(option.width, registers)
        blocks = math.prod(math.ceil(axis.size / sizes.get(axis, 1)) for axis in free)
        steps = sum(
            count * math.prod(sizes[axis] for axis in sizes if axis in part_axes) for part_axes, count in parts.items()
        )
        waiting = max(1, IN_FLIGHT / (math.prod(sizes.values()) * vectors))
        return blocks * steps * vectors * waiting / option.width

    return min(reversed(options), key=work)


def _vectors(width: int, registers: Registers) -> int:
    return math.ceil(width / registers.floats)


def _even_sizes(axis: Axis, most: int) -> list[int]:
    """Returns the block sizes up to `most` that leave no needlessly small block at the end of the axis."""
    return sorted({math.ceil(axis.size / math.ceil(axis.size / size)) for size in range(1, most + 1)})
