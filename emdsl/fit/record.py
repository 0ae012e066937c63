"""Everything that a fit is, as plain values. This is what is saved, and what `--json` prints."""

import json
import math
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, get_origin

import numpy as np

from emdsl.codegen.runtime.quadrature import RULE_LEVEL, RULE_MODES
from emdsl.errors import Error, listing
from emdsl.language.model.groupings import Nesting
from emdsl.rows.blocks import Arrays

FORMAT = 1
MAX_SAVED_VCOV = 1000  # rows
LAPLACE = {"method": "Laplace", "nodes": 1, "error": None}  # as the `integration`


@dataclass(frozen=True, kw_only=True)
class Record:
    model: str
    n: float
    bic_n: float
    loglik: float
    n_params: int
    converged: bool
    passes: int
    backend: str
    params: dict[str, np.ndarray]
    updates: dict[str, str]
    trace: list[float]
    warnings: list[str]
    starts: dict[str, Any]  # what the search has shown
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
    vcov: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # in the order of the table's rows
    derived: dict[str, np.ndarray] = field(default_factory=dict)
    derived_se: dict[str, np.ndarray] = field(default_factory=dict)  # their notes are among `se_notes`
    se_method: dict[str, Any] = field(default_factory=dict)  # its kind, its clusters, and any bootstrap's replicates
    intervals: dict[str, np.ndarray] = field(default_factory=dict)  # the bootstrap's lower ends, and its upper ones
    designs: dict[str, dict[str, Any]] = field(default_factory=dict)  # how covariates are made from the columns
    integration: dict[str, Any] = field(default_factory=dict)  # its nodes and its error, if the E-step is not exact
    selection: list[dict[str, Any]] = field(default_factory=list)  # the table that chose this fit

    @property
    def aic(self) -> float:
        return -2 * self.loglik + 2 * self.n_params

    @property
    def bic(self) -> float:
        return -2 * self.loglik + self.n_params * math.log(self.bic_n)

    @property
    def linked_sizes(self) -> dict[str, int]:
        """With the rule of quadrature that the fit ended on."""
        rule = self.integration
        return self.sizes | ({RULE_LEVEL: rule["level"], RULE_MODES: rule["modes"]} if "level" in rule else {})

    @property
    def group_columns(self) -> list[str]:
        named = self.data["groups"]
        return [named] if isinstance(named, str) else named or []

    @property
    def nesting(self) -> Nesting:
        return tuple((own["per"], tuple(own["within"])) for own in self.data.get("groupings", ()))

    def sources(self, name: str) -> list[str]:
        """The table's columns that a variable is made from."""
        return self.designs[name]["sources"] if name in self.designs else self.columns[name]

    def as_dict(self, to_save: bool = False) -> dict[str, Any]:
        """Only a saved fit has the iterates and the covariance matrix."""
        values = {own.name: getattr(self, own.name) for own in fields(self)}
        if not to_save:
            del values["iterates"]
        if not (to_save and len(self.vcov) <= MAX_SAVED_VCOV):
            del values["vcov"]
        optional = [own.name for own in fields(self) if own.default_factory is not MISSING and own.name != "derived"]
        head = {"format": FORMAT, **{key: values[key] for key in ("model", "n", "loglik", "n_params")}}
        head |= {"aic": self.aic, "bic": self.bic, "bic_n": self.bic_n}
        head |= {"converged": self.converged, "iterations": len(self.trace)}
        return plain(head | {key: value for key, value in values.items() if key not in optional or len(value)})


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
    if "n" in saved:
        saved.setdefault("bic_n", saved["n"])  # a fit without the key took n
    saved.setdefault("backend", "numpy")
    if lacking := [own.name for own in fields(Record) if own.name not in saved and own.default_factory is MISSING]:
        raise Error(f"{title} is damaged: it lacks {listing(lacking, 5)}")
    try:
        return _decoded({own.name: saved[own.name] for own in fields(Record) if own.name in saved})
    except (TypeError, ValueError, AttributeError) as error:
        raise Error(f"{title} is damaged: {error}") from None


def _decoded(values: dict[str, Any]) -> Record:
    """JSON has lists where a record has arrays, and may have a whole number for a float."""
    values["vcov"] = np.array(values.get("vcov", np.empty((0, 0))), float)
    for own in fields(Record):
        kind: Any = get_origin(own.type) or own.type
        if own.name in values and not isinstance(values[own.name], (int, float) if kind is float else kind):
            raise ValueError(f"{own.name} is of the wrong kind")
    for key in ("params", "se", "se_notes", "derived", "derived_se", "intervals"):
        values[key] = _as_arrays(values.get(key, {}), object if key == "se_notes" else float)
    values["iterates"] = [_as_arrays(step, float) for step in values.get("iterates", [])]
    return Record(**values)


def _as_arrays(lists: dict[str, Any], kind: type) -> Arrays:
    return {name: np.array(value, kind) for name, value in lists.items()}
