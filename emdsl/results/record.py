"""Everything that a fit is, as plain values. This is what is saved, and what `--json` prints."""

import json
import math
from dataclasses import MISSING, asdict, dataclass, field, fields
from typing import Any, get_origin

import numpy as np

from emdsl.errors import Error, listing

FORMAT = 1
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Record:
    model: str
    n: float
    loglik: float
    n_params: int
    converged: bool
    passes: int
    params: dict[str, np.ndarray]
    updates: dict[str, str]
    trace: list[float]
    warnings: list[str]
    starts: dict[str, int]  # tried, agreed, collapsed, and the rows that they began on if not all
    classes: dict[str, dict[str, Any]]  # each class variable's shares and entropy
    text: str
    consts: dict[str, Any]
    set: dict[str, str]  # the consts that were overridden, as expressions
    sizes: dict[str, int]
    columns: dict[str, list[str]]
    levels: dict[str, list[list[str]]]
    data: dict[str, Any]  # its title, its rows, its columns of groups and weights, and what was set aside or noted
    fixed: dict[str, list[list[int]]]  # entries that are zero by convention
    unidentified: dict[str, str]  # parameters with no standard error, each with the reason
    edges: list[list[Any]]  # a name, an entry, and whether it runs to infinity rather than to zero
    iterates: list[dict[str, np.ndarray]] = field(default_factory=list)  # the start, and each iteration
    se: dict[str, np.ndarray] = field(default_factory=dict)
    se_notes: dict[str, np.ndarray] = field(default_factory=dict)  # why an entry has none
    selection: list[dict[str, Any]] = field(default_factory=list)  # the table that chose this fit

    @property
    def aic(self) -> float:
        return -2 * self.loglik + 2 * self.n_params

    @property
    def bic(self) -> float:
        return -2 * self.loglik + self.n_params * math.log(self.n)

    def as_dict(self, with_iterates: bool = False) -> dict[str, Any]:
        values = asdict(self) | {"iterates": self.iterates * with_iterates}
        optional = ("iterates", "se", "se_notes", "selection")
        head = {
            "format": FORMAT,
            **{key: values[key] for key in ("model", "n", "loglik", "n_params")},
            "aic": self.aic,
            "bic": self.bic,
        }
        head |= {"converged": self.converged, "iterations": len(self.trace)}
        return plain(head | {key: value for key, value in values.items() if value or key not in optional})


def plain(value: Any) -> Any:
    """Strict JSON: NaN becomes null, and infinity the largest number."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else math.copysign(1e308, value)
    return value


def as_json(value: dict[str, Any]) -> str:
    """One key to a line."""
    lines = (f" {json.dumps(key)}: {json.dumps(item, allow_nan=False)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def from_json(text: str, title: str) -> Record:
    try:
        saved = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"{title} is not a saved fit: it is not JSON ({error})") from None
    if not isinstance(saved, dict) or not isinstance(saved.get("format"), int):
        raise Error(f"{title} is not a saved fit. Make one with: emdsl fit MODEL DATA -o FIT.json")
    if saved["format"] != FORMAT:
        raise Error(f"{title} has format {saved['format']}, and this emdsl reads format {FORMAT}. Upgrade emdsl.")
    values = {own.name: saved[own.name] for own in fields(Record) if own.name in saved}
    if lacking := [own.name for own in fields(Record) if own.name not in saved and own.default_factory is MISSING]:
        raise Error(f"{title} is damaged: it lacks {listing(lacking, 5)}")
    try:
        for own in (own for own in fields(Record) if own.name in values):
            kind: Any = get_origin(own.type) or own.type
            if not isinstance(values[own.name], (int, float) if kind is float else kind):
                raise ValueError(f"{own.name} is of the wrong kind")
        for key, kind in (("params", float), ("se", float), ("se_notes", object)):
            values[key] = {name: np.array(value, kind) for name, value in values.get(key, {}).items()}
        values["iterates"] = [
            {name: np.array(v, float) for name, v in step.items()} for step in values.get("iterates", [])
        ]
        return Record(**values)
    except (TypeError, ValueError, AttributeError) as error:
        raise Error(f"{title} is damaged: {error}") from None
