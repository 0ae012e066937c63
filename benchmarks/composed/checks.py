"""What every composed model has to pass, unless it is refused with a reason."""

import re
import signal
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from helpers.calibration import Calibration
from helpers.layers import Layers, is_layered
from helpers.oracle import Oracle

import emdsl
from composed.composer import Composition, Table, compose, words
from emdsl.errors import DataError, FitError
from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.curvature import slope_or_zero
from emdsl.fit.engine.integration import Laplace, Quadrature
from emdsl.fit.engine.problem import Problem
from emdsl.rows.blocks import Block
from emdsl.rows.handling import joined, marked, one_by_one, take, with_cells

SAME = 5e-3  # of two maxima of the log-likelihood
REPLICATES, COPIES, SURPRISING = 30, 4, 6  # tables for the mean score, rows in each as a multiple, and its t value
STEPPED_ROWS, CALIBRATED_ROWS = 48, 12
OPTIONS = [{"robust": True}, {"bootstrap": 2}, {"backend": "fast"}, {}, {}]
REASONS = re.compile("collapsed|cannot be crossed")  # for which a table may be refused
MOVES = [(2000, 1), (1e9, 1), (1.7e9, 1024), (0, 2.0**-20), (0, 2.0**20), (1e12, 1)]  # an origin and a unit


@dataclass
class Trial:
    seed: int
    refusal: str = ""  # of the model or of its fit
    faults: list[str] = field(default_factory=list)
    declined: list[str] = field(default_factory=list)  # commands that gave a reason in place of a result
    unchecked: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)


class OutOfTime(BaseException):
    """Not an `Exception`, so that nothing under test takes it for its own."""


class Unchecked(Exception):
    """A check that cannot be made on this model."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Of processor time. Zero is no limit."""

    def stop(*_: object) -> None:
        raise OutOfTime

    if seconds:
        signal.signal(signal.SIGPROF, stop)
        signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        if seconds:
            signal.setitimer(signal.ITIMER_PROF, 0)


