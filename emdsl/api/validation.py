"""What a schema cannot check in a saved fit: that its parts agree with its model, and with one another."""

import itertools
from collections.abc import Collection, Mapping

import numpy as np

from emdsl.algebra.evaluate import evaluate
from emdsl.codegen.compiler import Compiler, compiler_of
from emdsl.data.columns.design import Design, Function
from emdsl.derive.derivation import Derivation
from emdsl.derive.recall import recalled
from emdsl.errors import ModelError, Source, UsageError, listing
from emdsl.fit import linking
from emdsl.fit.record import LAPLACE, Record, Restriction, SmallSample, plain
from emdsl.infer.comparison import selection
from emdsl.language.model.check import check_model, nested
from emdsl.language.model.ir import Model
from emdsl.language.model.transforms import transform_in
from emdsl.language.model.values import derived_values, outside_domain
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.groups import shapes_of
from emdsl.predict.recall import kept_for
from emdsl.present.estimates import all_rows, estimates

Shapes = Mapping[str, tuple[int, ...]]
BOOTSTRAP = ["kind", "replicates"]  # the only source of intervals before there was `df`
NEEDS = {"calendar": "time", "sampling_weights": "sampling_scale", "sampling_scale": "sampling_weights"}  # in `data`


class Damage(Exception):
    """A fault in a saved fit. Its text begins with the place."""


def require(condition: object, place: str, fault: str) -> None:
    if not condition:
        raise Damage(f"{place}: {fault}")


def checked_compiler(record: Record, title: str) -> Compiler:
    """Returns the compiler of the record's model, or raises `Damage`."""
    try:
        model = check_model(record.model, Source(f"the model in {title}", record.text), record.set)
    except UsageError as error:
        raise Damage(f"set: {error}") from None
    _check_consts(model, record)
    _check_data(model, record)
    _require_keys("sizes", record.sizes, [size.name for size in (*model.free_sizes, *(q.array for q in model.labels))])
    compiler = compiler_of(nested(model, record.nesting) if record.nesting else model)
    shapes = linking.shapes(model, record.sizes)
    _check_columns(model, record, shapes)
    _check_estimates(model, record, {param.name: shapes[param.name] for param in model.params})
    _check_latents(compiler.given(record.data["missing"]).derivation, record)
    if record.groups:
        _check_groups(FittedModel(compiler, record).posterior_of_table.derivation, record)
    count = len(all_rows(estimates(FittedModel(compiler, record))))
    require(record.vcov.shape in ((0, 0), (count, count)), "vcov", "it needs a row and a column for each estimate")
    require(record.held_vcov.shape in ((0, 0), record.vcov.shape), "held_vcov", "it needs the shape of vcov")
    if record.small_sample:
        _check_small_sample(record.small_sample, count)
    if record.selection:
        _check_selection(record)
    return compiler


def _require_keys(place: str, present: Collection[str], needed: Collection[str]) -> None:
    lacking = [key for key in needed if key not in present]
    require(not lacking, place, f"it lacks {listing(lacking)}")


def _require_shapes(place: str, arrays: Mapping[str, np.ndarray], shapes: Shapes) -> None:
    _require_keys(place, arrays, shapes)
    for name, shape in shapes.items():
        require(arrays[name].shape == shape, f"{place}.{name}", f"it is not of the shape {list(shape)}")


def _check_consts(model: Model, record: Record) -> None:
    _require_keys("consts", record.consts, [array.name for array in model.consts])
    for array, value in model.consts.items():
        stated = np.array(record.consts[array.name], object)
        is_numeric = stated.shape == value.shape and all(isinstance(cell, int | float) for cell in stated.flat)
        agrees = is_numeric and np.allclose(stated.astype(float), plain(value))
        require(agrees, f"consts.{array.name}", "it is not the value that text and set give")


