"""A derivation's formulas worked out on some rows, entry by entry, as a reader with a calculator would."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from sympy import Expr

from emdsl.algebra.arithmetic import PLAIN_FLOATS
from emdsl.algebra.evaluate import Interpreter
from emdsl.algebra.plates import unit_of
from emdsl.algebra.symbols import ROW, Array, Index, Ref
from emdsl.derive.derivation import Derivation
from emdsl.derive.joint import FIRST
from emdsl.runtime.blocks import Block

WEIGHT = Array("#weight", "data", 0)


class Reading:
    """The block must hold whole groups, and open a chain with its first row. Any nodes are among the `sizes`."""

    def __init__(
        self, derivation: Derivation, params: Mapping[str, np.ndarray], sizes: Mapping[str, int], rows: Block
    ) -> None:
        model, count = derivation.model, len(rows)
        self.first = np.diff(rows.group, prepend=-1) > 0
        self.values: dict[Array, np.ndarray] = {
            **model.known(sizes),
            **{param.array: params[param.name] for param in model.params},
            **{cell.array: rows[cell.array.name] for cell in model.cells},
            **{array: np.asarray(sizes[array.name]) for nodes in derivation.nodes for array in nodes.arrays},
            WEIGHT: rows.weight,
            FIRST.array: 1.0 * self.first,
            ROW.size.array: np.array(count),
            **{groups.size.array: self.first.sum() for groups in model.units[:-1]},
        }
        self.levels: dict[Index, np.ndarray] = dict.fromkeys(model.units[:-1], np.cumsum(self.first))
        self.interpreter = Interpreter(self.values, PLAIN_FLOATS, WEIGHT, self.levels)
        for index, position in derivation.joint.lookups:
            self.levels[index] = self.interpreter.value(position, {ROW: np.arange(count) + 1}).astype(int)

    def by_group(self, node: Expr) -> Expr:
        """A group's covariate is that of its first row."""
        if not (isinstance(node, Ref) and node.array.role == "data" and unit_of(node.indices) != ROW):
            return node
        array = replace(node.array, name=f"#{node.array.name} by group")
        self.values[array] = self.values[node.array][..., self.first]
        return array[node.indices]
