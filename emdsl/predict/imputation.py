"""Multiple imputation: copies of a table with its missing and censored values drawn from their posterior.

Each copy has parameters of its own, drawn from the estimates' sampling distribution. Otherwise the copies would differ
too little, and Rubin's rules would give intervals that are too short.
"""

from collections.abc import Iterator

import numpy as np

from emdsl.data.output.columns import unused_name
from emdsl.data.output.parts import Part
from emdsl.data.tables import cells
from emdsl.data.tables.notation import POINT
from emdsl.data.tables.table import Column
from emdsl.errors import UsageError, listing, plural
from emdsl.language.laws.law import Rng
from emdsl.language.model.variables import Variable
from emdsl.predict.completion import completed
from emdsl.predict.conditioning import in_blocks
from emdsl.predict.prediction import Notices, conditioned, undetermined_rows
from emdsl.predict.simulation import as_written, scenario_without_rows
from emdsl.predict.slots import recalled_rows
from emdsl.predict.tables import Chunk, Predicted
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Arrays, Block
from emdsl.rows.handling import end_to_end
from emdsl.rows.threads import computing

NUMBER = "imputation"  # the name of the column that counts the copies
MAX_COPIES = 10_000


def check_copies(copies: int, seed: int) -> None:
    if not (isinstance(copies, int | np.integer) and 1 <= copies <= MAX_COPIES):
        raise UsageError(f"m is a number of copies, from 1 to {MAX_COPIES:,}")
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise UsageError("seed must be a whole number, 0 or more")


class Imputer:
    def __init__(self, table: Predicted, with_latents: bool) -> None:
        self.fitted, self.table, self.model, self.with_latents = table.fitted, table, table.model, with_latents
        self.scenario, self.chunks = scenario_without_rows(self.model, self.fitted.record), list(table.chunks())
        self.row_notices, self.unfilled = Notices(wanted="draws"), dict[str, int]()
        self.drawable = list(map(self._drawable, self.chunks))

    def _drawable(self, chunk: Chunk) -> tuple[Block, np.ndarray]:
        """Returns a chunk's rows, and marks those that can happen and whose law the fit determines."""
        marginals, is_possible = conditioned(self.fitted, chunk, self.row_notices)
        if not len(chunk.rows):  # a row only stands in
            return marginals.rows, np.zeros(1, bool)
        return marginals.rows, is_possible & ~undetermined_rows(self.fitted, marginals.rows, self.row_notices)

    @property
    def notices(self) -> list[str]:
        cause = "A series has no distribution for the values that it opens with, or in a step that lacks a covariate"
        unfilled = [f"{plural(count, 'cell')} of {name}" for name, count in self.unfilled.items() if count]
        weights = self.fitted.record.data["weights"]
        return [
            *self.row_notices,
            *self.table.notices,
            *([f"{listing(unfilled)} could not be drawn. {cause}."] if unfilled else []),
            *([f"each row gets one draw, whatever its count in {weights}."] if weights else []),
        ]

    def copy(self, number: int, params: Params, rng: Rng) -> Iterator[Part]:
        self.unfilled = {}
        for chunk, (rows, is_possible) in zip(self.chunks, self.drawable):
            drawn = self._drawn(rows, params, rng)
            # What a fit left its groups holds at its estimates. Another mean would have moved their effects with it.
            if (is_recalled := recalled_rows(rows)).any():
                at_estimates = self._drawn(rows, self.fitted.record.params, rng)
                drawn = {name: np.where(is_recalled, at_estimates[name], values) for name, values in drawn.items()}
            drawn = {name: np.where(is_possible, values, np.nan) for name, values in drawn.items()}
            for variable in self.model.observed if self.model.is_series else ():
                left = np.isnan(drawn[variable.name]) & is_possible
                self.unfilled[variable.name] = self.unfilled.get(variable.name, 0) + int(left.sum())
            yield from self._parts(chunk, number, drawn)

    @computing()
    def _drawn(self, rows: Block, params: Params, rng: Rng) -> Arrays:
        blocks = in_blocks(self.fitted.under(params), rows, to_draw=True)
        return end_to_end([completed(posterior, rng) for posterior in blocks])

    def _parts(self, chunk: Chunk, number: int, drawn: Arrays) -> Iterator[Part]:
        """Yields the completed rows. A value goes into its own column, or else into a new one, as a latent does."""
        filled, added, headings = Arrays(), Arrays(), list(chunk.parts[0])
        for variable in (
            *self.model.observed,
            *(self.model.latents + self.model.behind if self.with_latents else ()),
        ):
            lines = drawn[variable.name].reshape(-1, drawn[variable.name].shape[-1])
            values = np.array(list(map(chunk.spread, lines)))
            positions = self._columns(variable)
            written = as_written(
                self.model, variable, self.scenario, values, by_name=bool(variable.censoring and not positions)
            )
            filled |= zip((headings[at] for at in positions), written.values())
            added |= {} if positions else written
        for (part, its_filled, spacers), (_, its_added, _) in zip(chunk.by_part(filled), chunk.by_part(added)):
            for heading, column in its_filled.items():
                part[heading] = _filled(part[heading], column)
                part.from_text = {name: is_number for name, is_number in part.from_text.items() if name != heading}
            for name, column in its_added.items():
                part[unused_name(name, part)] = column
            yield part.after(unused_name(NUMBER, part), np.full(len(spacers), number)).without(spacers)

    def _columns(self, variable: Variable) -> list[int]:
        """Returns the positions of an outcome's columns, unless those are the ends of an interval, or are shared."""
        positions = self.table.encoder.positions
        others = {at for other in self.model.observed if other is not variable for at in positions.get(other.name, [])}
        mine = positions.get(variable.name, []) if variable.kind == "observed" else []
        return [] if variable.ends or others.intersection(mine) else mine


def _filled(column: Column, values: np.ndarray) -> Column:
    """Returns the values, as numbers if they all are. Where none was drawn, the column's cell stays."""
    numbers, is_drawn = cells.floats(column, POINT), values.astype(bool) if values.dtype == object else values == values
    words = {cells.TRUTH[text.casefold()]: text for text in cells.distinct(column)[0] if text.casefold() in cells.TRUTH}
    if values.dtype != object and len(words) == 2:  # yes and no stay words
        return cells.with_values(column, is_drawn, [words.get(value, value) for value in values[is_drawn].tolist()])
    is_number = ~np.isnan(numbers) | cells.satisfying(column, cells.is_missing)
    if values.dtype == object:  # labels, which may be numbers too
        as_numbers = cells.floats(values, POINT)
        values = as_numbers if is_number.all() and not np.isnan(as_numbers[is_drawn]).any() else values
    if values.dtype != object and (is_number | is_drawn).all():
        return np.where(is_drawn, values, numbers)
    return cells.with_values(column, is_drawn, values[is_drawn].tolist())