def _check_data(model: Model, record: Record) -> None:
    data, groupings = record.data, [grouping.name for grouping in model.groupings]
    _require_keys("data", data, [needed for key, needed in NEEDS.items() if key in data])
    observed = {variable.name for variable in model.observed}
    require(observed.issuperset(data["missing"]), "data.missing", "it names a variable that is not observed")
    count = len(model.group_columns)
    require(len(record.group_columns) == count, "data.groups", f"the model's groups are in {count} columns")
    outer: list[str] = []
    for name, holders in record.nesting:
        is_ordered = list(holders) == [holder for holder in outer if holder in holders]
        require(is_ordered, "data.groupings", f"those that contain {name} are not among those before it")
        outer.append(name)
    require(sorted(outer) == sorted(groupings if count > 1 else []), "data.groupings", "they are not the model's")


def _check_columns(model: Model, record: Record, shapes: Shapes) -> None:
    _require_keys("columns", record.columns, [variable.name for variable in model.read])
    for variable in model.read:
        name, (count,) = variable.name, shapes[variable.name]
        require(len(record.columns[name]) == count, f"columns.{name}", f"by the model and its sizes there are {count}")
        if variable.levels is not None:
            levels, most = record.levels.get(name, []), evaluate(variable.levels, model.known(record.sizes))
            fits = len(levels) == count and all(len(labels) <= most for labels in levels)
            require(fits, f"levels.{name}", f"each of its columns needs a list of up to {most:g} labels")
    for name, coding in record.designs.items():
        design, columns, place = Design(**coding), record.columns.get(name, []), f"designs.{name}"
        factors, sources = list(itertools.chain(*design.terms)), set(range(len(design.sources)))
        is_whole = len(sources) == len(design.levels) == len(design.unused)
        is_whole &= set(factors) <= set(range(len(design.factors))) and sources == set(design.sources_of(factors))
        require(is_whole, place, "its terms and levels do not match its sources")
        for at, function in enumerate(design.functions):
            require(_is_sound(function, design), f"{place}.functions[{at}]", "its text, sources and knots do not agree")
        require(design.width == len(columns) and design.names == columns, place, f"it does not make columns.{name}")


def _is_sound(function: Function, design: Design) -> bool:
    try:
        transform, knots = transform_in(function["text"]), function["knots"]
    except ModelError:
        return False
    has_knots = len(knots) == transform.splines + bool(transform.splines) and bool((np.diff(knots) > 0).all())
    return has_knots and [design.levels[at] for at in function["sources"]] == [None] * len(transform.columns)


def _check_estimates(model: Model, record: Record, shapes: Shapes) -> None:
    _require_shapes("params", record.params, shapes)
    require(len(record.params) == len(shapes), "params", "it names a parameter that the model lacks")
    for param in model.params:
        fault = outside_domain(param, record.params[param.name], on_edge=True)
        require(not fault, f"params.{param.name}", f"it {fault}")
    for at, params in enumerate(record.iterates):
        _require_shapes(f"iterates[{at}]", params, shapes)
    _require_shapes("flat", record.flat, shapes if record.flat else {})
    require(all(np.isfinite(move).all() for move in record.flat.values()), "flat", "it has a cell that is no number")
    _require_keys("updates", record.updates, shapes)
    for name, entries in record.fixed.items():
        is_inside = name in shapes and set(map(tuple, entries)) <= set(np.ndindex(shapes[name]))
        require(is_inside, f"fixed.{name}", "it names an entry that the model lacks")

    for label in model.labels:
        length = shapes[label.entry.array.name][label.axis]
        require(record.sizes[label.array.name] <= length, "sizes", "it places a label past the end of its axis")
    values = derived_values(model, record.params, record.sizes) if record.derived or record.derived_se else {}
    derived = {name: value.shape for name, value in values.items()}  # the first release saved none
    _require_shapes("derived", record.derived, derived)
    _check_errors(record, shapes, derived)