class Subject:
    """A model, a table from it, and the fit that begins at the true values."""

    def __init__(self, composition: Composition) -> None:
        self.composition, self.truth = composition, composition.truth
        self.model, self.table = emdsl.parse(composition.text()), composition.table()
        self.weights = "count" if composition.has_weights else None
        self.fit = self.fitted(self.model, self.table, init=self.truth, restarts=1, se=True)
        self.ir, self.rows = self.fit._compiler.model, self.fit._bound.data.rows

    def fitted(self, model: emdsl.Model, table: Table, **options: object) -> emdsl.Fit:
        return model.fit(table, weights=self.weights, threads=1, **options)

    def problem(self, rows: Block) -> Problem:
        return self.fit._fitted.problem(rows)

    def likelihood(self) -> None:
        """On a few rows, it is the oracle's."""
        rows, is_in_layers = self.rows, is_layered(self.ir)
        if rows.first is None:
            rows = take(rows, np.linspace(0, len(rows) - 1, 8).astype(int))
        elif self.ir.is_one_unit:
            rows = marked(rows, np.isin(np.arange(len(rows)), [0, 1, 2, 7, 8, 9]))
        else:
            rows = marked(rows, (rows.steps() <= (4 if len(rows.starts) == 1 else 3)) & (rows.group < 2))
        problem = self.problem(rows)
        dimensions = sum(latent.dimensions for latent in self.composition.latents)
        # A rule was chosen for whole groups, and a few rows may need more nodes.
        if isinstance(rule := problem.program.integration, Quadrature):
            problem = problem.with_rule(min(rule.level + (5 if dimensions < 2 else 2), rule.last_level), rule.modes)
        ours = problem.at(self.truth).loglik
        if "dt" in rows.cells:  # the oracle needs a density at every step
            rows, dimensions = with_cells(rows, {"dt": np.maximum(rows["dt"], 1e-5)}), 1
        try:
            oracle = (Layers if is_in_layers else Oracle)(self.ir, self.truth, self.fit.sizes)
            right = oracle.loglik(rows) if is_in_layers else oracle.loglik(rows, 601 if dimensions < 2 else 101)
        except (AssertionError, ValueError, MemoryError) as error:
            raise Unchecked from error
        tolerance = 2e-3 if dimensions or not problem.program.integration.is_exact else 1e-5
        assert abs(ours - right) < tolerance, f"{ours:.6f} where the oracle has {right:.6f}"

    def mean_score(self) -> None:
        """Over tables that are drawn from the model, the score at the true values averages zero."""
        rows = one_by_one(self.rows) if self.rows.first is None else replace(self.rows, weight=np.ones(len(self.rows)))
        problem, rng = self.problem(rows), np.random.default_rng(0)
        if isinstance(problem.program.integration, Laplace):
            raise Unchecked
        is_costly = self.ir.is_one_unit or isinstance(problem.program.integration, Quadrature)
        rows = rows if is_costly else joined([rows] * COPIES)
        coords, tables = Coordinates(problem.program.parameters), []
        for _ in range(REPLICATES):
            tables.append(problem.program.model.simulate(self.truth, rows, rng))
        scores = np.array([slope_or_zero(problem.on_rows(table), coords, self.truth) for table in tables])
        assert scores.any(1).all(), "a table that was drawn from the model has no score"
        t = scores.mean(0) * np.sqrt(REPLICATES) / (scores.std(0, ddof=1) + 1e-6)
        worst = int(np.abs(t).argmax())
        assert abs(t[worst]) < SURPRISING, f"that of {coords.entry(worst)[0].name} has t = {t[worst]:.1f}"

    def maximum(self) -> None:
        """The fit is no worse than the true values, nor than the model without its slope, which it contains."""
        true = self.problem(self.rows).at(self.truth).loglik
        assert self.fit.loglik > true - SAME, f"{self.fit.loglik:.4f} is below the true values' {true:.4f}"
        less = emdsl.parse(self.composition.text(has_slope=False))
        start = {name: value for name, value in self.truth.items() if name != "b"}
        self.less = self.fitted(less, self.table, init=start, restarts=1)
        best = self.fit if self.less.loglik < self.fit.loglik + SAME else self.fitted(self.model, self.table)
        assert self.less.loglik < best.loglik + SAME, f"{best.loglik:.4f} is below its part's {self.less.loglik:.4f}"
        assert self.less.n_params < best.n_params, f"{best.n_params} parameters, and its part has {self.less.n_params}"

    def units(self) -> None:
        """A column with another origin or unit gives the same maximum, from starts that know nothing of the truth."""
        moved, jacobian, how = self._moved()
        plain, other = self.fit, None
        with suppress(FitError):
            other = self.fitted(self.model, moved, restarts=2)
        if not other or other.loglik + jacobian < plain.loglik - SAME:
            try:
                other = self.fitted(self.model, moved)
            except FitError as error:  # rounding spoils a covariance of random slopes, and Laplace's modes at 1e12
                may_be_lost = "u[2]" in repr(self.model) or self.ir.is_crossed and how.startswith("1e+12")
                raise Unchecked if may_be_lost and "from zero" in str(error) else error from None
        if abs(other.loglik + jacobian - plain.loglik) > SAME:
            plain = self.fitted(self.model, self.table)
        gain = other.loglik + jacobian - plain.loglik
        if not (plain.converged and plain.starts["agreed"] > (plain.starts["tried"] > 1)) and abs(gain) > SAME:
            raise Unchecked  # there is no one maximum that both could be asked to find
        assert abs(gain) < SAME, f"{how} changes the log-likelihood by {gain:+.4f}"
        assert other.n_params == plain.n_params, f"{how} gives {other.n_params} parameters for {plain.n_params}"

    def _moved(self) -> tuple[Table, float, str]:
        """The table, what its units take from the log-likelihood, and the change in words."""
        rng, y = np.random.default_rng([self.composition.seed, 2]), self.composition.outcomes[0]
        origin, unit = MOVES[rng.integers(len(MOVES))]
        is_free = y.law.kind == "real" and words(y.line(True)).isdisjoint(["Censored", "IntervalCensored", "Cases"])
        if is_free and "Truncated" not in y.text and not self.composition.outcomes[1:] and rng.random() < 0.5:
            origin, unit = min(origin, 1e9), 1 if self.composition.latents else unit  # a latent may have a fixed scale
            moved = {name: origin + unit * self.table[name] for name in y.names()}
            is_seen = np.isfinite(list(moved.values()))
            if "previous(y)" in y.text:
                is_seen &= np.roll(is_seen, 1) & (
                    np.diff(self.table["g"] if y.per else 0 * self.table["g"], prepend=-1) == 0
                )
            terms = (is_seen * self.table.get("count", 1)).sum()
            return self.table | moved, terms * np.log(unit), f"{origin:g} + {unit:g} y"
        origin = 0 if "cuts" in y.text and y.columns else origin
        return self.table | {"x": origin + unit * self.table["x"]}, 0, f"{origin:g} + {unit:g} x"

    def calibration(self) -> None:
        """Over the model's own tables, posterior draws rank the true values uniformly, and forecasts cover 95%."""
        rows, fitted = self.rows, self.fit._fitted.under(self.truth)
        if rows.first is None:
            rows = take(rows, np.linspace(0, len(rows) - 1, 6).astype(int))
        else:
            rows = marked(rows, np.arange(len(rows)) < CALIBRATED_ROWS)
        rows = replace(rows, weight=np.ones(len(rows)))
        Calibration(fitted, rows, 60 if self.ir.is_one_unit else 300).check_ranks()
        if self.ir.is_series:
            Calibration(fitted, rows, 100, seed=1).check_forecasts()

    def impute(self) -> None:
        """Cells that were seen exactly stay as they were."""
        table = self.fit.impute(self.table, 2, latents=True)
        for name in (name for y in self.composition.outcomes if "Censored" not in y.line(True) for name in y.names()):
            is_seen = np.isfinite(self.table[name])
            assert (table[name].reshape(2, -1)[:, is_seen] == self.table[name][is_seen]).all(), f"{name} was changed"

    def predict(self) -> None:
        """Of a fit that was saved. The rows' log-likelihoods add up to the fit's."""
        with tempfile.TemporaryDirectory() as folder:
            self.fit.save(Path(folder) / "fit.json")
            saved = emdsl.load_fit(Path(folder) / "fit.json")
        assert str(saved.summary()) == str(self.fit.summary()), "the saved fit has another summary"
        logliks = saved.predict(self.table, fitted=True)["loglik"]
        total = np.nansum(logliks * (1 if self.ir.ties_rows else self.table.get("count", 1)))
        assert abs(total - self.fit.loglik) < SAME, f"the rows add up to {total:.4f}, not {self.fit.loglik:.4f}"

    def sample(self) -> None:
        self.model.check(self.fit.sample(data=self.table, latents=True))

    def diagnose(self) -> None:
        str(self.fit.diagnose(self.table).summary())

    def compare(self) -> None:
        if not hasattr(self, "less"):
            raise Unchecked
        ratio, gain = self.less.compare(self.fit, self.table).lr, self.fit.loglik - self.less.loglik
        assert ratio is None or abs(ratio - 2 * gain) < 4 * SAME, f"the ratio is {ratio:.4f}, not {2 * gain:.4f}"

    def select(self) -> None:
        """It also takes turns through the options that no other check uses."""
        options = OPTIONS[self.composition.seed % len(OPTIONS)] | {"weights": self.weights, "threads": 1}
        selection = self.model.select(self.table, K=[2], init=self.truth, restarts=1, **options)
        assert selection.fit.loglik > self.fit.loglik - SAME or not self.fit.converged, "it ends below the same fit"

    def derive(self) -> None:
        lesson = self.model.derive(data=self.table, weights=self.weights, init=self.truth)
        assert all(lesson.render(format) for format in ("text", "latex"))

    def compile(self) -> None:
        for is_short in (False, True):
            compile(self.model.source(short=is_short), "module", "exec")

    def steps(self) -> None:
        some = {name: column[:STEPPED_ROWS] for name, column in self.table.items()}
        self.model.steps(some, weights=self.weights, init=self.truth, max_iter=2)._repr_html_()

    def report(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.fit.report(Path(folder) / "report.html", self.table)


LAWFUL = [Subject.likelihood, Subject.mean_score, Subject.maximum, Subject.units]  # no refusal passes these
COMMANDS = [
    Subject.predict,
    Subject.calibration,
    Subject.impute,
    Subject.sample,
    Subject.diagnose,
    Subject.compare,
    Subject.select,
]
COMMANDS += [Subject.derive, Subject.compile, Subject.steps, Subject.report]


def tried(seed: int, seconds: float = 0, only: Callable[[str], bool] = bool) -> Trial:
    """`seconds` limits the fit and each check."""
    trial, subjects = Trial(seed), []

    def attempt(name: str, action: Callable[[], object], on_refusal: list[str]) -> None:
        began = time.process_time()
        try:
            with time_limit(seconds), warnings.catch_warnings(action="ignore"):
                action()
        except Unchecked:
            trial.unchecked.append(name)
        except OutOfTime:
            trial.unchecked.append(f"{name} (too slow)")
        except emdsl.Error as error:
            # A table that the model itself has drawn can be read, and its true values are a valid start.
            is_false = name == "fit" and isinstance(error, DataError | FitError) and not REASONS.search(str(error))
            (trial.faults if is_false else on_refusal).append(f"{name}: {' '.join(str(error).split())[:300]}")
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = (
                "" if place.filename == __file__ else f" ({error!r:.60} in {Path(place.filename).name}:{place.lineno})"
            )
            trial.faults.append(f"{name}: {'internal error' + where if where else error}")
        trial.seconds[name] = time.process_time() - began

    refusals = list[str]()
    attempt("fit", lambda: subjects.append(Subject(compose(seed))), refusals)
    trial.refusal = "".join(refusals)
    for check in filter(lambda check: subjects and only(check.__name__), LAWFUL + COMMANDS):
        attempt(
            check.__name__, lambda check=check: check(*subjects), trial.faults if check in LAWFUL else trial.declined
        )
    return trial
