"""Values of the parameters, as a user types them."""

from collections.abc import Mapping
from typing import Any

from emdsl.errors import ModelError, UsageError
from emdsl.model.check import constant_value


def numbers(given: Mapping[str, Any], what: str) -> dict[str, Any]:
    """Text is a constant expression, or a list without its brackets."""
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
