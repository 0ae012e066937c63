"""A fit as JSON: writing it, and reading it back through the schema that `Record` states.

Keys are only ever added to a format, and a new key is optional, so that a fit saved by any release still opens.
"""

import json
import math
from dataclasses import MISSING, fields
from functools import partial
from types import NoneType
from typing import Any, get_args, get_origin

import msgspec
import numpy as np

from emdsl.api.validation import Damage, checked_compiler, require
from emdsl.codegen.compiler import Compiler
from emdsl.errors import Error, ModelError, listing, printable
from emdsl.fit.record import FailedRow, FittedRow, Record, plain

FORMAT = 1
MAX_SAVED_VCOV = 1000  # rows
REQUIRED = [field.name for field in fields(Record) if field.default_factory is MISSING]


def as_dict(record: Record, to_save: bool = False) -> dict[str, Any]:
    """Returns the JSON result, without its empty optional keys. Only a saved fit has the bulky ones."""
    values = {field.name: getattr(record, field.name) for field in fields(Record)}
    if not to_save:
        del values["iterates"], values["groups"], values["flat"], values["small_sample"], values["profiled"]
    if not (to_save and len(record.vcov) <= MAX_SAVED_VCOV):
        del values["vcov"], values["held_vcov"]
    kept = {key: value for key, value in values.items() if key in (*REQUIRED, "derived") or len(value)}
    return plain({"format": FORMAT} | _headline(record) | kept)


def _headline(record: Record) -> dict[str, Any]:
    """Returns the keys that come first. Some are computed from the rest."""
    keys = ("model", "n", "loglik", "n_params", "aic", "bic", "bic_n", "converged", "iterations")
    return {key: getattr(record, key) for key in keys}


def as_json(document: dict[str, Any]) -> str:
    """Returns strict JSON with one key to a line."""
    lines = (f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def saved_text(record: Record) -> str:
    return as_json(as_dict(record, to_save=True))


def opened(text: str, title: str) -> tuple[Compiler, Record]:
    """Returns the model and the record of a saved fit, which messages call `title`."""
    try:
        saved = json.loads(text, parse_constant=lambda _: None)  # NaN and Infinity are not JSON
    except (ValueError, RecursionError) as error:
        raise Error(f"{title} is not a saved fit: it is not JSON ({error})") from None
    if not isinstance(saved, dict) or not isinstance(saved.get("format"), int):
        raise Error(f"{title} is not a saved fit. Make one with: emdsl fit MODEL DATA -o FIT.json")
    if saved["format"] != FORMAT:
        raise Error(f"{title} has format {saved['format']}, and this emdsl reads format {FORMAT}. Upgrade emdsl.")
    try:
        record = _record(saved)
        return checked_compiler(record, title), record
    except ModelError as error:
        raise Error(f"{title} is damaged: text: the model is refused.\n{error}") from None
    except (Damage, TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise Error(f"{title} is damaged: {printable(str(error))}") from None


def _record(saved: dict[str, Any]) -> Record:
    saved = {"bic_n": saved.get("n"), "backend": "numpy"} | saved  # the first release had neither key
    if lacking := [key for key in (*REQUIRED, "aic", "bic", "iterations") if key not in saved]:
        raise Damage(f"it lacks {listing(lacking, 5)}")
    present = (field for field in fields(Record) if field.name in saved)
    record = Record(**{field.name: _converted(saved[field.name], field.type, field.name) for field in present})
    for at, row in enumerate(record.selection):
        _converted(row, FailedRow if "error" in row else FittedRow, f"selection[{at}]")
    inputs = {"aic": "loglik and n_params", "bic": "loglik, n_params and bic_n", "iterations": "trace"}
    for key, source in inputs.items():
        stated, computed = _converted(saved[key], float, key), plain(getattr(record, key))
        require(math.isclose(stated, computed, abs_tol=1e-9), key, f"it does not agree with {source}")
    return record


def _converted(value: Any, kind: Any, place: str) -> Any:
    """Returns the value as that type. msgspec's messages leave out a dict's keys, so dicts are walked here."""
    if get_origin(kind) is dict and isinstance(value, dict):
        return {name: _converted(entry, get_args(kind)[1], f"{place}.{name}") for name, entry in value.items()}
    try:
        return msgspec.convert(value, kind, dec_hook=partial(_array, is_text=place.startswith("se_notes")))
    except msgspec.ValidationError as error:
        fault, _, path = str(error).partition(" - at `$")
        raise Damage(f"{place}{path.rstrip('`')}: {fault[:1].lower()}{fault[1:]}") from None


def _array(kind: type, lists: Any, is_text: bool) -> np.ndarray:
    """Returns nested lists as an array. Among numbers, null stands for NaN."""
    cells = np.array(lists, object)
    if not set(map(type, cells.ravel())) <= ({str} if is_text else {int, float, NoneType}):
        raise ValueError(f"expected a rectangular array of {'text' if is_text else 'numbers'}")
    return cells if is_text else cells.astype(float)
