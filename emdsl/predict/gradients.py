"""Any function of a fit's parameters, such as a mean over the posterior, with its gradient and what is wrong with it.

The differences run along the axes of the estimates' covariance. An intercept and the slope of a far column then move
together, so no step leaves the region in which the function is straight, or breaks the rule of a domain.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emdsl.fit.record import BOUNDARY, CONSTANT, FIXED, INFINITE, REFERENCE, ROTATED, UNIDENTIFIED
from emdsl.fit.wald import Wald, wald
from emdsl.numerics.differences import central_difference
from emdsl.predict import labels
from emdsl.predict.fitted_model import FittedModel
from emdsl.rows.backend import Params

Function = Callable[[FittedModel], np.ndarray]
STEP = 1e-3  # of a standard error
THINNEST = 1e-14  # the least variance along an axis of the correlations
CANCELLED = 1e-6  # a standard error below this share of its parts has no digits left
UNDEFINED, LOST = "undefined", "a constant, or lost in rounding"


class Quantities(NamedTuple):
    values: np.ndarray  # NaN where the data do not determine one
    gradients: np.ndarray  # [quantity, entry], with a column for each row of `vcov`
    notes: np.ndarray  # why a quantity has no standard error
    wald: Wald  # with NaN for the error of each that has a note
    se: np.ndarray  # by the fit's own covariance. That of `wald` has any correction for a small sample
    rests_on_references: np.ndarray  # marks those that another choice of references would change


def quantities(fitted: FittedModel, function: Function) -> Quantities:
    """Returns the inference on a function's values, in one line. The fit must have its covariance matrix."""
    probes = Probes(fitted)
    return probes.quantities(probes.measured(function))


