"""A batch of cells as the arrays of a model's variables, with every value checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from emdsl.data import cells
from emdsl.data.columns import GROUP, WEIGHT, takes_truth
from emdsl.data.supports import Fault, first_fault
from emdsl.data.table import Batch
from emdsl.errors import DataError, listing, quote
from emdsl.model.ir import Model
from emdsl.runtime.blocks import Block

Levels = dict[str, list[list[str]]]  # for each variable of labels, those of each of its columns


@dataclass(frozen=True)
class Encoder:
    model: Model
    title: str
    names: list[str]
    decimal: str
    positions: Mapping[str, list[int]]
    levels: Levels
    sizes: Mapping[str, Any]
    fold_case: bool

    @property
    def used(self) -> list[int]:
        return sorted({position for own in self.positions.values() for position in own})

    @property
    def columns(self) -> dict[str, list[str]]:
        return {name: [self.names[position] for position in own] for name, own in self.positions.items()}

    def label(self, text: str) -> str:
        return cells.label(text.casefold() if self.fold_case else text, self.decimal)

    def fail(self, batch: Batch, position: int, row: int, cause: str) -> NoReturn:
        text = cells.cell_text(batch.columns[position], row)
        cell = "the cell is missing" if cells.is_missing(text) else f"the value {quote(text)}"
        raise DataError(f"{self.title}, {batch.place(row)}, column {quote(self.names[position])}: {cell}{cause}")

    def __call__(self, batch: Batch) -> tuple[Block, np.ndarray]:
        """The rows, and which of them are wholly empty. Groups are still labels."""
        rows: Block = {}
        for variable in (variable for variable in self.model.read if variable.name in self.positions):
            own = self.positions[variable.name]
            if variable.levels is not None:
                table = np.stack([self._levels(batch, p, known) for p, known in zip(own, self.levels[variable.name])])
            elif (matrix := batch.matrix(own)) is not None:
                table = np.asarray(matrix, float)
            else:
                lines = [self._numbers(batch, position, takes_truth(variable)) for position in own]
                table = lines[0][None] if len(lines) == 1 else np.stack(lines)
            rows[variable.name] = table if variable.axis else table[0]
        rows[WEIGHT] = (
            self._numbers(batch, self.positions[WEIGHT][0], False) if WEIGHT in self.positions else np.ones(len(batch))
        )

        lacking = {}
        for name in (name for name in rows if name in self.positions):
            table = np.atleast_2d(rows[name])
            if np.isfinite(table.sum()) and max(table.max(), -table.min()) < 1e150:
                continue
            lacking[name] = np.isnan(table)
            if (huge := np.abs(table) >= 1e150).any():
                self._first(batch, name, huge, " is not finite, or too large to compute with")
        if GROUP in self.positions:
            texts, codes = cells.distinct(batch.columns[self.positions[GROUP][0]])
            rows[GROUP] = np.array([self.label(text) for text in texts], object)[codes]
            lacking[GROUP] = np.array([cells.is_missing(text) for text in texts])[codes][None]
        empty = np.zeros(len(batch), bool)
        if lacking.keys() == self.positions.keys():
            empty = np.logical_and.reduce([table.all(0) for table in lacking.values()])
        self._check(batch, rows, lacking, empty)
        return rows, empty

    def _check(self, batch: Batch, rows: Block, lacking: dict[str, np.ndarray], empty: np.ndarray) -> None:
        needed = {
            v.name: f"{v.name} is data, which the model does not explain," for v in self.model.read if v.kind == "data"
        }
        is_step = self.model.chain and not self.model.group  # an empty row is then a step of the chain
        for name, why in (needed | {WEIGHT: "it is a weight,", GROUP: "it names the group,"}).items():
            if name in lacking and (bad := lacking[name] & (~empty | bool(is_step and not empty[-1]))).any():
                self._first(
                    batch,
                    name,
                    bad,
                    f". {why[0].upper() + why[1:] if name[0] == '#' else why} so it cannot be left out.",
                )
        if WEIGHT in self.positions and (rows[WEIGHT] < 0).any():
            self._first(batch, WEIGHT, rows[WEIGHT][None] < 0, " is negative, so it is no weight")
        fault: Fault | None = first_fault(self.model, rows, self.sizes)
        if fault:
            self.fail(batch, self.positions[fault.variable][fault.column], fault.row, fault.cause)

    def _first(self, batch: Batch, name: str, bad: np.ndarray, cause: str) -> NoReturn:
        row, column = np.argwhere(bad.T)[0]
        self.fail(batch, self.positions[name][column], int(row), cause)

    def _numbers(self, batch: Batch, position: int, truth: bool) -> np.ndarray:
        values, bad = cells.numbers(batch.columns[position], self.decimal, truth)
        if bad is not None:
            row = int(bad.argmax())
            text, other = cells.cell_text(batch.columns[position], row), "." if self.decimal == "," else ","
            hint = " Leave a missing cell empty, or write NA." * (text in (".", "-", "?", "--", "None"))
            if cells.number(text, other, False) is not None:
                hint = (
                    f" If {quote(other)} is the decimal mark, say --decimal {other} and if it marks "
                    "thousands, remove it."
                )
            self.fail(batch, position, row, f" is not a number.{hint}")
        return values

    def _levels(self, batch: Batch, position: int, known: list[str]) -> np.ndarray:
        texts, codes = cells.distinct(batch.columns[position])
        number = {self.label(level): at for at, level in enumerate(known, 1)}
        values = np.array(
            [np.nan if cells.is_missing(text) else number.get(self.label(text), 0) for text in texts], float
        )
        if (values == 0).any():
            self.fail(batch, position, int((values[codes] == 0).argmax()), f" is none of the levels {listing(known)}")
        return values[codes]
