"""A derivation's formulas worked out on some rows, entry by entry, as a reader with a calculator would."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from sympy import Expr

from emdsl.algebra.arithmetic import PLAIN_FLOATS
from emdsl.algebra.evaluate import Interpreter
from emdsl.algebra.plates import FIRST, LATER, STEP
from emdsl.algebra.symbols import ROW, TABLE, Array, Index, Ref
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.operations import Factorise, Kalman, Link, Side, Substitute
from emdsl.rows.blocks import Block

WEIGHT = Array("#weight", "data", 0)
ONE, OTHER = Index("#one", 1), Index("#other", 1)  # the axes of a number as a matrix


class Reading:
    """The block must hold whole groups, and open a chain with its first row. Any nodes are among the `sizes`."""

    def __init__(
        self, derivation: Derivation, params: Mapping[str, np.ndarray], sizes: Mapping[str, int], rows: Block
    ) -> None:
        model, count = derivation.model, len(rows)
        steps, groups = (
            rows.steps(model.series),
            {plate: rows.per(plate.of) for plate in model.shared_plates},
        )
        self.first, self.starts = steps == 1, {plate: members.starts for plate, members in groups.items()}
        supplied = [*derivation.supplied, *(nodes.index.size for nodes in derivation.nodes)]
        self.values: dict[Array, np.ndarray] = {
            **model.known(sizes),
            **{param.array: params[param.name] for param in model.params},
            **{cell.array: rows[cell.array.name] for cell in model.cells},
            **{ref.array: np.asarray(sizes[ref.array.name]) for ref in supplied},
            WEIGHT: rows.weight,
            FIRST.array: 1.0 * self.first,
            LATER.array: 1.0 * ~self.first,
            STEP.array: steps,
            ROW.size.array: np.array(count),
            **{plate.size.array: np.array(len(starts)) for plate, starts in self.starts.items() if plate != TABLE},
        }
        self.levels: dict[Index, np.ndarray] = {plate: members.group + 1 for plate, members in groups.items()}
        self.interpreter = Interpreter(self.values, PLAIN_FLOATS, WEIGHT, self.levels)
        for index, position in derivation.joint.lookups:
            self.levels[index] = self.interpreter.value(position, {ROW: np.arange(count) + 1}).astype(int)

    def by_group(self, node: Expr) -> Expr:
        """Reads a group's covariate from its first row."""
        if not (isinstance(node, Ref) and node.array.role == "data" and node.indices[-1] in self.starts):
            return node
        array = replace(node.array, name=f"#{node.array.name} by {node.indices[-1].of}")
        self.values[array] = self.values[node.array][..., self.starts[node.indices[-1]]]
        return array[node.indices]

    def inputs_of(self, step: Kalman) -> list[np.ndarray]:
        """Returns a filter's inputs as matrices [*cases, row, i, j]. They must have been worked out."""
        (i, j), table = step.axes or (ONE, OTHER), self.interpreter.table
        refs = (given.ref for given in step.inputs)
        return [table(ref, (*step.cases, ROW, i, j if j in ref.indices else OTHER), {}) for ref in refs]

    def solve(self, operation: Factorise | Substitute) -> None:
        """Solves a sparse system as a full matrix. The operation's own definitions must have been worked out."""
        system = operation if isinstance(operation, Factorise) else operation.system
        size, arithmetic = self.interpreter.size, self.interpreter.arithmetic
        shapes = [
            (size(link.axes[0]) if link.axes[0] else 1, size(link.unit))
            for link in system.links[: len(system.groupings)]
        ]
        ends = np.cumsum([0, *map(math.prod, shapes)])
        places = [start + np.arange(math.prod(shape)).reshape(shape) for start, shape in zip(ends, shapes)]

        def met(side: Side, unit: Index) -> np.ndarray:
            """Returns the places [entry, unit] of the unknowns that each unit meets on one side."""
            plate, rows = system.groupings[side[0]], slice(None) if unit == ROW else self.starts[unit]
            groups = (np.arange(size(ROW)) - side[1]).clip(0) if plate == ROW else self.levels[plate][rows] - 1
            return places[side[0]][:, groups]

        def entries(link: Link) -> tuple[np.ndarray, ...]:
            left, right = (met(side, link.unit) for side in link.sides)
            shape = self.values[link.precision.ref.array].shape
            return tuple(side.reshape(shape) for side in np.broadcast_arrays(left[:, None], right))

        matrix = arithmetic.numbers(np.zeros((ends[-1], ends[-1])))
        for link in system.links:
            values = self.values[link.precision.ref.array] * (self.values[WEIGHT] if link.unit == ROW else 1)
            for at in (entries(link), entries(link)[::-1])[: len(set(link.sides))]:
                np.add.at(matrix, at, values)
        inverse = arithmetic.inverse(matrix)
        if isinstance(operation, Factorise):
            self.values[operation.log_det.array] = np.asarray(arithmetic.log_det(matrix))
            self.values |= {link.covariance.array: inverse[entries(link)] for link in system.links}
            return
        parts, vector = [self.values[part.ref.array] for part in operation.parts], 0 * matrix[0]
        for part, link in zip(parts, system.links):
            np.add.at(vector, met(link.sides[0], link.unit).reshape(part.shape), part)
        solution = inverse @ vector
        self.values |= {
            ref.array: solution[at].reshape(part.shape) for ref, at, part in zip(operation.solutions, places, parts)
        }
