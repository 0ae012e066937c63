"""What a reading of all the rows finds out. It adds up over batches, buckets and partitions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emdsl.data.encoding.censored import Counts, counted
from emdsl.data.groups.grouping import GroupError, is_observed, labels_of
from emdsl.data.tables.missing import Extremes
from emdsl.language.model.groupings import Nesting
from emdsl.language.model.ir import Model
from emdsl.rows.blocks import Block

MAX_KEPT_GROUPS = 1_000_000


@dataclass(kw_only=True)
class Tally:
    rows: int = 0
    weight: float = 0
    empty: int = 0  # rows left out, as they have no outcome
    incomplete: int = 0  # rows whose outcome was left out, as they lack a covariate
    missing: dict[str, Any] = field(default_factory=dict)  # cells, in each column of each variable
    most_gaps: int = 0  # in one row, among the continuous cells that a later line uses
    censored: Counts = field(default_factory=Counts)
    answers: set[tuple[str, int, int]] = field(default_factory=set)  # each ordinal variable, column and level seen
    groups: int = 0  # with something observed
    groupings: dict[str, int] = field(default_factory=dict)  # the groups of each, if there are several columns
    nesting: Nesting = ()  # of those. Such a table is one bucket
    seen: int = 0  # rows with something observed, where they are not independent
    series: int = 0
    longest: int = 0  # of those, in rows
    lookalikes: set[str] = field(default_factory=set)  # among the labels of the groups
    labels: dict[str, list[np.ndarray]] = field(default_factory=dict)  # of each grouping's groups, unless very many
    faults: list[GroupError] = field(default_factory=list)  # the first of each bucket
    extremes: dict[str, Extremes] = field(default_factory=dict)  # of each column of numbers

    def watch(self, column: str, extremes: Extremes) -> None:
        self.extremes[column] = self.extremes.get(column, Extremes()) + extremes

    def count(self, rows: Block, model: Model) -> None:
        self.rows += len(rows)
        self.weight += float(rows.weight.sum())
        self.censored += counted(model, rows)
        self._count_gaps(rows, model)
        for name in (variable.name for variable in model.observed if variable.is_ordinal):
            for column, cells in enumerate(np.atleast_2d(np.nan_to_num(rows[name]).astype(int))):
                self.answers |= {(name, column, int(level)) for level in np.flatnonzero(np.bincount(cells)) if level}
        if model.ties_rows:
            seen = is_observed(model, rows)
            self.seen += int(seen.sum())
            if model.group and not model.is_one_unit:
                self.groups += int(np.logical_or.reduceat(seen, rows.starts).sum())
        if self.groups > MAX_KEPT_GROUPS:
            self.labels = {}
        elif len(rows):
            for grouping in model.groupings:
                self.labels.setdefault(grouping.name, []).append(labels_of(model, rows, grouping))
        if model.is_series and len(rows):
            lengths = np.diff(rows.per(model.series).starts, append=len(rows))
            self.series, self.longest = self.series + len(lengths), max(self.longest, int(lengths.max()))

    def _count_gaps(self, rows: Block, model: Model) -> None:
        used = np.zeros(1, int)
        for variable in (variable for variable in model.observed if np.isnan(rows[variable.name].sum())):
            gaps = np.isnan(np.atleast_2d(rows[variable.name]))
            self.missing[variable.name] = self.missing.get(variable.name, 0) + gaps.sum(1)
            used = used + (gaps.sum(0) if model.children(variable) and not variable.states else 0)
        self.most_gaps = max(self.most_gaps, int(used.max()))

    def __add__(self, other: "Tally") -> "Tally":
        sums = {name: added(count, vars(other)[name]) for name, count in vars(self).items()}
        sums |= {"longest": max(self.longest, other.longest), "most_gaps": max(self.most_gaps, other.most_gaps)}
        return Tally(**sums)


def added(first: Any, second: Any) -> Any:
    """Returns the sum of two counts, the union of two sets, or the sum of two mappings key by key."""
    if type(first) is dict:
        return first | second | {key: first[key] + second[key] for key in first if key in second}
    return first | second if isinstance(first, set) else first + second
