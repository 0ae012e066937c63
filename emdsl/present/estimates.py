"""Each estimate with its labels, its error and its interval; and all of them as a tidy table."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from emdsl.data.output.columns import Columns
from emdsl.fit.record import Record
from emdsl.fit.wald import Wald, two_sided_p
from emdsl.language.model.ir import Parameter
from emdsl.predict import labels
from emdsl.predict.fitted_model import FittedModel
from emdsl.rows.backend import Params


@dataclass(frozen=True, kw_only=True)
class Estimate:
    param: Parameter
    entry: tuple[int, ...]
    labels: list[str]
    value: float
    se: float
    note: str
    interval: tuple[float, float]
    z: float  # Wald's statistic against zero, or NaN where zero is no ordinary value of the parameter
    df: float

    @property
    def p(self) -> float:
        return float(two_sided_p(self.z, self.df))

    def shown(self, value: float, spread: float = math.inf) -> str:
        """Returns the value with enough digits to show differences as small as `spread`."""
        if math.isnan(value):
            return ""
        if abs(value) >= 1e308:  # which stands for infinity in a saved fit
            return "inf" if value > 0 else "-inf"
        if (self.param.domain.low, self.param.domain.high) == (0, 1):
            return f"{value:.4f}" if 5e-5 <= value < 1 - 5e-5 else f"{value:.2g}" if value < 0.5 else f"{value:.10g}"
        more = math.ceil(math.log10(abs(value) / spread)) + 3 if value and 0 < spread < math.inf else 0
        return f"{value:.{min(max(5, more, min(len(f'{abs(value):.0f}'), 7)), 15)}g}"

    def shown_error(self, digits: int) -> str:
        return "-" if math.isnan(self.se) else f"{self.se:.{digits}g}"


class Estimates(NamedTuple):
    """The entries of one parameter, or of one derived quantity."""

    param: Parameter
    axes: list[labels.AxisLabels]
    rows: list[Estimate]


def estimates(fitted: FittedModel) -> list[Estimates]:
    model, joint, record = fitted.model, fitted.compiler.usual.derivation.joint, fitted.record
    return [_entries(param, labels.axes_of(model, joint, param, record), record) for param in model.params]


def derived_estimates(fitted: FittedModel) -> list[Estimates]:
    model, joint, record = fitted.model, fitted.compiler.usual.derivation.joint, fitted.record
    return [
        _entries(derived.as_parameter, labels.axes_of_derived(model, joint, derived, record), record)
        for derived in model.derived
        if derived.name in record.derived
    ]


def all_rows(parameters: Iterable[Estimates]) -> list[Estimate]:
    return [row for parameter in parameters for row in parameter.rows]


def limits(param: Parameter, shape: tuple[int, ...]) -> np.ndarray:
    """Returns the lowest and the highest value of each entry."""
    return np.array([param.domain.ends(entry) for entry in np.ndindex(shape)], float).T.reshape(2, *shape)


def degrees_of_freedom(record: Record, values: Params) -> Params:
    """Returns those of these estimates or derived values, infinite where the record has none."""
    known = record.df | record.small_sample.get("derived_df", {})
    dfs = {name: known.get(name, np.nan * value) for name, value in values.items()}
    return {name: np.where(np.isnan(df), np.inf, df) for name, df in dfs.items()}


def _entries(param: Parameter, axes: list[labels.AxisLabels], record: Record) -> Estimates:
    name, value = param.name, np.asarray((record.params | record.derived)[param.name])
    se = (record.se | record.derived_se).get(name, np.full(value.shape, np.nan))
    notes, ends = record.se_notes.get(name, np.full(value.shape, "")), record.intervals.get(name)
    plain = Wald(value, se, df := degrees_of_freedom(record, {name: value})[name])
    if ends is None:  # earlier releases saved only the bootstrap's
        ends = plain.interval(*limits(param, value.shape)) if record.se else np.array([se, se])
    z = record.small_sample.get("t", {}).get(name, plain.t) if param.domain.is_real else np.nan * se
    rows = [
        Estimate(
            param=param,
            entry=at,
            labels=names,
            value=float(value[at]),
            se=float(se[at]),
            note=str(notes[at]),
            interval=(float(ends[0][at]), float(ends[1][at])),
            z=float(z[at]),
            df=float(df[at]),
        )
        for at, names in labels.entries(param, axes, value.shape)
    ]
    return Estimates(param, axes, rows)


def tidy(fitted: FittedModel, derived: bool = False) -> Columns:
    rows = all_rows(estimates(fitted) + (derived_estimates(fitted) if derived else []))
    columns: dict[str, Sequence[str | float]] = {
        "parameter": [row.param.name for row in rows],
        "index": [",".join(str(at + 1) for at in row.entry) for row in rows],
        "label": [", ".join(row.labels) for row in rows],
        "estimate": [row.value for row in rows],
    }
    if fitted.record.se:
        low, high = zip(*(row.interval for row in rows))
        columns |= {"se": [row.se for row in rows], "low": low, "high": high, "note": [row.note for row in rows]}
        columns |= {"z": [row.z for row in rows], "p": [row.p for row in rows]}
    return Columns({name: np.array(values) for name, values in columns.items()})


@dataclass(frozen=True)
class Truth:
    """True values of the parameters, to be shown beside the estimates."""

    params: Params = field(default_factory=dict)  # those that were given
    is_complete: bool = False
    notes: list[str] = field(default_factory=list)  # how they differ from what was typed
