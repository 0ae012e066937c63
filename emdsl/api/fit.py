"""A fit, and what can be asked of it."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from emdsl.api.values import true_numbers
from emdsl.compiler import Compiler
from emdsl.data.binding import Bound, rows_of
from emdsl.errors import Error, Source, UsageError, printable
from emdsl.explain.lesson import lesson
from emdsl.files import read_text, write_text
from emdsl.model.check import check_model
from emdsl.results import plots, selection, summary
from emdsl.results.criteria import criteria
from emdsl.results.labels import objective_name
from emdsl.results.parts import Part, as_columns
from emdsl.results.prediction import Predictor, reader
from emdsl.results.record import Record, as_json, from_json
from emdsl.results.report import report
from emdsl.results.scene import Scene, pictured_rows
from emdsl.results.simulation import design_of_fit, simulated
from emdsl.results.tables import Columns, Screen
from emdsl.results.trace import trace
from emdsl.results.truth import Truth, matched, true_values
from emdsl.results.validation import validate
from emdsl.runtime.blocks import Block

PLOTTED_ROWS = 4000


class Fit:
    """Made by `Model.fit` or `emdsl.load_fit`. Its attributes are the keys of the JSON result."""

    def __init__(self, compiler: Compiler, record: Record, bound: Bound | None, interrupted: bool = False) -> None:
        self._compiler, self._record, self._bound, self._interrupted = compiler, record, bound, interrupted
        self.model: str = record.model
        self.n: float = record.n
        self.loglik: float = record.loglik
        self.n_params: int = record.n_params
        self.aic: float = record.aic
        self.bic: float = record.bic
        self.bic_n: float = record.bic_n
        self.converged: bool = record.converged
        self.iterations: int = len(record.trace)
        self.passes: int = record.passes
        self.backend: str = record.backend
        self.params: dict[str, np.ndarray] = {name: value[()] for name, value in record.params.items()}
        self.se: dict[str, np.ndarray] | None = {name: value[()] for name, value in record.se.items()} or None
        self.vcov: np.ndarray | None = record.vcov if len(record.vcov) else None
        self.updates: dict[str, str] = record.updates
        self.trace: list[float] = record.trace
        self.warnings: list[str] = record.warnings
        self.starts, self.classes, self.consts, self.sizes = record.starts, record.classes, record.consts, record.sizes
        self.columns, self.levels, self.text, self.se_notes = (
            record.columns,
            record.levels,
            record.text,
            record.se_notes,
        )

    def to_dict(self) -> dict[str, Any]:
        """The JSON result."""
        return self._record.as_dict()

    def save(self, path: str | os.PathLike[str]) -> None:
        write_text(path, as_json(self._record.as_dict(to_save=True)))

    def __reduce__(self) -> tuple:
        return _from_text, (as_json(self._record.as_dict(to_save=True)), "the pickled fit")

    def summary(self) -> Screen:
        return summary.summary(self._compiler.model, self._compiler.usual.derivation.joint, self._record)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def table(self) -> Columns:
        """The estimates, one to a row; with standard errors, also those and 95% intervals."""
        return summary.tidy(self._compiler.model, self._compiler.usual.derivation.joint, self._record)

    def _trace(self, data: Any) -> Screen:
        assert self._bound
        return trace(self._compiler, self._record, self._bound, data)

    def _predictions(self, data: Any, keep: bool = True, warn: Callable[[str], None] = warnings.warn) -> Iterator[Part]:
        predictor = Predictor(self._compiler, self._record)
        yield from predictor.parts(data, keep)
        for notice in predictor.notices:
            warn(notice)

    def predict(self, data: Any) -> Columns:
        """For each row: the input's columns, then each latent's posterior, then the log-likelihood."""
        return as_columns(self._predictions(data))

    def sample(self, n: int | None = None, *, data: Any = None, seed: int = 0, latents: bool = False) -> Columns:
        """Rows drawn from the fit. Covariates and groups come from `data`. `latents` adds the latents' columns."""
        model = self._compiler.model
        return simulated(model, design_of_fit(model, self._record, data), n, seed, latents)[0]

    def _panels(
        self, data: Any, shape: tuple[int, int] | None, truth: Mapping[str, Any] | None = None
    ) -> list[plots.Panel]:
        model, record, panels = self._compiler.model, self._record, list[plots.Panel]()
        if shape is not None and not (np.shape(shape) == (2,) and all(isinstance(side, int) for side in shape)):
            raise UsageError("shape is a pair of whole numbers, such as (8, 8)")
        given, on_path = true_values(model, record.sizes, true_numbers(truth)), Truth()
        predictor, rows = Predictor(self._compiler, record), self._pictured_rows(data)
        if rows is None and given:
            raise UsageError("a saved fit needs its data, to match the true values with the estimates")
        if rows is not None:
            problem = predictor.problem(rows)
            true = matched(problem, given, record.params)
            # The estimates' loadings are turned to their principal axes, and the iterates' are not.
            on_path = matched(problem, true.params, [record.params, *record.iterates][-1])
            panels += plots.Pictures(Scene(predictor, rows), shape, true).panels()
            found = summary.estimates(model, self._compiler.usual.derivation.joint, record)
            panels += [plots.recovery([own for _, _, own in found], true)] if given else []
        panels += [criteria(record.selection)] if record.selection else []
        return [*panels, plots.convergence(record, objective_name(model), on_path)]

    def _pictured_rows(self, data: Any) -> Block | None:
        model = self._compiler.model
        if data is not None:
            dataset = rows_of(*reader(model, self._record, data, list(model.read), with_weights=True))[0]
        elif self._bound:
            dataset = self._bound.data
        else:
            return None
        return pictured_rows(dataset, PLOTTED_ROWS, bool(model.chain))

    def plot(
        self, data: Any = None, *, shape: tuple[int, int] | None = None, truth: Mapping[str, Any] | None = None
    ) -> Any:
        """A matplotlib figure. `data` defaults to what was fitted; `shape` shows each class's means as an image.

        `truth` has values to mark, such as those that the data were simulated from.
        """
        return plots.as_figure(self._panels(data, shape, truth))

    def report(
        self,
        path: str | os.PathLike[str],
        data: Any = None,
        *,
        shape: tuple[int, int] | None = None,
        truth: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes one HTML page with the estimates, the plots and the derivation."""
        record = self._record
        best = min((row for row in record.selection if "bic" in row), key=lambda row: row["bic"], default=None)
        comparison = Screen(selection.screen(record, record.selection, best).parts[1:]) if best else None
        derivation = (
            self._compiler.given(record.data["missing"]) if record.data["missing"] else self._compiler.usual
        ).derivation
        panels = self._panels(data, shape, truth)
        write_text(path, report(record.model, self.summary(), comparison, panels, lesson(derivation)))


def _from_text(text: str, title: str) -> Fit:
    record = from_json(text, title)
    try:
        compiler = Compiler(check_model(record.model, Source(f"the model in {title}", record.text), record.set))
        validate(compiler, record)
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise Error(f"{title} is damaged: {printable(str(error))}") from None
    return Fit(compiler, record, None)


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """A saved fit. The file holds only numbers and text; its model is parsed and checked like any other."""
    return _from_text(read_text(Path(path)), printable(os.fspath(path)))
