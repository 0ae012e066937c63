"""Any function of a fit's parameters, such as a mean over the posterior, with its gradient and what is wrong with it.

The differences run along the axes of the estimates' covariance. An intercept and the slope of a far column then move
together, so no step leaves the region in which the function is straight, or breaks the rule of a domain.
"""

from typing import NamedTuple

import numpy as np

from emdsl.fit.record import BOUNDARY, CONSTANT, FIXED, INFINITE, REFERENCE, ROTATED, UNIDENTIFIED
from emdsl.fit.wald import Wald, wald
from emdsl.numerics.differences import central_difference
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.surroundings import STEP, Function, Surroundings, moved
from emdsl.rows.backend import Params

CANCELLED = 1e-6  # a standard error below this share of its parts has no digits left
NEAR = 0.1  # standard errors, within which the restricted estimates have the same gradients
UNDEFINED, LOST = "undefined", "a constant, or lost in rounding"


class Quantities(NamedTuple):
    values: np.ndarray  # NaN where the data do not determine one
    gradients: np.ndarray  # [quantity, entry], with a column for each row of `vcov`
    slopes: np.ndarray  # [quantity, axis], along the axes of the `Surroundings` and at their centre
    notes: np.ndarray  # why a quantity has no standard error
    wald: Wald  # with NaN for the error of each that has a note
    se: np.ndarray  # by the fit's own covariance. That of `wald` has any correction for a small sample
    rests_on_references: np.ndarray  # marks those that another choice of references would change


class Probes:
    """The moves of the parameters that show a function's gradient, and whether the data determine it.

    What they measure is linear in the function. So it can be added up over blocks of rows, and contrasts taken of it.
    """

    def __init__(self, fitted: FittedModel) -> None:
        record, rng = fitted.record, np.random.default_rng(0)
        self.fitted, self.around = fitted, Surroundings(fitted)
        entries, units = self.around.entries, self.around.units
        self.is_shifted = (np.abs(self.around.shift) > NEAR * units).any()

        estimates = np.array([record.params[param.name][entry] for param, entry in entries])
        notes = np.array([str(record.se_notes[param.name][entry]) for param, entry in entries])
        # Where the covariance allows for a trade between entries, the flat line tells what is determined.
        line = np.array([record.flat[param.name][entry] if record.flat else 0 for param, entry in entries])
        is_held = np.isfinite(record.covariance.diagonal())
        self.turns_freely = is_held[notes == ROTATED].all()
        notes[is_held & (notes == UNIDENTIFIED) & (np.abs(line) > 1e-8 * (np.abs(estimates) + units))] = REFERENCE
        # A function may have stopped responding to an estimate that has run far, so that one comes a long way back.
        nudges = np.where(notes == INFINITE, -estimates / 2, 1e-3 * (np.abs(estimates) + 1e-3))
        nudges *= rng.uniform(1, 1.9, len(nudges))
        self.notes = sorted({*notes.tolist()} - {"", *FIXED} | {REFERENCE} & {*notes.tolist()})
        self.nudges = [self.around.move(nudges * (notes == note)) for note in self.notes]
        # A move of the same size that is not along the flat line shows how large a real change is.
        unbalanced = {name: move * rng.uniform(0, 2, move.shape) for name, move in record.flat.items()}
        self.lines = [record.flat, unbalanced] if record.flat else []

    @np.errstate(all="ignore")
    def measured(self, function: Function, rough: Function | None = None) -> np.ndarray:
        """Returns [probe, quantity]: the values, their changes under each nudge and line, and their slopes.

        If the restricted estimates lie apart, the values and slopes there follow. A `rough` function, such as a mean
        over fewer rows, may stand in for the slopes.
        """
        around, estimates = self.around, self.fitted.record.params

        def under(of: Function, params: Params) -> np.ndarray:
            try:
                return np.ravel(of(self.fitted.under(params)))
            except np.linalg.LinAlgError:  # a covariance that is singular but for rounding has been pushed over
                return np.full(len(values), np.nan)

        def slope(of: Function, params: Params, move: Params) -> np.ndarray:
            return central_difference(lambda length: under(of, moved(params, move, length)), STEP)

        values = np.ravel(function(self.fitted))
        lines = [values, *(under(function, moved(estimates, move)) - values for move in self.nudges)]
        lines += [slope(function, estimates, line) for line in self.lines]
        lines += [slope(rough or function, estimates, around.move(axis)) for axis in around.root]
        if self.is_shifted:
            lines.append(under(function, around.centre))
            lines += [slope(rough or function, around.centre, around.move(axis)) for axis in around.axes]
        return np.array(lines)

    @np.errstate(all="ignore")
    def quantities(self, measured: np.ndarray, *, is_as_typed: bool = False) -> Quantities:
        """Returns the inference on what was measured. An estimate on a boundary is held there.

        A formula that `is_as_typed` means the entries as the fit reports them. So like a derived quantity it is given
        under the fit's references, unless it names one, and has no error if it names an estimate on a boundary.
        """
        around, counts = self.around, [1, len(self.notes), len(self.lines), len(self.around.root)]
        (values,), changes, lines, slopes, shifted = np.split(measured, np.cumsum(counts))
        gradients, errors = np.nan_to_num(slopes.T @ around.inverse), np.linalg.norm(slopes, axis=0)
        noise = 1e-11 * np.abs(values)
        depends = {note: ~(np.abs(change) <= noise) for note, change in zip(self.notes, changes)}
        names_a_reference = depends.pop(REFERENCE, False)
        if self.turns_freely and not is_as_typed:  # no mean changes as the latents turn
            depends.pop(ROTATED, None)
        drifts = np.zeros(len(values), bool)
        if self.lines:
            drifts = np.abs(lines[0]) > np.maximum(1e-4 * np.abs(lines[1]), 1e-6 * errors + noise)

        notes = np.full(len(values), "", object)
        notes[errors < CANCELLED * (np.abs(gradients) @ around.units)] = LOST
        notes[errors <= noise] = CONSTANT
        notes[~np.isfinite(errors)] = UNDEFINED
        for note in sorted(depends, key=lambda note: (note in (UNIDENTIFIED, ROTATED), note != BOUNDARY)):
            notes[depends[note] & (is_as_typed or note != BOUNDARY or notes != "")] = note
        notes[drifts & (names_a_reference if is_as_typed else True)] = UNIDENTIFIED
        notes[~np.isfinite(values)] = UNDEFINED
        values = np.where(np.isin(notes, [UNIDENTIFIED, ROTATED, UNDEFINED]), np.nan, values)
        at_centre = np.c_[values + gradients @ around.shift, gradients @ around.axes.T]
        if self.is_shifted:
            at_centre = np.where(np.isfinite(shifted.sum(0) + values)[:, None], shifted.T, at_centre)
        centre, se, df = wald(self.fitted.record, at_centre[:, 0], at_centre[:, 1:])
        is_sound = notes == ""
        inference = Wald(centre, np.where(is_sound, se, np.nan), np.where(is_sound, df, np.nan))
        errors = np.where(is_sound, errors, np.nan)
        return Quantities(values, gradients, at_centre[:, 1:], notes, inference, errors, drifts)