class Probes:
    """The moves of the parameters that show a function's gradient, and whether the data determine it.

    What they measure is linear in the function. So it can be added up over blocks of rows, and contrasts taken of it.
    """

    def __init__(self, fitted: FittedModel) -> None:
        model, record, rng = fitted.model, fitted.record, np.random.default_rng(0)
        self.fitted, joint = fitted, fitted.compiler.usual.derivation.joint
        self.entries = [
            (param, entry)
            for param in model.params
            for entry, _ in labels.entries(
                param, labels.axes_of(model, joint, param, record), param.lengths(fitted.known)
            )
        ]
        self.units = np.nan_to_num(np.sqrt(record.covariance.diagonal()))
        live = np.flatnonzero(self.units)
        variances, axes = np.linalg.eigh(
            record.covariance[np.ix_(live, live)] / self.units[live] / self.units[live, None]
        )
        self.root, self.inverse = np.zeros((2, len(live), len(self.entries)))
        lengths = np.sqrt(variances.clip(THINNEST))[:, None]
        self.root[:, live], self.inverse[:, live] = (
            lengths * axes.T * self.units[live],
            axes.T / lengths / self.units[live],
        )

        estimates = np.array([record.params[param.name][entry] for param, entry in self.entries])
        notes = np.array([str(record.se_notes[param.name][entry]) for param, entry in self.entries])
        # Where the covariance allows for a trade between entries, the flat line tells what is determined.
        line = np.array([record.flat[param.name][entry] if record.flat else 0 for param, entry in self.entries])
        is_held = np.isfinite(record.covariance.diagonal())
        self.turns_freely = is_held[notes == ROTATED].all()
        notes[is_held & (notes == UNIDENTIFIED) & (np.abs(line) > 1e-8 * (np.abs(estimates) + self.units))] = REFERENCE
        # A function may have stopped responding to an estimate that has run far, so that one comes a long way back.
        nudges = np.where(notes == INFINITE, -estimates / 2, 1e-3 * (np.abs(estimates) + 1e-3))
        nudges *= rng.uniform(1, 1.9, len(nudges))
        self.notes = sorted({*notes.tolist()} - {"", *FIXED} | {REFERENCE} & {*notes.tolist()})
        self.nudges = [self._move(nudges * (notes == note)) for note in self.notes]
        # A move of the same size that is not along the flat line shows how large a real change is.
        unbalanced = {name: move * rng.uniform(0, 2, move.shape) for name, move in record.flat.items()}
        self.lines = [record.flat, unbalanced] if record.flat else []

    def _move(self, changes: np.ndarray) -> Params:
        move = {name: np.zeros(np.shape(value)) for name, value in self.fitted.record.params.items()}
        for at in np.flatnonzero(changes):
            param, entry = self.entries[at]
            move[param.name][entry] = changes[at]
            if param.domain.is_symmetric:
                move[param.name][(*entry[:-2], entry[-1], entry[-2])] = changes[at]
        return move

    @np.errstate(all="ignore")
    def measured(self, function: Function, rough: Function | None = None) -> np.ndarray:
        """Returns [probe, quantity]: the values, their changes under each nudge and line, and their slopes.

        A `rough` function, such as a mean over fewer rows, may stand in for the slopes.
        """

        def moved(of: Function, move: Params, length: float = 1) -> np.ndarray:
            params = {name: value + length * move[name] for name, value in self.fitted.record.params.items()}
            try:
                return np.ravel(of(self.fitted.under(params)))
            except np.linalg.LinAlgError:  # a covariance that is singular but for rounding has been pushed over
                return np.full(len(values), np.nan)

        def slope(of: Function, move: Params) -> np.ndarray:
            return central_difference(lambda length: moved(of, move, length), STEP)

        values = np.ravel(function(self.fitted))
        changes = [moved(function, move) - values for move in self.nudges]
        changes += [slope(function, line) for line in self.lines]
        return np.array([values, *changes, *(slope(rough or function, self._move(axis)) for axis in self.root)])

    @np.errstate(all="ignore")
    def quantities(self, measured: np.ndarray, *, is_as_typed: bool = False) -> Quantities:
        """Returns the inference on what was measured. An estimate on a boundary is held there.

        A formula that `is_as_typed` means the entries as the fit reports them. So like a derived quantity it is given
        under the fit's references, unless it names one, and has no error if it names an estimate on a boundary.
        """
        (values,), changes, lines, slopes = np.split(measured, np.cumsum([1, len(self.notes), len(self.lines)]))
        gradients, errors = np.nan_to_num(slopes.T @ self.inverse), np.linalg.norm(slopes, axis=0)
        noise = 1e-11 * np.abs(values)
        depends = {note: ~(np.abs(change) <= noise) for note, change in zip(self.notes, changes)}
        names_a_reference = depends.pop(REFERENCE, False)
        if self.turns_freely and not is_as_typed:  # no mean changes as the latents turn
            depends.pop(ROTATED, None)
        drifts = np.zeros(len(values), bool)
        if self.lines:
            drifts = np.abs(lines[0]) > np.maximum(1e-4 * np.abs(lines[1]), 1e-6 * errors + noise)

        notes = np.full(len(values), "", object)
        notes[errors < CANCELLED * (np.abs(gradients) @ self.units)] = LOST
        notes[errors <= noise] = CONSTANT
        notes[~np.isfinite(errors)] = UNDEFINED
        for note in sorted(depends, key=lambda note: (note in (UNIDENTIFIED, ROTATED), note != BOUNDARY)):
            notes[depends[note] & (is_as_typed or note != BOUNDARY or notes != "")] = note
        notes[drifts & (names_a_reference if is_as_typed else True)] = UNIDENTIFIED
        notes[~np.isfinite(values)] = UNDEFINED
        values = np.where(np.isin(notes, [UNIDENTIFIED, ROTATED, UNDEFINED]), np.nan, values)
        centre, se, df = wald(self.fitted.record, values, gradients)
        is_sound = notes == ""
        inference = Wald(centre, np.where(is_sound, se, np.nan), np.where(is_sound, df, np.nan))
        return Quantities(values, gradients, notes, inference, np.where(is_sound, errors, np.nan), drifts)
