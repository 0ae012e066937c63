"""Standard errors and bootstrap replicates, written into a record."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from emdsl.errors import plural
from emdsl.fit.centring import Centring
from emdsl.fit.engine.coordinates import flatten
from emdsl.fit.engine.program import Program
from emdsl.fit.record import ErrorKind, Record
from emdsl.infer.information import CORNERS, UNMEASURED, Errors, Spread, standard_errors
from emdsl.infer.sandwich import Sampling
from emdsl.infer.verdict import Verdict
from emdsl.language.model.values import derived_values
from emdsl.predict.fitted_model import FittedModel
from emdsl.present.estimates import all_rows, estimates
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Arrays

FEW_CLUSTERS = 30  # below which tests that rest on a sandwich reject too often
FEW_REPLICATES = 200  # below which the ends of a 95% interval rest on a handful of them
LOST = 0.02  # a share of the replicates that could have moved those ends


def as_vector(*tables: Arrays) -> np.ndarray:
    return np.concatenate([np.empty(0), *(np.ravel(value) for table in tables for value in table.values())])


def by_name(record: Record, vector: np.ndarray) -> Arrays:
    """Splits an array by name. Its last axis runs over the parameters' entries, and then over the derived values."""
    values = record.params | record.derived
    parts = np.split(vector, np.cumsum([value.size for value in values.values()])[:-1], -1)
    return {
        name: part.reshape((*vector.shape[:-1], *value.shape)) for (name, value), part in zip(values.items(), parts)
    }


def table_rows(fitted: FittedModel) -> list[int]:
    """Returns the place among the entries of each row of the table of estimates."""
    record = fitted.record
    places = by_name(record, np.arange(len(as_vector(record.params, record.derived))))
    return [places[row.param.name][row.entry] for row in all_rows(estimates(fitted))]


@dataclass(frozen=True)
class Reported:
    """What a fit shows, as a function of the parameters that were fitted."""

    fitted: FittedModel
    program: Program
    centring: Centring

    def values(self, params: Params) -> np.ndarray:
        """Returns the estimates as they are shown, and then the derived quantities."""
        restored = self.centring.restored(params)
        derived = derived_values(self.fitted.model, restored, self.fitted.record.sizes)
        return np.r_[flatten(self.program.parameters, restored), as_vector(derived)]

    def errors(self, spread: Spread | str, verdict: Verdict, sampling: Sampling | None = None) -> Errors:
        """Returns the errors of the values. An estimate moved back from a centred fit counts as a derived quantity."""
        fitted, values = flatten(self.program.parameters, verdict.params), self.values(verdict.params)
        moved = np.flatnonzero(values[: (count := len(fitted))] != fitted)
        wanted = np.r_[moved, count : len(values)]
        errors = standard_errors(
            self.program, spread, verdict, lambda at: self.values(at)[wanted], sampling, self.centring.stretch
        )
        places = np.r_[:count, count + len(moved) : len(errors.notes)]
        places[moved] = np.where(errors.notes[moved] == "", count + np.arange(len(moved)), moved)
        root, held_root = errors.root[places], errors.held_root[places]
        held_root[moved] = root[moved]
        return replace(errors, root=root, held_root=held_root, notes=errors.notes[places])


def with_errors(fitted: FittedModel, errors: Errors, kind: ErrorKind) -> Record:
    record = fitted.record
    se, root = by_name(record, np.linalg.norm(errors.root, axis=1)), errors.root[rows := table_rows(fitted)]
    held = errors.held_root[rows]
    return replace(
        record,
        se={name: se[name] for name in record.params},
        derived_se={name: se[name] for name in record.derived},
        se_notes=by_name(record, errors.notes),
        se_method={"kind": kind, "clusters": errors.clusters} if errors.clusters else {"kind": kind},
        df={name: np.full(se[name].shape, np.nan) for name in record.params},
        vcov=root @ root.T,
        held_vcov=held @ held.T if np.isnan(held).sum() < np.isnan(root).sum() else np.empty((0, 0)),
        warnings=[*record.warnings, *about_few(errors.clusters, "clusters", record.n_params)],
    )


def about_few(count: int, units: str, n_params: int) -> Iterator[str]:
    if 0 < count < max(FEW_CLUSTERS, n_params + 1):
        yield f"there are only {count} {units} for {plural(n_params, 'parameter')}, so standard errors may be too low."


def by_replicates(errors: Errors, replicates: np.ndarray) -> Errors:
    """Returns the errors from replicates [replicate, value], which need no curvature."""
    notes = np.where(np.isin(errors.notes, [CORNERS, UNMEASURED]), "", errors.notes)
    root = (replicates - replicates.mean(0)).T / np.sqrt(len(replicates) - 1)
    root = np.where(notes[:, None] == "", root, np.nan)
    return replace(errors, root=root, held_root=root, notes=notes)


def with_intervals(record: Record, errors: Errors, replicates: np.ndarray, wanted: int, adrift: int) -> Record:
    ends = np.quantile(replicates, [0.025, 0.975], axis=0, method="weibull")  # the (n + 1) p-th smallest
    warnings, lost = list(record.warnings), wanted - len(replicates)
    if lost > LOST * wanted:
        warnings.append(f"{lost} of {wanted} bootstrap replicates collapsed or lacked a level, and were left out.")
    if adrift and record.converged:
        warnings.append(
            f"{adrift} of {wanted} bootstrap replicates did not converge, as where outcomes are separated. "
            "Their standard deviation means little, and an interval's end may be infinite."
        )
    if wanted < FEW_REPLICATES:
        warnings.append(f"with {wanted} replicates the ends of the intervals are rough. For a paper use 1,000 or more.")
    return replace(
        record,
        intervals=by_name(record, np.where(by_replicates(errors, replicates).notes == "", ends, np.nan)),
        se_method=record.se_method | {"replicates": len(replicates)},
        warnings=warnings,
    )
