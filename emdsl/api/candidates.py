"""The fits of a selection: which of them are searched in full, in what order, and their rows of the table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from emdsl.api.fit import Fit
from emdsl.api.fitting import Fitting, Options
from emdsl.api.screening import Screened, screen
from emdsl.data.binding import Bound
from emdsl.errors import FitError
from emdsl.infer.comparison.selection import CLOSE, Row, figures

if TYPE_CHECKING:
    from emdsl.api.model import Model

MOST_UNSCREENED = 20  # with up to so many fits of several models, each gets the full search
FEW_STARTS = 2  # the fewest starts after which a search goes on to its moves
ONLY_SCREENED = "this fit had only the short search of a selection. Fitted by itself, it may reach a higher maximum."
Choice = dict[str, Any]  # the consts that were varied, and among several models the name of one


@dataclass
class Cell:
    """One fit of a selection: the `base` model with these `consts`."""

    choice: Choice
    base: "Model"
    consts: Choice

    @cached_property
    def model(self) -> "Model":
        return self.base._with(self.consts)


class Candidates:
    """The fits of a selection so far, and their rows, each under its cell's place in the grid."""

    def __init__(self, grid: Sequence[Cell], bind: Callable[["Model"], Bound], options: Options) -> None:
        self.grid, self.bind, self.options = grid, bind, options
        self.rows: dict[int, Row] = {}
        self.searched: dict[int, Fitting] = {}
        self.screened: dict[int, Screened] = {}  # those that have not been searched since

    def to_search(self) -> Iterator[int]:
        """Yields every fit that is not screened, and then the screened ones for as long as one might be the best."""
        self._screen()
        # All are compiled first, so that a value which makes no model is refused at once.
        yield from [number for number, cell in enumerate(self.grid) if number not in self.rows and cell.model]
        while self.screened and (contenders := self._contenders()):
            yield min(contenders, key=lambda number: self.rows[number]["bic"])

    def search(self, number: int) -> Fitting | None:
        """Searches as `fit` would, and also from where the screening ended. A fit that lay behind gets few starts."""
        model, settings, behind = self.grid[number].model, self.options.settings, 0.0
        if earlier := self.screened.pop(number, None):
            settings, behind = replace(settings, screened=earlier.record.params), self._behind(number)
        if earlier and behind > 0:
            settings = replace(settings, restarts=FEW_STARTS, rival=earlier.objective + behind / 2)
        try:
            fitting = Fitting(model._compiler, self.bind(model), replace(self.options, settings=settings))
        except FitError as error:
            self._note(number, error)
            return None
        self.searched[number] = fitting
        self._note(number, fitting)
        if behind > 0 and self._behind(number) > 0:
            self.rows[number]["screened"] = True
        return fitting

    def fit(self, number: int) -> Fit:
        latest = self.searched.get(number) or self.screened[number]
        caveats = [ONLY_SCREENED] if self.rows[number].get("screened") else []
        return Fit(latest.compiler, replace(latest.record, warnings=[*caveats, *latest.record.warnings]), None)

    def _note(self, number: int, fit: Fitting | Screened | FitError) -> None:
        row = {"consts": self.grid[number].choice}
        if isinstance(fit, FitError):
            self.rows[number] = row | {"error": str(fit).splitlines()[0]}
        else:
            self.rows[number] = row | figures(fit.record) | {"warnings": fit.record.warnings}

    def _screen(self) -> None:
        """Screens many fits of several models over one whole-number const, unless the user has said how to search."""
        settings, models = self.options.settings, list(dict.fromkeys(cell.base for cell in self.grid))
        _, *consts = self.grid[0].choice  # the first is the model's name
        has_flat = any(model._ir.flat for model in models)  # whose likelihoods do not compare as they stand
        is_default = settings.accelerate and not (
            settings.restarts or self.options.init or has_flat or self.options.reml
        )
        if not (is_default and len(models) > 1 and len(self.grid) > MOST_UNSCREENED and len(consts) == 1):
            return
        counts = {at: value for at, cell in enumerate(self.grid) if isinstance(value := cell.choice[consts[0]], int)}
        readers = [(model._ir, partial(self.bind, model)) for model in models]
        fits = screen(readers, consts[0], sorted(set(counts.values())), self.options) if counts else {}
        for number, count in counts.items():
            if fit := fits.get((models.index(self.grid[number].base), count)):
                self._note(number, fit)
                self.rows[number]["screened"] = True
                self.screened |= {number: fit} if isinstance(fit, Screened) else {}

    @property
    def _fitted(self) -> list[int]:
        """The cells that have a fit, best first."""
        return sorted((at for at, row in self.rows.items() if "bic" in row), key=lambda at: self.rows[at]["bic"])

    def _behind(self, number: int) -> float:
        """Returns how far this fit's BIC would have to fall to be close to the best."""
        return float(self.rows[number]["bic"] - self.rows[self._fitted[0]]["bic"] - CLOSE)

    def _contenders(self) -> list[int]:
        """Returns the fits close to the best, and the best with a class more: short searches miss small classes."""
        best, *others = self._fitted
        sizes = {at: self.rows[at]["n_params"] for at in others if self.grid[at].base is self.grid[best].base}
        larger = sorted((at for at in sizes if sizes[at] > self.rows[best]["n_params"]), key=sizes.__getitem__)
        return [number for number in self.screened if number in larger[:1] or self._behind(number) <= 0]
