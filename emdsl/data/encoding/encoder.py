"""A batch of cells as the arrays of a model's variables, with every value checked."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from emdsl.algebra.indices import arrays
from emdsl.data.columns.assignment import GROUP, WEIGHT, Assignment
from emdsl.data.columns.design import SOURCES, Design, name_of, values_of
from emdsl.data.columns.terms import takes_truth
from emdsl.data.encoding import signs
from emdsl.data.encoding.censored import blanks_beside_limits, idle_events
from emdsl.data.encoding.supports import first_fault
from emdsl.data.encoding.tally import Tally
from emdsl.data.groups import first_rows, shared
from emdsl.data.groups.grouping import as_numbers, side_by_side, steps_in
from emdsl.data.tables import cells, labels, missing
from emdsl.data.tables.notation import EITHER_WAY, SIGNED, SWAPPED, Notation, is_number, value_of
from emdsl.data.tables.table import Batch, Codebook, Table
from emdsl.errors import DataError, argument, listing, printable, quote
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.language.model.windows import as_interval, by_cell
from emdsl.rows.blocks import CLUSTER, SAMPLING, Arrays, Block, combinations_of

Levels = dict[str, list[list[str]]]  # for each variable of labels, those of each of its columns
Gaps = dict[str, np.ndarray]  # [column, row], for each variable that has any
LIKE_A_LIMIT = re.compile(r"^[<>≤≥]|\+$|∞|\b(n\.?d|b?lo[dq]|b[dq]l|over|under|below|above)\b|detect", re.IGNORECASE)
TOO_LARGE = 1e150  # its square must be a number too
FOR_A_LIMIT = "Where a row has no limit, write Inf or -Inf."
FOR_A_COVARIATE = (
    "To keep such rows, give it a distribution, as in: observed {0} ~ {1}, with its parameters declared. "
    "To fit without them, say --drop-incomplete."
)


@dataclass(frozen=True, kw_only=True)
class Encoder:
    """All that is settled about how to read a table. It holds none of the rows, so it can travel to workers."""

    model: Model
    title: str
    names: list[str]
    notation: Notation
    codebooks: Mapping[int, Codebook]
    positions: Mapping[str, list[int]]
    fold_case: bool
    na: Sequence[str] = ()  # what the user has said of missing cells
    levels: Levels = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)
    designs: Mapping[str, Design] = field(default_factory=dict)
    orders: Mapping[int, Sequence[str]] = field(default_factory=dict)  # the levels that the user has given
    clusters: Sequence[str] = ()  # their labels
    group_names: Sequence[str] = ()  # under a fit, those of the model's columns of groups that the table has
    drop_incomplete: bool = False
    is_fitted: bool = False  # so that a fit has settled how each column is read
    sampling_scale: float = 1  # makes the sampling weights add up to the number of rows

    @classmethod
    def of(cls, model: Model, table: Table, assignment: Assignment, fold_case: bool, drop: bool = False) -> "Encoder":
        return cls(
            model=model,
            title=table.title,
            names=table.names,
            notation=table.notation,
            codebooks=table.codebooks,
            positions=assignment.positions,
            designs=assignment.designs,
            orders=assignment.orders,
            fold_case=fold_case,
            drop_incomplete=drop,
            na=table.settled.get("na", ()),
        )

    @property
    def used(self) -> list[int]:
        """The positions of all the columns that are read."""
        return sorted({position for positions in self.positions.values() for position in positions})

    @property
    def columns(self) -> dict[str, list[str]]:
        """The names of each variable's columns. Where it has a design, they are those that the design makes."""
        plain = {name: [self.names[position] for position in positions] for name, positions in self.positions.items()}
        return plain | {name: design.names for name, design in self.designs.items()}

    @property
    def factors(self) -> list[int]:
        """The columns that become indicators."""
        pairs = (pair for name, design in self.designs.items() for pair in zip(self.positions[name], design.levels))
        return sorted({position for position, levels in pairs if levels is not None})

    @property
    def has_weights(self) -> bool:
        return WEIGHT in self.positions or SAMPLING in self.positions

    def label(self, text: str) -> str:
        """Returns a cell in the form in which labels are compared."""
        label = labels.spelling(text, self.notation)
        return labels.folded(label) if self.fold_case else label

    def column_error(self, position: int, cause: str) -> DataError:
        return DataError(f"{self.title}: the column {quote(self.names[position])} {cause}")

    def fail(self, batch: Batch, position: int, row: int, cause: str) -> NoReturn:
        """Refuses a cell, with its place and its value. `cause` goes on from those."""
        text = cells.cell_text(batch.columns[position], row)
        cell = "the cell is missing" if cells.is_missing(text) else f"the value {quote(text)}"
        if is_number(text) and missing.is_usual(value_of(text)) and "--" not in cause:
            cause = f"{cause.rstrip('.')}. {missing.advice(text)}"
        raise DataError(f"{self.title}, {batch.place(row)}, column {quote(self.names[position])}: {cell}{cause}")

    def __call__(self, batch: Batch, tally: Tally | None = None) -> tuple[Block, np.ndarray]:
        """Returns the encoded rows, and marks the void ones. The tally learns the extremes of each column.

        A row is void if it has no outcome and also lacks something else, where anything else is read; or if it lacks a
        covariate and such rows are dropped. Groups are still labels: whole numbers, or else text, with None where a
        void row has none.
        """
        read, groups = self.sources(batch), None
        self._settle_signs(batch, read)
        if tally:
            for position, extremes in self._extremes(read):
                tally.watch(self.names[position], extremes)
        read |= {name: self._numbers(batch, self.positions[name][0], False) for name in self._roles(WEIGHT, SAMPLING)}
        read |= {name: self._levels(batch, self.positions[name][0], self.clusters) for name in self._roles(CLUSTER)}
        intervals = [variable for variable in self.model.censored if variable.ends and variable.name in read]
        for variable in intervals:
            read |= self._ends(batch, variable, read[variable.name])
        read |= idle_events(self.model, read)
        if any(variable.has_total for variable in self.model.observed):
            read |= self._unseen_counts(read)
        gaps = self._gaps(batch, read)
        if GROUP in self.positions:
            columns, gaps[GROUP] = self._groups(batch)
            groups = side_by_side(columns)
        self._excuse_first_rows(batch, gaps)
        gaps |= shared.needed_gaps(self.model, gaps, read)
        void = self._void(gaps, len(batch)) | self._left_out(read, gaps)
        self._check_given(batch, read, gaps, void)

        for name, design in self.designs.items():
            self._check_functions(batch, name, read[name], void)
            if design.functions:  # from whose values a picture cannot work back
                read[SOURCES + name] = read[name]
            read[name] = self._designed(self.model.variable(name), design, read[name])
        weight = read.pop(WEIGHT, np.ones(len(batch)))
        if SAMPLING in read:
            read[SAMPLING] = read[SAMPLING] * self.sampling_scale
            weight = weight * read[SAMPLING]
        rows = Block(cells=read, weight=weight, labels=groups)
        if fault := first_fault(self.model, rows, self.sizes):
            faulty_design = self.designs.get(fault.variable)
            source = faulty_design.source_of(fault.column) if faulty_design else fault.column
            self.fail(batch, self.positions[fault.variable][source], fault.row, fault.cause)
        for variable in intervals:  # their ends are brought to the support only once they have been checked
            read |= as_interval(variable, *(read[end.name] for end in variable.ends))
        return replace(rows, cells=read), void

    def _settle_signs(self, batch: Batch, read: Arrays) -> None:
        for variable in (variable for variable in self.model.censored if variable.name in read):
            columns = [cells.signs_in(batch.columns[at]) for at in self.positions[variable.name]]
            if any(column is not None for column in columns):
                table = np.array([np.zeros(len(batch), int) if column is None else column for column in columns])
                signs.Signed(self.model, variable, table, read, partial(self._refuse, batch, variable.name)).settle()

    def _extremes(self, read: Arrays) -> Iterator[tuple[int, missing.Extremes]]:
        """Yields the extremes of each column in which a code would pass for a value. A censoring limit is no code."""
        known = {**self.model.consts, **{v.array: read[v.name] for v in self.model.read if v.name in read}}
        factors = self.factors
        for variable in (v for v in self.model.read if v.name in read and v not in self.model.bounds):
            table = np.atleast_2d(read[variable.name])
            for limit in variable.limits:
                if not limit.is_infinite and set(arrays(limit, "data")) <= set(known):
                    table = np.where(table == by_cell(limit, variable, known), np.nan, table)
            if variable.is_ordinal:
                scales = (np.array([np.nan, *map(value_of, levels)]) for levels in self.levels[variable.name])
                table = np.array([scale[np.nan_to_num(codes).astype(int)] for scale, codes in zip(scales, table)])
            if variable.levels is None or variable.is_ordinal:
                pairs = zip(self.positions[variable.name], missing.Extremes.of(table))
                yield from (pair for pair in pairs if pair[0] not in factors)

    def _excuse_first_rows(self, batch: Batch, gaps: Gaps) -> None:
        """Clears the gaps that no law reads.

        A row that comes early in this batch may come late in its series. That shows once the rows are grouped.
        """
        if not gaps:
            return
        for name, count in first_rows.unread(self.model).items():
            if name in gaps:
                gaps[name] = gaps[name] & (steps_in(self.series(batch)) >= count)

    def series(self, batch: Batch) -> np.ndarray:
        """Numbers the series of each row, in the order in which they come. A row that names none has -1."""
        names, timed = self.group_names or self.model.group_columns, self.model.timed
        needed = names if not timed else timed.grouping.columns if timed.grouping else ()
        wanted = [name for name in needed if name in names]  # a table to predict may lack some
        if GROUP not in self.positions or not wanted:
            return np.zeros(len(batch), int)
        columns, lacking = self._groups(batch)
        labels = (as_numbers(columns[names.index(name)]) for name in wanted)
        return np.where(lacking.any(0), -1, combinations_of(*labels))

    def check_blanks(self, batch: Batch, rows: Block, void: np.ndarray) -> None:
        """Refuses a blank beside a limit, which a laboratory leaves for "not detected" and for "not measured"."""
        for variable, is_blank in blanks_beside_limits(self.model, rows):
            for position, marks in zip(self.positions[variable.name], is_blank & ~void):
                if not len(blanks := np.flatnonzero(marks)):
                    continue
                written = cells.taken(batch.as_written(position), blanks)
                is_unexplained = cells.satisfying(written, lambda text: cells.is_missing(text) and text not in self.na)
                for at in np.flatnonzero(is_unexplained)[:1]:
                    cause = (
                        ", but the row has a limit. If the value was beyond that, write the limit in its place, as in "
                        f"<0.5. If such cells were not measured, say --na {argument(cells.cell_text(written, at))}."
                    )
                    self.fail(batch, position, int(blanks[at]), cause)

    def _ends(self, batch: Batch, variable: Variable, cells: np.ndarray) -> Arrays:
        """Returns the arrays of an interval, from its two columns. An empty end is open."""
        name = variable.name
        low, high = np.where(np.isnan(cells), [[-np.inf], [np.inf]], cells)
        other = quote(self.names[self.positions[name][1]])
        cause = f" is above the upper end, in {other}. The first column of {name} must have the lower ends."
        self._refuse(batch, name, np.array([low == np.inf, high == -np.inf]), " is no end of an interval")
        self._refuse(batch, name, (low > high)[None], cause)
        return as_interval(variable, low, high) | {variable.ends[0].name: low, variable.ends[1].name: high}

    def _roles(self, *names: str) -> list[str]:
        return [name for name in names if name in self.positions]

    def sources(self, batch: Batch) -> Arrays:
        """Returns each variable's columns as the table has them, with labels by their numbers."""
        return {v.name: self._variable(batch, v) for v in self.model.read if v.name in self.positions}

    def _variable(self, batch: Batch, variable: Variable) -> np.ndarray:
        positions, truth = self.positions[variable.name], takes_truth(variable)
        if design := self.designs.get(variable.name):
            return np.stack([
                self._numbers(batch, at, truth) if known is None else self._levels(batch, at, [*known, *unused])
                for at, known, unused in zip(positions, design.levels, design.unused)
            ])  # fmt: skip
        if variable.levels is not None:
            table = np.stack([self._levels(batch, p, known) for p, known in zip(positions, self.levels[variable.name])])
        elif (matrix := batch.matrix(positions)) is not None:
            table = np.asarray(matrix, float)
        else:
            columns = [self._numbers(batch, position, truth, bool(variable.censoring)) for position in positions]
            table = columns[0][None] if len(columns) == 1 else np.stack(columns)
        return table if variable.axis or variable.ends else table[0]

    def _check_functions(self, batch: Batch, name: str, sources: np.ndarray, void: np.ndarray) -> None:
        for function in self.designs[name].functions:
            is_bad = ~(np.abs(values_of(function, sources)) < TOO_LARGE) & ~np.isnan(sources).any(0) & ~void
            if is_bad.any():
                cause = f" leaves {printable(name_of(function))} undefined, or too large to compute with"
                self.fail(batch, self.positions[name][function["sources"][-1]], int(is_bad.argmax()), cause)

    @staticmethod
    def _designed(variable: Variable, design: Design, sources: np.ndarray) -> np.ndarray:
        if variable.kind == "data":
            table: Any = design.indexed(np.where(design.is_unused(sources), np.nan, sources))
            table = table if design.is_wide else np.asarray(table)
        else:  # each column is one yes or no, and may be missing by itself
            table = sources - np.array([[levels is not None] for levels in design.levels])
        return table if variable.axis else table[0]

    def _left_out(self, read: Arrays, gaps: Gaps) -> np.ndarray:
        """Marks the rows that have a label with no indicator, or that are dropped for lack of a covariate."""
        covariates = [variable.name for variable in self.model.read if variable.kind == "data"]
        marks = [design.is_unused(read[name]) for name, design in self.designs.items()]
        marks += [gaps[name] for name in covariates if name in gaps and self.drop_incomplete]
        return np.logical_or.reduce([marked.any(0) for marked in marks])

    def _groups(self, batch: Batch) -> tuple[Sequence[np.ndarray], np.ndarray]:
        """Returns the labels in each grouping column, and marks those [column, row] that are missing."""
        columns, lacking = zip(*(self._group_labels(batch, position) for position in self.positions[GROUP]))
        return columns, np.array(lacking)

    def _group_labels(self, batch: Batch, position: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the labels in one grouping column, and marks those that are missing."""
        if (whole := cells.whole_numbers(missing.identifiers(batch, position))) is not None:
            return whole, np.zeros(len(whole), bool)
        texts, codes = self._labels(batch, position)
        names = np.array([None if cells.is_missing(text) else self.label(text) for text in texts], object)
        return names[codes], np.array([label is None for label in names])[codes]

    def _unseen_counts(self, read: Arrays) -> Arrays:
        """Returns the counts with 0 where all of a row's are missing beside another outcome, which says the same."""
        lacking = {v: np.isnan(np.atleast_2d(read[v.name])).all(0) for v in self.model.observed if v.name in read}
        is_empty = np.logical_and.reduce(list(lacking.values()))
        return {v.name: np.where(rows & ~is_empty, 0, read[v.name]) for v, rows in lacking.items() if v.has_total}

    def _gaps(self, batch: Batch, read: Arrays) -> Gaps:
        """Marks the missing cells of each variable that has any, and refuses values that are too large."""
        gaps = {}
        for name in (name for name in read if name in self.positions):
            table = np.atleast_2d(read[name])
            if not (table.max() < TOO_LARGE and table.min() > -TOO_LARGE):
                is_open = np.isinf(table) & any(bound.name == name for bound in self.model.bounds)
                bad = (np.abs(table) >= TOO_LARGE) & ~is_open
                self._refuse(batch, name, bad, " is not finite, or too large to compute with")
                gaps[name] = np.isnan(table)
        return gaps

    def _void(self, gaps: Gaps, count: int) -> np.ndarray:
        def all_missing(names: list[str]) -> np.ndarray:
            if not names or not set(names) <= set(gaps):
                return np.zeros(count, bool)
            return np.logical_and.reduce([gaps[name].all(0) for name in names])

        outcomes = [variable.name for variable in self.model.observed if variable.name in self.positions]
        others = [name for name in self.positions if name not in outcomes]
        if not outcomes or not others:
            return all_missing(outcomes or others)
        return all_missing(outcomes) & np.logical_or.reduce([gaps[name].any(0) for name in others if name in gaps])

    def _check_given(self, batch: Batch, read: Arrays, gaps: Gaps, void: np.ndarray) -> None:
        """Refuses a gap in anything that the model takes as given, and a negative weight."""
        limits = self.model.bounds if self.model.censored else ()  # to drop the rows without one would bias the fit
        needed = {
            v.name: f"{v.name} is data, which the model does not explain, so it cannot be left out. "
            + (FOR_A_LIMIT if v in limits else FOR_A_COVARIATE.format(*_with_a_law(v)))
            for v in self.model.read
            if v.kind == "data"
        }
        roles = {WEIGHT: "is a weight", SAMPLING: "is a weight", GROUP: "names the group", CLUSTER: "names the cluster"}
        needed |= {name: f"It {role}, so it cannot be left out." for name, role in roles.items()}
        for name, why in needed.items():
            if name in gaps:
                self._refuse(batch, name, gaps[name] & ~void, f". {why}")
        for variable in (v for v in self.model.observed if v.is_composition and v.name in gaps):
            name, is_skipped = variable.name, gaps[variable.name].all(0)
            cause = f". The total of {name} is taken as given, so each of its counts is needed. Write 0 for none."
            cause = cause if variable.has_total else f". A row needs all the shares of {name}, or none."
            self._refuse(batch, name, gaps[name] & ~is_skipped & ~void, cause)
        for name in self._roles(WEIGHT, SAMPLING):
            self._refuse(batch, name, read[name][None] < 0, " is negative, so it is no weight")

    def _refuse(self, batch: Batch, name: str, bad: np.ndarray, cause: str) -> None:
        """Refuses the first of a variable's bad cells [column, row], if there is one."""
        if bad.any():
            row, column = np.argwhere(bad.T)[0]
            self.fail(batch, self.positions[name][column], int(row), cause)

    def _numbers(self, batch: Batch, position: int, truth: bool, is_censored: bool = False) -> np.ndarray:
        column = cells.unsigned(batch.columns[position]) if is_censored else batch.columns[position]
        values, bad = cells.numbers(column, self.notation, truth)
        if bad.any():
            row = int(bad.argmax())
            cause = self._why_no_number(cells.cell_text(column, row), is_censored)
            if truth and cause.startswith(" is not a number") and "--decimal" not in cause and not self.is_fitted:
                name = printable(self.names[position])
                cause += f" If the column contains labels, give their order with --levels {name}=..."
            self.fail(batch, position, row, cause)
        return values

    def _why_no_number(self, text: str, is_censored: bool) -> str:
        other = self.notation.decimal.translate(SWAPPED)
        if EITHER_WAY.fullmatch(text):
            mark = text[-4]
            fix = f"If {quote(mark)} is the decimal mark, say --decimal {mark}"
            return f" can be read in two ways. {fix} and if it marks thousands, --decimal {mark.translate(SWAPPED)}"
        if is_number(text):
            return f" is not a number. If {quote(other)} is the decimal mark, say --decimal {other}"
        if is_censored and LIKE_A_LIMIT.search(text):
            return " is not a number. Write a censored value with its limit, as in <0.5 or >100."
        if SIGNED.match(text):
            return (
                " is not a number. If it is an outcome that is known only to lie beyond a limit, declare that: "
                "observed y ~ Censored(LAW, lower=LIMIT), or upper=LIMIT, or IntervalCensored(LAW) for several limits."
            )
        return " is not a number." if any(map(str.isdigit, text)) else f" is not a number. {missing.advice(text)}"

    def _labels(self, batch: Batch, position: int) -> tuple[list[str], np.ndarray]:
        texts, codes = cells.distinct(batch.columns[position])
        if not cells.SPREADSHEET_ERRORS.isdisjoint(texts):
            bad = np.array([text in cells.SPREADSHEET_ERRORS for text in texts])[codes]
            self.fail(batch, position, int(bad.argmax()), " is a spreadsheet's error, and no label")
        return texts, codes

    def _levels(self, batch: Batch, position: int, known: Sequence[str]) -> np.ndarray:
        """Numbers each cell's level from 1: that which its code stands for, or is spelt like it, or equals it."""
        texts, codes = self._labels(batch, position)
        book, spellings = self.codebooks.get(position, {}), [self.label(level) for level in known]
        equals = list(map(labels.shortest, spellings))
        number = {label: at for at, label in enumerate(equals, 1)} if len(set(equals)) == len(equals) else {}
        number |= {label: at for at, label in enumerate(spellings, 1)}

        def level(text: str) -> float:
            if cells.is_missing(text):
                return np.nan
            forms = self.label(book.get(text, text)), (label := self.label(text)), labels.shortest(label)
            return next((number[form] for form in forms if form in number), 0)

        values = np.array(list(map(level, texts)), float)
        if (values == 0).any():
            row = int((values[codes] == 0).argmax())
            advice = missing.advice(texts[codes[row]])
            choosers = (column for latent in self.model.latents for column in self.model.labelled_by(latent))
            if self.is_fitted and any(position in self.positions.get(column.name, ()) for column in choosers):
                advice = f"If it is new, fit again with a row that has it and no outcome. {advice}"
            self.fail(batch, position, row, f" is none of the levels {listing(known)}. {advice}")
        return values[codes]


def _with_a_law(covariate: Variable) -> tuple[str, str]:
    """Returns the two sides of a line that would explain a covariate."""
    name, axis = covariate.name, covariate.axis
    if covariate.levels is None:
        return (f"{name}[{axis.size}]", "MvNormal(centre, spread)") if axis else (name, "Normal(centre, sd=spread)")
    return (f"{name}[j in {axis.size}]", "Categorical(share[j])") if axis else (name, "Categorical(share)")
