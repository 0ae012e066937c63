"""Joint draws from a posterior, while they are being made.

The E-step left each unknown's law given those further out. So drawing runs the eliminations backwards: each reads its
tables at the values that are drawn so far, and adds its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri
from sympy import Expr

from emdsl.algebra.evaluate import Values, evaluate, tabulate
from emdsl.algebra.indices import free, substitute
from emdsl.algebra.plates import Plates, columns_of, unit_of
from emdsl.algebra.symbols import Array, Index
from emdsl.numerics.paths import chosen

DRAW, PLACE = Index("#draw", 1), Index("#place", 1)  # their positions are always given, so their sizes are never read


class Draws:
    """Draws for some rows, the places. A table for a plate is [*axes, *its columns, draw, its units]."""

    def __init__(
        self,
        values: Values,
        records: Mapping[str, Any],
        places: Mapping[Index, np.ndarray],
        opens: np.ndarray,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self.values, self.records = dict(values), records  # what the E-step worked out
        self.places = places  # the position of each place along each index that follows the rows
        self.opens = opens  # marks the places that have no place before them in their series
        self.count, self.rng = count, rng
        self.classes: dict[Index, np.ndarray] = {}
        self.continuous: dict[Array, Array] = {}  # each unknown that is drawn, with the array that holds its draws

    def size(self, index: Index) -> int:
        return int(evaluate(index.size, self.values))

    def _units(self, plates: Plates) -> tuple[np.ndarray, np.ndarray]:
        """Returns the first place of each unit, and the unit of each place."""
        return np.unique(self.places[unit_of(plates)], return_index=True, return_inverse=True)[1:]

    def table(self, expr: Expr, axes: Sequence[Index], plates: Plates) -> np.ndarray:
        leaders = self._units(plates)[0]
        for array, drawn in self.continuous.items():
            expr = substitute(expr, array, lambda ref, drawn=drawn: drawn[(*ref.indices[:-1], DRAW, PLACE)])  # type: ignore[misc]
        at = {index: positions[leaders] for index, positions in self.places.items()}
        at |= {index: drawn[..., leaders] for index, drawn in self.classes.items() if index in free(expr)}
        grids = np.ix_(*(np.arange(1, self.size(column) + 1) for column in columns_of(plates)))
        at |= {column: grid[..., None, None] for column, grid in zip(columns_of(plates), grids)}
        at |= {DRAW: np.arange(1, self.count + 1)[:, None], PLACE: leaders + 1}
        return tabulate(expr, axes, self.values, at)

    def matrices(self, expr: Expr, axes: Sequence[Index], plates: Plates) -> np.ndarray:
        """Returns a table of matrices. With no axes, each has one entry."""
        return self.table(expr, axes, plates)[() if axes else (None, None)]

    def chances(self, plates: Plates, *lengths: int) -> np.ndarray:
        """Returns a table of uniform numbers, with leading axes of these lengths."""
        columns = map(self.size, columns_of(plates))
        return self.stratified(*lengths, *columns, len(self._units(plates)[0]))

    def stratified(self, *shape: int) -> np.ndarray:
        """Returns uniform numbers, with draws before the last axis. Those lie one in each stratum, to steady means."""
        strata = np.broadcast_to(np.arange(self.count)[:, None], (*shape[:-1], self.count, shape[-1]))
        chances = (self.rng.permuted(strata, axis=-2) + self.rng.random(strata.shape)) / self.count
        return chances.clip(1e-300, 1 - 2**-53)

    def scores(self, plates: Plates, *lengths: int) -> np.ndarray:
        """Returns a table of standard normal numbers."""
        return ndtri(self.chances(plates, *lengths))

    def choose(self, indices: Sequence[Index], probabilities: Expr, plates: Plates) -> None:
        """Draws the joint value of some classes."""
        table, sizes = self.table(probabilities, indices, plates), list(map(self.size, indices))
        joint = chosen(table.reshape(-1, *table.shape[len(indices) :]), self.chances(plates))
        for index, positions in zip(indices, np.unravel_index(joint, sizes)):
            self.keep_class(index, plates, positions)

    def keep_class(self, index: Index, plates: Plates, positions: np.ndarray) -> None:
        """Takes a table of positions, counted from 0."""
        self.classes[index] = positions[..., self._units(plates)[1]] + 1

    def keep(self, array: Array, plates: Plates, table: np.ndarray) -> None:
        self.continuous[array] = drawn = replace(array, name=f"#drawn {array.name}", role="posterior")
        self.values[drawn] = table[..., self._units(plates)[1]]
