"""Any model as a scikit-learn estimator."""

import os
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from emdsl.api.model import Model, load, parse
from emdsl.engine.datasets import joined
from emdsl.errors import UsageError
from emdsl.results.prediction import observed_classes, responsibilities
from emdsl.results.simulation import design_of_fit, simulated

__all__ = ["EM"]


class EM(DensityMixin, BaseEstimator):
    """`model` is a path, a bundled name, a model's text or a `Model`. Other keywords, such as `K=3`, set its consts.

    Classes are numbered from 0, as elsewhere in scikit-learn. After `fit`, `fit_` is the `emdsl.Fit`.
    """

    def __init__(
        self,
        model: Any = "gaussian_mixture",
        *,
        columns: Any = None,
        init: Any = None,
        restarts: int | None = None,
        seed: int = 0,
        max_iter: int = 10_000,
        tol: float = 1e-8,
        accelerate: bool = True,
        threads: int | None = None,
        **consts: Any,
    ) -> None:
        self.model, self.columns, self.init, self.restarts, self.seed = model, columns, init, restarts, seed
        self.max_iter, self.tol, self.accelerate, self.threads = max_iter, tol, accelerate, threads
        self._consts = consts

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(False) | self._consts

    def set_params(self, **params: Any) -> Self:
        own = super().get_params(False)
        self._consts = self._consts | {name: value for name, value in params.items() if name not in own}
        return super().set_params(**{name: value for name, value in params.items() if name in own})

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_consts", ()):
            return self._consts[name]
        raise AttributeError(f"'EM' object has no attribute {name!r}")

    def _loaded(self) -> Model:
        if isinstance(self.model, Model):
            return self.model._with(self._consts)
        is_text = isinstance(self.model, str) and "~" in self.model and not os.path.exists(self.model)
        return (parse if is_text else load)(self.model, **self._consts)

    def _data(self, X: Any, y: Any) -> Any:
        """In a regression, X holds the covariates and y the response."""
        return X if y is None or not self._names else dict(zip(self._names, (X, y)))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        if "random_state" in self._consts:
            raise UsageError("the seed of the random numbers is called seed here, not random_state")
        model = self._loaded()
        read = model._ir.read
        self._names = [v.name for v in read] if [v.kind for v in read] == ["data", "observed"] else []
        options = {name: value for name, value in super().get_params(False).items() if name != "model"}
        self.fit_ = model.fit(self._data(X, y), weights=sample_weight, **options)
        self.params_, self.converged_, self.n_iter_ = self.fit_.params, self.fit_.converged, self.fit_.iterations
        return self

    def _posteriors(self, X: Any, y: Any) -> dict[str, np.ndarray]:
        check_is_fitted(self, "fit_")
        return joined(list(self.fit_._predictions(self._data(X, y), keep=False)))

    def _class(self) -> tuple[str, int]:
        """The first class variable's name, and its first value."""
        ir = self.fit_._compiler.model
        for variable in (*ir.latents, *observed_classes(ir)):
            if variable.states and not variable.axis:
                return variable.name, variable.states[0]
        raise UsageError("this model has no classes to predict")

    def predict_proba(self, X: Any, y: Any = None) -> np.ndarray:
        return responsibilities(self._posteriors(X, y), *self._class()).T

    def predict(self, X: Any, y: Any = None) -> np.ndarray:
        """The most probable class; for a chain, the most probable path. A row that cannot happen gets -1."""
        check_is_fitted(self, "fit_")
        chain = self.fit_._compiler.model.chain
        if chain:
            return np.nan_to_num(self._posteriors(X, y)[chain.name].astype(float)).astype(int) - 1
        posteriors = self.predict_proba(X, y)
        return np.where(np.isnan(posteriors[:, 0]), -1, posteriors.argmax(1))

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit(X, y).predict(X, y)

    def score_samples(self, X: Any, y: Any = None) -> np.ndarray:
        return list(self._posteriors(X, y).values())[-1]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of a row."""
        return float(self.score_samples(X, y).mean())

    def aic(self, X: Any, y: Any = None) -> float:
        return float(-2 * self.score_samples(X, y).sum() + 2 * self.fit_.n_params)

    def bic(self, X: Any, y: Any = None) -> float:
        scores = self.score_samples(X, y)
        model, record = self.fit_._compiler.model, self.fit_._record
        n = len(scores)
        if model.group or model.chain:
            table = self.fit_.predict(X)
            cells = [table[name] for variable in model.observed for name in record.columns[variable.name]]
            seen = np.array([[cell is not None and cell == cell for cell in column] for column in cells]).any(0)
            n = int(seen.sum()) if model.chain else len(set(table[record.data["groups"]][seen]))
        return float(-2 * scores.sum() + self.fit_.n_params * np.log(n))

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and the class of each."""
        check_is_fitted(self, "fit_")
        ir = self.fit_._compiler.model
        columns, drawn = simulated(ir, design_of_fit(ir, self.fit_._record, None), n_samples, self.seed)
        has_classes = any(v.states and not v.axis and not v.group for v in (*ir.latents, *observed_classes(ir)))
        name, first = self._class() if has_classes else ("", 0)
        return np.stack(list(columns.values()), 1), drawn.get(name, np.zeros(n_samples)).astype(int) - first
