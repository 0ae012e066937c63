"""One of two fits, on the table that both are said to be of."""

import math
from typing import Any

import numpy as np

from emdsl.algebra.indices import arrays
from emdsl.errors import DataError
from emdsl.language.model.windows import cell_values, windows_of
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.reading import used_rows
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block
from emdsl.rows.handling import shared_out


class Side:
    """One of the fits, with the rows that it uses."""

    def __init__(self, title: str, fitted: FittedModel, data: Any) -> None:
        record = fitted.record
        self.title, self.fitted, self.model, self.record = title, fitted, fitted.model, record
        table, self.rows = used_rows(fitted, data)
        self.problem = fitted.problem(self.rows)
        self.logliks = self.terms(record.params, self.rows)
        loglik, adjustment = self.logliks.sum(), record.reml.get("adjustment", 0)
        if not (fitted.has_loglik(loglik) or abs(loglik + adjustment - record.loglik) < self._rounding_error()):
            raise DataError(
                f"{title} was not fitted to {table.title}: its log-likelihood there is {loglik + adjustment:.4f}, "
                f"and its own is {record.loglik:.4f}. Only fits to the same data can be compared."
            )

    def _rounding_error(self) -> float:
        return min(1, 10 * self.problem.rounding(self.problem.at(self.record.params)))

    def terms(self, params: Params, rows: Block) -> np.ndarray:
        """Returns each row's share of the log-likelihood."""
        with np.errstate(all="ignore"):
            logliks = self.problem.latents(params, rows).logliks
        return logliks * rows.weight if len(logliks) == len(rows) and rows.first is None else shared_out(rows, logliks)

    @property
    def places(self) -> np.ndarray:
        assert self.rows.place is not None
        return self.rows.place

    @property
    def outcomes(self) -> dict[str, bool]:
        """The outcome columns, and whether each has a probability rather than a density."""
        pairs = ((name, v) for v in self.model.observed for name in self.record.sources(v.name))
        return {name.casefold(): bool(v.law and v.law.support.whole) for name, v in pairs}

    @property
    def censored(self) -> list[int]:
        """The row of the table for each censored value."""
        windows = (windows_of(variable, cell_values(self.model, self.rows)) for variable in self.model.censored)
        return sorted(place for window in windows for place in self.places[window.is_censored.nonzero()[1]].tolist())

    @property
    def weights(self) -> dict[int, float]:
        """The weight of each row with something observed, by its place in the table."""
        seen = ~np.all([np.isnan(np.atleast_2d(self.rows[v.name])).all(0) for v in self.model.observed], 0)
        return dict(zip(self.places[seen].tolist(), self.rows.weight[seen].round(10).tolist()))

    @property
    def n_series(self) -> int:
        return len(self.rows.per(self.model.series).starts) if self.model.series else 1

    @property
    def n_classes(self) -> int:
        return math.prod(len(latent["shares"]) for latent in self.record.classes.values())

    @property
    def dimensions(self) -> int:
        """The total dimension of the continuous latents."""
        return sum(latent.width(self.fitted.known) for latent in self.model.latents if not latent.states)

    @property
    def n_initial(self) -> int:
        """The number of parameters that only the first step of one long series bears on."""
        law = self.model.chain.law if self.model.chain and not self.model.group else None
        initial = set(arrays(law["start"].body, "param")) - set(arrays(law["A"].body)) if law else set()
        return sum(self.problem.program.parameter(array.name).count for array in initial)