def _check_errors(record: Record, shapes: Shapes, derived: Shapes) -> None:
    if record.se or record.se_notes or record.se_method:
        _require_shapes("se", record.se, shapes)
        _require_shapes("derived_se", record.derived_se, derived)
        _require_shapes("se_notes", record.se_notes, {**shapes, **derived})
    if record.se_method or record.intervals:
        _require_keys("se_method", record.se_method, ["kind"] if record.df or not record.intervals else BOOTSTRAP)
    if "replicates" in record.se_method or record.intervals:
        ends = {name: (2, *shape) for name, shape in {**shapes, **derived}.items()}
        _require_shapes("intervals", record.intervals, ends)
    _require_shapes("df", record.df, shapes if record.df or record.small_sample else {})
    _require_keys("reml", record.reml, Restriction.__annotations__ if record.reml else ())
    if small := record.small_sample:
        _require_keys("small_sample", small, SmallSample.__annotations__)
        _require_shapes("small_sample.t", small["t"], {**shapes, **derived})
        _require_shapes("small_sample.derived_df", small["derived_df"], derived)


def _check_small_sample(small: SmallSample, count: int) -> None:
    q, p, *_ = np.atleast_3d(small["changes"]).shape
    tables = {"shift": small["shift"], "root": small["root"], "changes": small["changes"]}
    _require_shapes("small_sample", tables, {"shift": (count,), "root": (count, p + q + 1), "changes": (q, p, p)})
    require(all(np.isfinite(table).all() for table in tables.values()), "small_sample", "a cell is no number")


def _check_latents(derivation: Derivation, record: Record) -> None:
    known = derivation.model.known(record.sizes)
    for latent in derivation.joint.classes:
        if latent.variable.kind == "latent" and not latent.variable.axis:
            name, count = latent.variable.name, int(evaluate(latent.index.size, known))
            _require_keys("classes", record.classes, [name])
            require(len(record.classes[name]["shares"]) == count, f"classes.{name}", f"it needs {count} shares")
    rule = record.integration
    if "method" in rule or derivation.e_step.laplace and not rule:
        _require_keys("integration", rule, LAPLACE)
    elif rule or derivation.nodes:
        _require_keys("integration", rule, ["nodes", "error", "level", "modes"])
        require(rule["error"] is not None, "integration.error", "it is not a number")


def _check_groups(derivation: Derivation, record: Record) -> None:
    plates = [plate for plate in recalled(derivation.joint) if kept_for(plate, record.groups)]
    require(len(plates) == len(record.groups), "groups", "its latents are not those of the model's groups")
    for plate in plates:
        kept, (shape, lengths) = kept_for(plate, record.groups), shapes_of(plate, derivation.model.known(record.sizes))
        assert kept
        place, shape, entries = f"groups.{kept['per']}", (*shape, len(kept["digests"])), sum(lengths)
        shares, means, covariances = kept["shares"], kept["means"], kept["covariances"]
        is_whole = means.shape == (entries, *shape) and covariances.shape == (entries, *means.shape)
        require(shares.shape == shape and (is_whole or not entries), place, "its tables do not match its groups")
        tables = (shares, means, covariances, *kept.get("slopes", {}).values())
        are_numbers = all(np.isfinite(table).all() for table in tables)
        require(are_numbers and (shares >= 0).all(), place, "it has a cell that is no probability or no number")
        if "slopes" in kept:
            shapes = {name: (*value.shape, 1 + entries, *shape) for name, value in record.params.items()}
            _require_shapes(f"{place}.slopes", kept["slopes"], shapes)


def _check_selection(record: Record) -> None:
    rows = record.selection
    for at, row in enumerate(rows):
        is_alike = row["consts"] and row["consts"].keys() == rows[0]["consts"].keys()
        require(is_alike, f"selection[{at}].consts", "the rows do not vary the same consts")
    try:
        selection.summary(record, rows, selection.best_of(rows))
    except (TypeError, ValueError):
        raise Damage("selection: its rows do not make a table") from None
