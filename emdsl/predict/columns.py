"""The columns of a prediction, under their names."""

import itertools
from collections.abc import Iterator

import numpy as np

from emdsl.algebra.evaluate import Values, evaluate
from emdsl.data.encoding.encoder import Levels
from emdsl.derive.marginals import key as key_of
from emdsl.fit.record import Record
from emdsl.language.model.ir import Model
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
    for latent in (*fitted.model.latents, *fitted.model.behind, *fitted.model.observed_classes):
        if latent.states:
            yield from _of_class(marginals, fitted.record, latent)
            continue
        names = entry_names(fitted.model, latent, fitted.known, fitted.record.levels)
        yield from zip(names, marginals.means(latent))
        if (deviations := marginals.deviations(latent)) is not None:
            yield from zip((f"{name}_sd" for name in names), deviations)


def entry_names(model: Model, variable: Variable, known: Values, levels: Levels) -> list[str]:
    """Names each entry by its numbers, or by the label that chooses it: w_1, s_Leeds, e_Leeds_2."""
    axes = [[str(at + 1) for at in range(int(evaluate(axis.size, known)))] for axis in variable.axes]
    for column in model.labelled_by(variable)[:1]:
        labels = levels[column.name][0]
        axes[0] = [*labels, *(f"unseen_{number}" for number in axes[0][len(labels) :])]
    return list(map("_".join, itertools.product([variable.name], *axes)))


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
