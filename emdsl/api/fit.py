"""A fit, and what can be asked of it. What its summary does not need is imported when it is asked for."""

import glob
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from emdsl.api.values import Codes, Names, as_texts, checked_margins, checked_request, true_numbers, warn_if_unused
from emdsl.codegen.compiler import Compiler
from emdsl.data.binding import Bound
from emdsl.data.output.columns import Columns
from emdsl.data.output.parts import Part, as_columns
from emdsl.data.sources.opening import Input, open_table
from emdsl.errors import DataError, UsageError, printable
from emdsl.files import check_no_input, read_text, write_text
from emdsl.fit.record import ErrorMethod, Integration, Record, Restriction
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.labels import objective_name
from emdsl.present import summary
from emdsl.present.estimates import Truth, degrees_of_freedom, estimates, tidy
from emdsl.rows.blocks import Block
from emdsl.typeset.document import Document, Summarised

if TYPE_CHECKING:
    from emdsl.api.judging import Diagnosis
    from emdsl.infer.comparison.findings import Comparison
    from emdsl.present.charts import Panel
    from emdsl.present.findings import Findings

PLOTTED_ROWS, DIAGNOSED_ROWS = 4000, 200_000


class Fit(Summarised):
    """Made by `Model.fit` or `emdsl.load_fit`. Its attributes are the keys of the JSON result."""

    def __init__(self, compiler: Compiler, record: Record, bound: Bound | None, interrupted: bool = False) -> None:
        self._fitted, self._bound, self._interrupted = FittedModel(compiler, record), bound, interrupted
        self._compiler, self._record = compiler, record
        self._title = record.model  # messages call a loaded fit by its file instead
        self.model: str = record.model
        self.n: float = record.n
        self.loglik: float = record.loglik
        self.n_params: int = record.n_params
        self.aic: float = record.aic
        self.bic: float = record.bic
        self.bic_n: float = record.bic_n
        self.converged: bool = record.converged
        self.iterations: int = record.iterations
        self.passes: int = record.passes
        self.backend: str = record.backend
        self.integration: Integration | None = record.integration or None
        self.params: dict[str, np.ndarray] = _unboxed(record.params)
        self.se: dict[str, np.ndarray] | None = _unboxed(record.se) or None
        self.df: dict[str, np.ndarray] | None = _unboxed(degrees_of_freedom(record, record.se)) or None
        self.reml: Restriction | None = record.reml or None
        self.derived: dict[str, np.ndarray] = _unboxed(record.derived)
        self.derived_se: dict[str, np.ndarray] | None = _unboxed(record.derived_se) if record.se else None
        self.intervals: dict[str, np.ndarray] | None = record.intervals or None
        self.se_method: ErrorMethod = record.se_method
        self.vcov: np.ndarray | None = record.vcov if len(record.vcov) else None
        self.updates: Mapping[str, str] = record.updates
        self.trace: list[float] = record.trace
        self.warnings: list[str] = record.warnings
        self.starts, self.classes, self.se_notes = record.starts, record.classes, record.se_notes
        self.text, self.consts, self.sizes = record.text, record.consts, record.sizes
        self.columns, self.levels = record.columns, record.levels

    @cached_property
    def _with_groups(self) -> FittedModel:
        """The model with what the fit learnt of its groups. That takes a pass, so it waits until it is needed."""
        from emdsl.predict.groups import learnt_groups

        groups = learnt_groups(self._fitted, self._bound) if self._bound else self._record.groups
        return FittedModel(self._compiler, replace(self._record, groups=groups))

    @property
    def _with_once(self) -> FittedModel:
        """The model with what the fit learnt of its whole table, for jobs that need none of its groups."""
        return self._with_groups if self._compiler.model.has_once else self._fitted

    def to_dict(self) -> dict[str, Any]:
        """Returns the JSON result."""
        from emdsl.api import saving

        return saving.as_dict(self._record)

    def save(self, path: str | os.PathLike[str]) -> None:
        from emdsl.api import saving

        self._check_output(path)
        write_text(path, saving.saved_text(self._with_groups.record))

    def _check_output(self, path: str | os.PathLike[str], *others: str) -> None:
        """Refuses to overwrite an input. A saved fit knows only its data's name, so any file of that name is spared."""
        namesake = os.path.join(os.path.dirname(path), os.path.basename(self._record.data["title"]))
        data = self._bound.paths if self._bound else [*glob.glob(self._record.data["title"]), namesake]
        check_no_input(path, [*data, self._compiler.model.source.path, *others])

    def __reduce__(self) -> tuple:
        from emdsl.api import saving

        return _from_text, (saving.saved_text(self._with_groups.record), "the pickled fit")

    def summary(self) -> Document:
        return summary.summary(self._fitted)

    def table(self, *, derived: bool = False) -> Columns:
        """Returns the estimates, one to a row, with any standard errors, 95% intervals, and z and p against zero.

        `derived` adds the derived quantities below them.
        """
        return tidy(self._fitted, derived)

    def _trace(self, data: Any) -> Document:
        from emdsl.teach.trace import trace

        assert self._bound
        return trace(self._fitted, self._bound, data)

    def _predictions(
        self,
        data: Any,
        warn: Callable[[str], None] = warnings.warn,
        columns: Names | None = None,
        fitted: bool = False,
        ahead: int = 0,
    ) -> Iterator[Part]:
        from emdsl.predict.prediction import Notices, predicted_parts
        from emdsl.predict.tables import Predicted

        table = Predicted(self._with_groups, data, checked_request(columns).columns, fitted or bool(ahead), ahead)
        yield from predicted_parts(table, notices := Notices())
        for notice in (*notices, *table.notices):
            warn(notice)

    def predict(
        self,
        data: Any,
        *,
        fitted: bool = False,
        ahead: int = 0,
        columns: Names | None = None,
        na: Codes = None,
        time: str | None = None,
    ) -> Columns:
        """Returns, for each row, the input's columns, then each latent's posterior, then the log-likelihood.

        `fitted` adds each outcome's mean and residual, and lets the table lack it. `ahead` continues each series.
        `columns`, `na` and `time` are as for a fit, and are needed only where this table differs from that one.
        """
        return as_columns(self._predictions(Input.of(data, na, time), columns=columns, fitted=fitted, ahead=ahead))

    def _imputations(
        self,
        data: Any,
        m: int,
        seed: int,
        latents: bool,
        columns: Names | None,
        warn: Callable[[str], None] = warnings.warn,
    ) -> Iterator[Part]:
        from emdsl.api.resampling import sampling_distribution
        from emdsl.predict.imputation import Imputer, check_copies
        from emdsl.predict.tables import Predicted

        check_copies(m, seed)
        chosen, rng = checked_request(columns).columns, np.random.default_rng(seed)
        imputer = Imputer(Predicted(self._with_groups, data, chosen), latents)
        around = sampling_distribution(self._fitted, self._bound, data, chosen)
        for number in range(1, m + 1):
            yield from imputer.copy(number, around.drawn(rng), rng)
        for notice in imputer.notices:
            warn(notice)

    def impute(
        self,
        data: Any,
        m: int = 20,
        *,
        seed: int = 0,
        latents: bool = False,
        columns: Names | None = None,
        na: Codes = None,
        time: str | None = None,
    ) -> Columns:
        """Returns `m` copies of the table, with its missing and censored values drawn from their posterior.

        Each copy also draws the parameters, and has its number in the column `imputation`. `latents` adds their draws.
        """
        return as_columns(self._imputations(Input.of(data, na, time), m, seed, latents, columns))

    def compare(self, other: "Fit", data: Any) -> "Comparison":
        """Returns AIC, BIC, the likelihood ratio and Vuong's test. Both must have been fitted to these data."""
        from emdsl.infer.comparison.findings import compared
        from emdsl.infer.comparison.side import Side

        if not isinstance(other, Fit):
            raise UsageError("a fit is compared with another fit")
        titles = [self._title, other._title]
        titles = [f"{title} ({place})" for title, place in zip(titles, "AB")] if titles[0] == titles[1] else titles
        first, second = (Side(title, fit._fitted, data) for title, fit in zip(titles, (self, other)))
        return compared(first, second)

    def diagnose(self, data: Any, *, distal: str | Iterable[str] = ()) -> "Diagnosis":
        """Checks how well the model fits and classifies. `distal` names outside columns to compare between classes."""
        from emdsl.api.judging import diagnosis

        columns = [distal] if isinstance(distal, str) else list(map(str, distal))
        return diagnosis(self._fitted, data, columns)

    def means(
        self,
        data: Any,
        by: str | Iterable[str] = (),
        *,
        at: Mapping[str, Any] | None = None,
        above: float | Iterable[float] = (),
        contrasts: bool = False,
    ) -> "Findings":
        """Returns the outcome's mean over the rows, for each combination of the values of some columns or classes.

        `at` gives columns a value or a list of them. `above` gives the chances of exceeding these limits in place of
        the mean, and `contrasts` the difference of every pair.
        """
        from emdsl.infer.means import Means

        means = Means(self._with_once, data, *checked_margins(by, at, above), bool(contrasts))
        return means.findings(self._with_errors(data))

    def test(self, data: Any, *expressions: str | Iterable[str]) -> "Findings":
        """Returns a joint test of each covariate term, or else of each expression.

        `'exp(b["dose"])'` is a new quantity, and `"b[1] = b[2], a = 0"` a hypothesis.
        """
        from emdsl.infer.hypotheses import questions_of, tested

        questions = questions_of(self._fitted, [text for given in expressions for text in as_texts(given)])
        if data is not None:  # a fit that has its errors needs no rows, but an expression must not pass for a table
            open_table(Input.of(data), ())
        return tested(self._with_errors(data), questions)

    def _with_errors(self, data: Any) -> FittedModel:
        from emdsl.api.resampling import with_errors

        return with_errors(self._with_once, self._bound, data)

    def sample(self, n: int | None = None, *, data: Any = None, seed: int = 0, latents: bool = False) -> Columns:
        """Draws rows from the fit. Covariates and groups come from `data`. `latents` adds the latents' columns."""
        from emdsl.predict.simulation import scenario_of_fit, simulated, with_flat_values

        model = self._compiler.model
        scenario = scenario_of_fit(model, self._record, data)
        if model.flat and (rows := self._rows_with_outcomes(data)):
            scenario = with_flat_values(scenario, self._fitted, rows)
        else:
            warn_if_unused(data, scenario.given)
        return simulated(model, scenario, n, seed, latents)[0]

    def _rows_with_outcomes(self, data: Any) -> Block | None:
        """Returns the rows of `data` if it has outcomes, and else those that were fitted, unless the fit was saved."""
        with suppress(DataError):
            return self._rows(self._table(data), sys.maxsize)
        return self._rows(self._bound, sys.maxsize)

    def _panels(
        self, table: Bound | None, shape: tuple[int, int] | None, truth: Mapping[str, Any] | None = None
    ) -> "list[Panel]":
        from emdsl.infer.comparison.criteria import criteria
        from emdsl.infer.truth import matched, true_values
        from emdsl.present.charts import Panel
        from emdsl.present.pictures.choice import fit_panels
        from emdsl.present.pictures.parameters import convergence, recovery
        from emdsl.present.scene import Scene

        model, record, panels = self._compiler.model, self._record, list[Panel]()
        if shape is not None and not (np.shape(shape) == (2,) and all(isinstance(side, int) for side in shape)):
            raise UsageError("shape is a pair of whole numbers, such as (8, 8)")
        given, on_path = true_values(model, record.sizes, true_numbers(truth)), Truth()
        rows = self._rows(table, PLOTTED_ROWS)
        if rows is None and given:
            raise UsageError("a saved fit needs its data, to match the true values with the estimates")
        by_parameter = [param.rows for param in estimates(self._fitted)]
        if rows is not None:
            problem = self._fitted.problem(rows)
            true = matched(problem, given, record.params)
            # The estimates' loadings are turned to their principal axes, and the iterates' are not.
            on_path = matched(problem, true.params, [record.params, *record.iterates][-1])
            panels += fit_panels(Scene(self._with_once, rows, table=table), shape, true)
            panels += [recovery(by_parameter, true)] if given else []
        panels += [criteria(record.selection)] if record.selection else []
        return panels + convergence(record, by_parameter, objective_name(model), on_path)

    def _table(self, data: Any) -> Bound | None:
        from emdsl.predict.reading import bound_as_fitted

        return self._bound if data is None else bound_as_fitted(self._fitted, data)

    def _rows(self, table: Bound | None, count: int) -> Block | None:
        from emdsl.present.scene import pictured_rows

        return pictured_rows(table.data, count, self._fitted.model.independence) if table else None

    def plot(
        self, data: Any = None, *, shape: tuple[int, int] | None = None, truth: Mapping[str, Any] | None = None
    ) -> Any:
        """Returns a matplotlib figure. `data` defaults to what was fitted.

        `shape` shows each class's means as an image.
        `truth` has values to mark, such as those that the data were simulated from.
        """
        from emdsl.present import plots

        if not (panels := self._panels(self._table(data), shape, truth)):
            raise UsageError("a saved fit needs its data for a plot, since its run has no trace to show")
        return plots.as_figure(panels)

    def report(
        self,
        path: str | os.PathLike[str],
        data: Any = None,
        *,
        shape: tuple[int, int] | None = None,
        truth: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes one HTML page with the estimates, the plots, the diagnosis and the derivation."""
        from emdsl.api.judging import Diagnosis, usual_sections
        from emdsl.infer.comparison import selection
        from emdsl.present.charts import Panel
        from emdsl.present.report import report
        from emdsl.teach.lessons.lesson import lesson

        record = self._record
        self._check_output(path, self._title, *Input.of(data).paths)  # other methods take the data first
        table = record.selection
        comparison = Document(selection.summary(record, table, selection.best_of(table)).blocks[1:]) if table else None
        missing, compiler = record.data["missing"], self._compiler.textbook
        derivation = (compiler.given(missing) if missing else compiler.usual).derivation
        bound = self._table(data)
        panels, rows = self._panels(bound, shape, truth), self._rows(bound, DIAGNOSED_ROWS)
        checks = Diagnosis("", list(usual_sections(self._fitted, rows)) if rows else [])
        some = [f"These are of {len(rows):,} rows."] if rows and len(rows) >= 0.9 * DIAGNOSED_ROWS else []
        sections: dict[str, Sequence[Document | Panel]] = {
            "Estimates": [self.summary()],
            "The fits that were compared": [comparison] if comparison else [],
            "Pictures": panels,
            "How well it fits": [Document([some, *checks._parts]), *checks._panels] if checks._parts else [],
        }
        write_text(path, report(record.model, sections, lesson(derivation)))


def _unboxed(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the arrays, with those of no dimensions as plain numbers."""
    return {name: value[()] for name, value in arrays.items()}


def _from_text(text: str, title: str) -> Fit:
    """Opens a saved fit. Pickles refer to this function by its name."""
    from emdsl.api import saving

    return Fit(*saving.opened(text, title), None)


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Opens a saved fit. The file holds only numbers and text; its model is parsed and checked like any other."""
    fit = _from_text(read_text(Path(path)), title := printable(os.fspath(path)))
    fit._title = title
    return fit
