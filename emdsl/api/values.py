"""Values of the parameters and names of columns, as a user types them."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from emdsl.data.columns.request import Request
from emdsl.data.tables.cells import text_of
from emdsl.data.tables.notation import is_number, value_of
from emdsl.errors import ModelError, UsageError, quote
from emdsl.language.model.check import constant_value

Names = Mapping[str, str | Sequence[str]]
Codes = str | float | Iterable[str | float] | None  # what stands for a missing cell


def numbers(given: Mapping[str, Any], what: str) -> dict[str, Any]:
    """Returns the values with any text evaluated, as a constant expression or a list without its brackets."""
    values = dict(given)
    for name, typed in given.items():
        if isinstance(typed, str):
            is_bare_list = "," in typed and not set(typed) & set("[(")
            try:
                values[name] = constant_value(f"[{typed}]" if is_bare_list else typed, f"{what} of {name}")
            except ModelError as error:
                raise UsageError(str(error)) from None
    return values


def true_numbers(truth: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(truth, Mapping | None):
        raise UsageError('truth maps parameters to their true values, as in {"mu": [0, 1]}')
    return numbers(truth or {}, "the true value")


def checked_request(
    columns: Names | None = None,
    weights: Any = None,
    levels: Names | None = None,
    drop_incomplete: bool = False,
    cluster: str | None = None,
    sampling_weights: str | None = None,
) -> Request:
    if not isinstance(cluster, str | None) or not isinstance(sampling_weights, str | None):
        raise UsageError("cluster and sampling_weights are names of columns")
    return Request(
        columns=_lists(columns, 'columns maps variables to columns, as in {"x": ["a", "b"]}'),
        levels=_lists(levels, 'levels maps columns to their labels, as in {"dose": ["low", "high"]}'),
        weights=weights,
        drop_incomplete=bool(drop_incomplete),
        cluster=cluster,
        sampling_weights=sampling_weights,
    )


def as_texts(given: Any) -> list[str]:
    """Returns one value, or each of several, as a cell would spell it."""
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [text_of(value.item() if isinstance(value, np.generic) else value) for value in values]


def checked_margins(by: Any, at: Any, above: Any) -> tuple[list[str], dict[str, list[str]], list[float]]:
    if not isinstance(at, Mapping | None) or not all(map(as_texts, (at or {}).values())):
        raise UsageError('at maps columns to a value or a list of values, as in {"age": [40, 60]}')
    limits = [] if above is None else _spread_out(above)
    for text in (text for text in limits if not is_number(text) or not np.isfinite(value_of(text))):
        raise UsageError(f"above takes numbers, and {quote(text)} is none")
    given = {str(name): _spread_out(values) for name, values in (at or {}).items()}
    return [] if by is None else as_texts(by), given, list(dict.fromkeys(map(value_of, limits)))


def _spread_out(given: Any) -> list[str]:
    """Returns the values as text. One range, such as 0..500, becomes enough numbers for a curve."""
    texts = as_texts(given)
    if len(texts) == 1 and len(ends := texts[0].split("..")) == 2 and all(map(is_number, ends)):
        return [f"{value:.12g}" for value in np.linspace(value_of(ends[0]), value_of(ends[1]), 51)]
    return texts


def check_idle(data: Any, *options: Any) -> None:
    """Refuses options for reading a table where there is none."""
    given = (option for option in options if option is not None and option is not False)
    if data is None and any(not isinstance(option, Mapping | tuple) or option for option in given):
        raise UsageError("columns, weights, starting values and the like are for reading a table, which needs data")


def warn_if_unused(data: Any, rows: object) -> None:
    if data is not None and rows is None:
        warnings.warn("the model takes no covariates and no groups from the table, so it was not used.", stacklevel=3)


def _lists(given: Names | None, usage: str) -> dict[str, list[str]]:
    if not isinstance(given, Mapping | None) or not all(
        isinstance(names, Iterable) for names in (given or {}).values()
    ):
        raise UsageError(usage)
    return {name: [names] if isinstance(names, str) else list(map(str, names)) for name, names in (given or {}).items()}
