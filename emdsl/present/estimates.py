"""Each estimate with its labels, its error and its interval; and all of them as a tidy table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from emdsl.data.output.columns import Columns
from emdsl.derive.joint import Joint
from emdsl.fit.record import Record
from emdsl.language.model.ir import Model, Parameter
from emdsl.predict import labels
from emdsl.rows.backend import Params

Z = 1.959963984540054  # the normal quantile of 0.975


@dataclass(frozen=True, kw_only=True)
class Estimate:
    param: Parameter
    entry: tuple[int, ...]
    labels: list[str]
    value: float
    se: float
    note: str
    percentiles: tuple[float, float] | None = None

    @property
    def z(self) -> float:
        """Against zero, where that is an ordinary value."""
        return self.value / self.se if self.param.domain.is_real and self.se > 0 else math.nan

    @property
    def p(self) -> float:
        return math.erfc(abs(self.z) / math.sqrt(2))

    @property
    def interval(self) -> tuple[float, float]:
        """95%: the bootstrap's, or else symmetric on the log or logit scale, so that it stays inside the domain."""
        if self.percentiles:
            return self.percentiles
        (low, high), x = self.param.domain.ends(self.entry), self.value
        if math.isnan(self.se) or (low, high) == (-math.inf, math.inf) or not low < x < high:
            return x - Z * self.se, x + Z * self.se
        below, above = x - low, high - x
        factor = math.exp(min(Z * self.se * (1 / below + 1 / above), 200))
        if math.isinf(above):
            return low + below / factor, low + below * factor
        if math.isinf(below):
            return high - above * factor, high - above / factor
        lower, upper = (low + (below + above) / (1 + above / below * f) for f in (factor, 1 / factor))
        return lower, upper

    def shown(self, value: float, spread: float = math.inf) -> str:
        if math.isnan(value):
            return ""
        if (self.param.domain.low, self.param.domain.high) == (0, 1):
            return f"{value:.4f}" if 5e-5 <= value < 1 - 5e-5 else f"{value:.2g}" if value < 0.5 else f"{value:.10g}"
        more = math.ceil(math.log10(abs(value) / spread)) + 3 if value and 0 < spread < math.inf else 0
        return f"{value:.{min(max(5, more, min(len(f'{abs(value):.0f}'), 7)), 15)}g}"

    def shown_error(self, digits: int) -> str:
        return "-" if math.isnan(self.se) else f"{self.se:.{digits}g}"


Found = tuple[Parameter, list[labels.Axis], list[Estimate]]


def estimates(model: Model, joint: Joint, record: Record) -> Iterator[Found]:
    for param in model.params:
        yield _found(param, labels.axes_of(model, joint, param, record), record)


def derived_estimates(model: Model, joint: Joint, record: Record) -> Iterator[Found]:
    for derived in (own for own in model.derived if own.name in record.derived):
        yield _found(derived.as_parameter, labels.axes_of_derived(model, joint, derived, record), record)


def _found(param: Parameter, axes: list[labels.Axis], record: Record) -> Found:
    name, value = param.name, np.asarray((record.params | record.derived)[param.name])
    se = (record.se | record.derived_se).get(name, np.full(value.shape, np.nan))
    notes, ends = record.se_notes.get(name, np.full(value.shape, "")), record.intervals.get(name)
    return param, axes, [
        Estimate(
            param=param,
            entry=at,
            labels=names,
            value=float(value[at]),
            se=float(se[at]),
            note=str(notes[at]),
            percentiles=None if ends is None else (float(ends[0][at]), float(ends[1][at])),
        )
        for at, names in labels.entries(param, axes, value.shape)
    ]  # fmt: skip


def tidy(model: Model, joint: Joint, record: Record, derived: bool = False) -> Columns:
    found = [*estimates(model, joint, record), *(derived_estimates(model, joint, record) if derived else ())]
    rows = [row for _, _, own in found for row in own]
    columns: dict[str, Sequence[str | float]] = {
        "parameter": [row.param.name for row in rows],
        "index": [",".join(str(at + 1) for at in row.entry) for row in rows],
        "label": [", ".join(row.labels) for row in rows],
        "estimate": [row.value for row in rows],
    }
    if record.se:
        low, high = zip(*(row.interval for row in rows))
        columns |= {"se": [row.se for row in rows], "low": low, "high": high, "note": [row.note for row in rows]}
        columns |= {"z": [row.z for row in rows], "p": [row.p for row in rows]}
    return Columns({name: np.array(values) for name, values in columns.items()})


@dataclass(frozen=True)
class Truth:
    params: Params = field(default_factory=dict)  # those that were given
    is_complete: bool = False
    notes: list[str] = field(default_factory=list)  # how they differ from what was typed
