"""The columns of a prediction, under their names."""

from collections.abc import Iterator

import numpy as np

from emdsl.derive.marginals import key as key_of
from emdsl.fit.record import Record
from emdsl.language.model.variables import Variable
from emdsl.predict.conditioning import Marginals
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.labels import class_names

Named = tuple[str, np.ndarray]
NEED_THE_OUTCOME = ("residual", "pseudo_residual", "prior_mean", "expected")


def stems(record: Record, variable: Variable) -> list[str]:
    """Returns what the names of a variable's columns of fitted values begin with."""
    return record.sources(variable.name) if variable.axis else [variable.name]


def mean_columns(record: Record, variable: Variable, means: np.ndarray) -> Iterator[Named]:
    """Names each line of a variable's means [column, row], or of its probabilities [level, column, row]."""
    if variable.levels is None:
        yield from zip((f"{stem}_mean" for stem in stems(record, variable)), means)
        return
    levels = record.levels[variable.name] if variable.axis else [class_names(variable, len(means), record)]
    for stem, labels, shares in zip(stems(record, variable), levels, means.swapaxes(0, 1)):
        yield from zip((f"{stem}_mean_{label}" for label in labels), shares)


def fitted_columns(record: Record, variable: Variable, means: np.ndarray, values: np.ndarray) -> Iterator[Named]:
    """Yields each column's mean, and for numbers its residual."""
    for stem, cells, (name, mean) in zip(stems(record, variable), values, mean_columns(record, variable, means)):
        yield from [(name, mean), (f"{stem}_residual", cells - mean)] if variable.levels is None else ()
    yield from () if variable.levels is None else mean_columns(record, variable, means)


def latent_columns(fitted: FittedModel, marginals: Marginals) -> Iterator[Named]:
    """Yields each continuous latent's mean and any deviation, and each class's likeliest value and its shares."""
    for latent in (*fitted.model.latents, *fitted.model.observed_classes):
        yield from _of_class(marginals, fitted.record, latent) if latent.states else _of_continuous(marginals, latent)


def entry_names(variable: Variable, count: int) -> list[str]:
    return [f"{variable.name}_{number + 1}" for number in range(count)] if variable.axis else [variable.name]


def _of_continuous(marginals: Marginals, variable: Variable) -> Iterator[Named]:
    means = marginals.means(variable)
    yield from zip(names := entry_names(variable, len(means)), means)
    if (deviations := marginals.deviations(variable)) is not None:
        yield from zip((f"{name}_sd" for name in names), deviations)


def _of_class(marginals: Marginals, record: Record, variable: Variable) -> Iterator[Named]:
    assert variable.states
    for key in (key_of(latent) for latent in marginals.joint.classes if latent.variable is variable):
        table, stem = marginals.tables[key], key.replace("[", "_").rstrip("]")
        values = shown = np.arange(len(table)) + variable.states[0]
        if variable.kind == "observed":
            shown = np.array(class_names(variable, len(table), record), object)
        for number, shares in enumerate(table.swapaxes(0, 1) if table.ndim == 3 else [table], 1):
            name = f"{stem}_{number}" if table.ndim == 3 else stem
            yield name, shown[marginals.path if variable.is_chain else shares.argmax(0)]
            yield from ((f"{name}_{value}", line) for value, line in zip(values, shares))
