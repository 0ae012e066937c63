"""Whether a record that was read from a file agrees with its own model."""

import numpy as np

from emdsl.codegen.compiler import Compiler
from emdsl.data.columns.design import Design
from emdsl.fit.linking import shapes as shapes_of
from emdsl.fit.record import Record
from emdsl.infer.comparison.selection import screen
from emdsl.language.model.ir import Model
from emdsl.language.model.values import derived_values, outside_domain
from emdsl.present.estimates import tidy
from emdsl.present.summary import summary


def validate(compiler: Compiler, record: Record) -> None:
    """Raises ValueError, or whatever a part of the wrong kind leads to."""
    model, joint = compiler.model, compiler.usual.derivation.joint
    if (
        not all(isinstance(size, int) and 0 < size <= 10**7 for size in record.sizes.values())
        or not min(record.n, record.bic_n) > 0
    ):
        raise ValueError("a size is not a positive whole number")
    shapes = shapes_of(model, record.sizes)
    for param in model.params:
        for values in (record.params, *record.iterates, *filter(None, [record.se, record.se_notes])):
            if np.shape(values[param.name]) != shapes[param.name]:
                raise ValueError(f"{param.name} is not of the shape {list(shapes[param.name])}")
        if fault := outside_domain(param, record.params[param.name], on_edge=True):
            raise ValueError(f"{param.name} {fault}")
    if record.vcov.ndim != 2 or len(record.vcov) not in (0, len(tidy(model, joint, record)["estimate"])):
        raise ValueError("vcov does not have one row for each estimate")
    _check_columns(model, record, shapes)
    keys = {"title", "rows", "groups", "weights", "has_header", "case", "missing", "set_aside", "notes"}
    if lacking := keys - record.data.keys():
        raise ValueError(f"data lacks {min(lacking)}")
    for name, value in derived_values(model, record.params, record.sizes).items():
        if any(np.shape(own[name]) != value.shape for own in (record.derived, record.derived_se) if own):
            raise ValueError(f"{name} is not of the shape {list(value.shape)}")
    str(summary(model, joint, record))
    if record.selection:
        str(screen(record, record.selection, record.selection[0]))


def _check_columns(model: Model, record: Record, shapes: dict[str, tuple[int, ...]]) -> None:
    for variable in model.read:
        columns, count = record.columns[variable.name], shapes[variable.name][0]
        levels = record.levels[variable.name] if variable.levels is not None else [[]] * count
        if (
            len(columns) != count
            or len(levels) != count
            or not all(isinstance(text, str) for own in (columns, *levels) for text in own)
        ):
            raise ValueError(f"the columns or levels of {variable.name} do not match the model")
    for name, design in record.designs.items():
        if Design(**design).width != len(record.columns[name]) or Design(**design).names != record.columns[name]:
            raise ValueError(f"the coding of {name} does not match its columns")
