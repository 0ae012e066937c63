"""Any model as a scikit-learn estimator."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from emdsl.api.model import Model, load, parse
from emdsl.data.sources.opening import Input
from emdsl.errors import DataError, Error, FitError, UsageError, listing, plural
from emdsl.predict.conditioning import Marginals
from emdsl.predict.prediction import Notices, conditioned
from emdsl.predict.simulation import scenario_of_fit, simulated
from emdsl.predict.tables import Predicted

__all__ = ["EM"]


class InputError(Error, ValueError, TypeError):
    """A refusal that users of emdsl and users of scikit-learn both catch."""


@contextmanager
def _refusing(*kinds: type[Exception], array: np.ndarray | None = None) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        remark = _remark(array) if array is not None and isinstance(error, DataError | FitError) else ""
        raise InputError(f"{error}{remark}") from None


def _remark(array: np.ndarray) -> str:
    """Returns a remark on an array that could not be fitted, in the words that scikit-learn asks for."""
    try:
        with suppress(ValueError):  # text may be labels
            np.asarray(array, float)
    except TypeError as error:
        return f"\nX is not numeric: {error}."
    return f"\nX has {plural(len(array), 'sample')}."


def _labels(X: Any) -> list[Any]:
    """Returns the labels of a frame's columns. A lazy frame, like a path, is left unopened."""
    if hasattr(type(X), "collect"):
        return []
    return list(X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", ()))


def _is_table(X: Any) -> bool:
    """Tells whether the columns of X can be told apart by more than their order."""
    if isinstance(X, np.ndarray) or issparse(X):  # a sparse matrix can be a dict
        return bool(X.dtype.names)
    return isinstance(X, str | os.PathLike | Input | Mapping) or hasattr(type(X), "collect") or bool(_labels(X))


def _as_matrix(X: Any, is_column: bool) -> np.ndarray:
    """Returns X with two axes. Text and NaN are left to the model, which may read them as labels and gaps."""
    array = X if issparse(X) else np.asarray(X)
    return check_array(array[:, None] if is_column and array.ndim == 1 else array, dtype=None, ensure_all_finite=False)


def _in_order(X: Any, fitted: Sequence[str]) -> Any:
    """Returns the covariates of a frame, in the order in which they were fitted."""
    names = list(map(str, _labels(X)))
    if not (names and fitted) or names == fitted:
        return X
    if set(names) >= set(fitted):
        return np.asarray(X)[:, [names.index(name) for name in fitted]]
    mismatch = f"X has the columns {listing(names)}, but the fit had {listing(fitted)}"
    if any(name != expected and name in fitted for name, expected in zip(names, fitted)):
        raise DataError(mismatch)
    warnings.warn(f"{mismatch}, so they are matched by position", stacklevel=2)
    return X


class EM(DensityMixin, BaseEstimator):
    """`model` is a path, a bundled name, a model's text or a `Model`. Other keywords, such as `K=3`, set its consts.

    X is anything that `Model.fit` takes. The columns of a frame are matched by name.
    Classes are numbered from 0, as elsewhere in scikit-learn. After `fit`, `fit_` is the `emdsl.Fit`.
    """

    # Estimators that were pickled without these still predict.
    _was_array = False
    _covariates: Sequence[str] = ()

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
        backend: Any = "auto",
        **consts: Any,
    ) -> None:
        self.model, self.columns, self.init, self.restarts, self.seed = model, columns, init, restarts, seed
        self.max_iter, self.tol, self.accelerate, self.threads = max_iter, tol, accelerate, threads
        self.backend, self._consts = backend, consts

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _all_consts(self) -> dict[str, Any]:
        """Returns the consts, including those that were assigned, as in `estimator.K = 3`."""
        options, known = self._get_param_names(), set(self._consts)
        assigned = [name for name in vars(self) if name not in options and name == name.strip("_")]
        if set(assigned) - known:  # only the model can tell its consts from other attributes
            with suppress(Error):
                known |= {const.name for const in self._loaded(self._consts)._ir.consts}
        return self._consts | {name: getattr(self, name) for name in assigned if name in known}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(False) | self._all_consts()

    def set_params(self, **params: Any) -> Self:
        options = self._get_param_names()
        consts = {name: value for name, value in params.items() if name not in options}
        self._consts = self._consts | consts
        for name in consts:
            self.__dict__.pop(name, None)
        return super().set_params(**{name: value for name, value in params.items() if name in options})

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_consts", ()):
            return self._consts[name]
        raise AttributeError(f"'EM' object has no attribute {name!r}")

    def _loaded(self, consts: Mapping[str, Any]) -> Model:
        if isinstance(self.model, Model):
            return self.model._with(consts)
        is_text = isinstance(self.model, str) and "~" in self.model and not os.path.exists(self.model)
        return (parse if is_text else load)(self.model, **consts)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fits the model. In a regression, X holds the covariates and y the response. Other models ignore y."""
        with _refusing(ValueError, TypeError):
            array = None if _is_table(X) else _as_matrix(X, is_column=True)
        if "random_state" in self._consts:
            raise InputError("the seed of the random numbers is called seed here, not random_state")
        if (np.asarray(sample_weight) == 0).all():
            raise InputError("every weight is zero")
        options = {name: value for name, value in super().get_params(False).items() if name != "model"}
        with _refusing(Error):
            model = self._loaded(self._all_consts())
            if model._means_const("backend", self.backend):
                model = model._with({"backend": options.pop("backend")})
        read = model._ir.read
        names = [v.name for v in read] if [v.kind for v in read] == ["data", "observed"] else []
        is_pair = bool(names) and y is not None
        with _refusing(Error, array=array):
            fit = model.fit(dict(zip(names, (X, y))) if is_pair else X, weights=sample_weight, **options)
        if fit._interrupted:  # a search would take the values so far for a result, and go on
            raise KeyboardInterrupt

        self._remember_columns(_labels(X), array)
        self._names = names
        self._covariates = fit._record.sources(names[0]) if names and not is_pair else list(map(str, _labels(X)))
        self.fit_, self.params_, self.converged_, self.n_iter_ = fit, fit.params, fit.converged, fit.iterations
        if not fit.converged:
            warnings.warn(" ".join(["The fit did not converge.", *fit.warnings]), ConvergenceWarning, stacklevel=2)
        return self

    def _remember_columns(self, labels: list[Any], array: np.ndarray | None) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self._was_array = array is not None
        if self._was_array:
            validate_data(self, array, skip_check_array=True)
        elif labels:  # scikit-learn would refuse repeated labels, and those of mixed types
            self.n_features_in_ = len(labels)
            if all(isinstance(label, str) for label in labels):
                self.feature_names_in_ = np.array(labels, object)

    def _data(self, X: Any, y: Any) -> Any:
        """Returns new rows as the fit takes them. If they or the fitted ones have names, it finds the columns."""
        if self._was_array and not _is_table(X):
            with _refusing(ValueError, TypeError):
                validate_data(self, _as_matrix(X, self.n_features_in_ == 1), reset=False, skip_check_array=True)
        return X if y is None or not self._names else dict(zip(self._names, (_in_order(X, self._covariates), y)))

    def _by_row(self, X: Any, y: Any, read: Callable[[Marginals], np.ndarray], impossible: float) -> np.ndarray:
        """Returns [row, line] of what `read` takes from the posterior, and a stand-in for rows that cannot happen."""
        check_is_fitted(self, "fit_")
        with _refusing(Error):
            table, notices, parts = Predicted(self.fit_._with_groups, self._data(X, y)), Notices(), []
            for chunk in table.chunks(keep=False):
                marginals, is_possible = conditioned(table.fitted, chunk, notices)
                lines = np.where(is_possible, np.atleast_2d(read(marginals)), impossible)
                parts.append(np.column_stack(list(map(chunk.spread, lines)))[~np.concatenate(chunk.spacers)])
        for notice in (*notices, *table.notices):
            warnings.warn(notice, stacklevel=3)
        return np.concatenate(parts)

    def _class(self) -> tuple[str, int]:
        """Returns the first class variable's name, and its first value."""
        ir = self.fit_._compiler.model
        for variable in ir.inferred:
            if variable.states and not variable.axis:
                return variable.name, variable.states[0]
        raise UsageError("this model has no classes to predict")

    def predict_proba(self, X: Any, y: Any = None) -> np.ndarray:
        return self._by_row(X, y, lambda marginals: marginals.tables[self._class()[0]], np.nan)

    def predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Returns the most probable class; for a chain, the most probable path. A row that cannot happen gets -1."""
        check_is_fitted(self, "fit_")
        if self.fit_._compiler.model.chain:
            return np.nan_to_num(self._by_row(X, y, attrgetter("path"), np.nan)[:, 0], nan=-1).astype(int)
        posteriors = self.predict_proba(X, y)
        return np.where(np.isnan(posteriors[:, 0]), -1, posteriors.argmax(1))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, y, sample_weight).predict(X, y)

    def score_samples(self, X: Any, y: Any = None) -> np.ndarray:
        return self._by_row(X, y, attrgetter("logliks"), -np.inf)[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """Returns the mean log-likelihood of a row."""
        return float(self.score_samples(X, y).mean())

    def aic(self, X: Any, y: Any = None) -> float:
        return float(-2 * self.score_samples(X, y).sum() + 2 * self.fit_.n_params)

    def bic(self, X: Any, y: Any = None) -> float:
        scores = self.score_samples(X, y)
        model = self.fit_._compiler.model
        n = self._bic_n(self.fit_.predict(self._data(X, y))) if model.ties_rows else len(scores)
        return float(-2 * scores.sum() + self.fit_.n_params * np.log(n))

    def _bic_n(self, table: Mapping[str, np.ndarray]) -> int:
        """Returns the number of outermost groups with an outcome; or of such rows, in a series or a crossed model."""
        model, record = self.fit_._compiler.model, self.fit_._record
        outcomes = [table[name] for variable in model.observed for name in record.sources(variable.name)]
        seen = np.array([[cell is not None and cell == cell for cell in column] for column in outcomes]).any(0)
        if model.is_series or model.is_one_unit:
            return int(seen.sum())
        named = dict(zip(model.group_columns, record.group_columns))
        return len(set(zip(*(table[named[name]][seen] for name in model.groupings[0].columns))))

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Returns rows drawn from the fit, and the class of each."""
        check_is_fitted(self, "fit_")
        ir = self.fit_._compiler.model
        columns, drawn = simulated(ir, scenario_of_fit(ir, self.fit_._record, None), n_samples, self.seed)
        has_classes = any(v.states and not v.axis and not v.group for v in ir.inferred)
        name, first = self._class() if has_classes else ("", 0)
        return np.stack(list(columns.values()), 1), drawn.get(name, np.zeros(n_samples)).astype(int) - first
