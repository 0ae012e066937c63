"""Values that a user gives for the parameters, checked against their shapes and domains."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from emdsl.algebra.evaluate import evaluate, tabulate
from emdsl.algebra.symbols import Ref
from emdsl.errors import UsageError, did_you_mean, listing, quote
from emdsl.language.model import limits
from emdsl.language.model.ir import Model, Parameter
from emdsl.language.model.sampling import known_values


class BadValue(Exception):
    """A fault in a value, in words that can follow the parameter's name."""


def check_names(model: Model, given: Iterable[str]) -> None:
    names = [param.name for param in model.params]
    for name in given:
        if name not in names:
            hint = did_you_mean(name, names) or f"It has {listing(names)}."
            raise UsageError(f"the model has no parameter {quote(name)}. {hint}")


def checked(model: Model, sizes: Mapping[str, int], given: Mapping[str, Any], what: str) -> dict[str, np.ndarray]:
    """Returns values of some parameters as arrays, which may lie on an edge. A message calls each one `what`."""
    check_names(model, given)
    known, arrays = model.known(sizes), {}
    for name, value in given.items():
        param = model.param(name)
        try:
            arrays[name] = np.asarray(as_value(param, value, param.lengths(known), on_edge=True))
        except BadValue as fault:
            raise UsageError(f"{what} of {name} {fault}") from None
    return arrays


def as_value(param: Parameter, given: Any, shape: tuple[int, ...], *, on_edge: bool = False) -> np.ndarray:
    try:
        value = np.asarray(given, float)
        if shape and not value.ndim:
            value = param.domain.of_number(value, shape[-1])
        value = np.broadcast_to(value[..., None] if value.shape + (1,) == shape else value, shape).copy()
    except (ValueError, TypeError):
        raise BadValue(f"must be numbers of the shape {list(shape)}" if shape else "must be one number") from None
    if fault := outside_domain(param, value, on_edge):
        raise BadValue(fault)
    return param.domain.project(value)


def sizes_set_by(model: Model, values: Mapping[str, Any]) -> dict[Ref, int]:
    """Returns the free sizes that the shapes of these values show."""
    sizes: dict[Ref, int] = {}
    for param in model.params:
        try:
            shape = np.shape(values[param.name])
        except ValueError:  # ragged, which `as_value` reports
            continue
        for size, length in zip(reversed(param.shape), reversed(shape)):
            shift, size = size.as_coeff_Add()
            if isinstance(size, Ref) and size.array in model.free_sizes and len(shape) == len(param.shape):
                sizes.setdefault(size, length - int(shift))
    return sizes


@np.errstate(all="ignore")
def derived_values(model: Model, params: Mapping[str, np.ndarray], sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    known = known_values(model, params, sizes)
    values = {}
    for derived in model.derived:
        if math.prod(int(evaluate(size, known)) for size in derived.value.shape) <= limits.MAX_DERIVED:
            values[derived.name] = np.array(tabulate(derived.value.body, derived.value.axes, known), float)
    return values


def outside_domain(param: Parameter, value: np.ndarray, on_edge: bool = False) -> str:
    domain = param.domain
    outside = f"is outside its domain, which is {domain.name}"
    if not (np.isfinite(value) & (domain.low <= value) & (value <= domain.high)).all():
        return outside
    if not domain.keeps_rule(value, on_edge):
        return f"must {domain.rule}" if domain.rule else outside
    return ""
