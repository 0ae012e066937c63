"""A maximum and the verdict on it, written down as a record."""

from dataclasses import asdict
from typing import Any, cast

import numpy as np

from emdsl.data.binding import Bound
from emdsl.data.columns.assignment import GROUP, WEIGHT
from emdsl.data.encoding.encoder import Encoder
from emdsl.fit.engine.classes import Membership
from emdsl.fit.engine.integration import Laplace, Quadrature
from emdsl.fit.engine.problem import Point
from emdsl.fit.engine.program import Program
from emdsl.fit.record import LAPLACE, Classes, Integration, Record, Starts
from emdsl.fit.search.driver import Maximum
from emdsl.infer import diagnosis
from emdsl.infer.edges import Kind
from emdsl.infer.verdict import Verdict
from emdsl.language.model.ir import Model
from emdsl.language.model.values import derived_values
from emdsl.rows.blocks import CLUSTER, SAMPLING

MAX_KEPT = 20_000  # numbers in the iterates that a record keeps


def described(bound: Bound) -> dict[str, Any]:
    return {
        "title": bound.encoder.title,
        "rows": bound.tally.rows,
        **_groups(bound),
        "weights": bound.columns.get(WEIGHT, [None])[0],
        **_sampling(bound.encoder),
        **bound.settled,
        "has_header": bound.has_header,
        "case": "fold" if bound.encoder.fold_case else "keep",
        "missing": sorted(bound.tally.missing),
        "set_aside": bound.set_aside,
        "notes": bound.notes,
    }


def _groups(bound: Bound) -> dict[str, Any]:
    if len(columns := bound.columns.get(GROUP, [])) < 2:
        return {"groups": next(iter(columns), None)}
    counts, nesting = bound.tally.groupings, bound.encoder.model.nesting
    return {
        "groups": columns,
        "groupings": [{"per": name, "count": counts[name], "within": [*holders]} for name, holders in nesting],
    }


def _sampling(encoder: Encoder) -> dict[str, Any]:
    """Returns the keys for clusters, sampling weights and dropped rows, each only if it was asked for."""
    design = {"cluster": encoder.columns[CLUSTER][0]} if CLUSTER in encoder.columns else dict[str, Any]()
    if SAMPLING in encoder.columns:
        design |= {"sampling_weights": encoder.columns[SAMPLING][0], "sampling_scale": encoder.sampling_scale}
    return design | ({"drop_incomplete": True} if encoder.drop_incomplete else {})


def _setting(model: Model, bound: Bound, program: Program) -> dict[str, Any]:
    """Returns the fields that the model and the data settle before any fit."""
    return {
        "model": model.name,
        "n": _whole(bound.n),
        "bic_n": _whole(bound.tally.seen if model.is_series else bound.n),
        "text": model.source.text,
        "consts": {array.name: _as_typed(value) for array, value in model.consts.items()},
        "set": dict(model.settings),
        "sizes": {
            **bound.encoder.sizes,
            **{label.array.name: program.sizes[label.array.name] for label in model.labels},
        },
        "columns": {variable.name: bound.columns[variable.name] for variable in model.read},
        "levels": bound.encoder.levels,
        "designs": {
            name: {k: v for k, v in asdict(design).items() if v} for name, design in bound.encoder.designs.items()
        },
        "data": described(bound),
    }


def unjudged(model: Model, bound: Bound, program: Program, point: Point) -> Record:
    """Returns a record of values that are no maximum. It serves to label them, and to predict with them."""
    return Record(
        **_setting(model, bound, program),
        loglik=point.loglik,
        n_params=program.count,
        converged=False,
        passes=0,
        backend=program.backend.name,
        params=point.params,
        updates={},
        trace=[],
        warnings=bound.warnings,
        starts=Starts(tried=0, agreed=0, collapsed=0, sample=0),
        classes={},
        fixed={},
        unidentified={},
        edges=[],
    )


def record_of(model: Model, bound: Bound, maximum: Maximum, verdict: Verdict) -> Record:
    program, freedom = maximum.context.program, verdict.freedom
    params = {p.name: np.asarray(verdict.params[p.name]) for p in program.parameters}
    fixed: dict[str, list[list[int]]] = {}
    for parameter, entry in map(verdict.coords.entry, sorted(freedom.references)):
        fixed.setdefault(parameter.name, []).append(list(entry))
    setting = _setting(model, bound, program)
    return Record(
        **setting,
        loglik=maximum.run.point.loglik + maximum.correction,
        n_params=freedom.n_params,
        converged=verdict.converged and not maximum.interrupted,
        passes=maximum.passes,
        backend=program.backend.name,
        params=params,
        derived=derived_values(model, params, setting["sizes"]),
        updates={p.name: "numeric" if p.is_numeric else "closed-form" for p in program.parameters},
        trace=maximum.run.trace,
        warnings=list(diagnosis.warnings(model, bound, maximum, verdict)),
        starts=cast(Starts, asdict(maximum.effort)),
        classes={name: _shares(membership) for name, membership in verdict.classes.items()},
        fixed=fixed,
        integration=_integration(maximum),
        unidentified=dict.fromkeys(freedom.rotated, "identified only up to a rotation"),
        edges=[
            (name, list(entry), edge.kind is not Kind.LOW)
            for edge in verdict.edges
            if edge.kind is not Kind.IDLE
            for name, entry in verdict.entries(edge)
        ],
        iterates=verdict.path[: MAX_KEPT // sum(value.size for value in params.values())],
    )


def _shares(membership: Membership) -> Classes:
    count = membership.sizes.sum()
    return {"shares": (membership.sizes / count).tolist(), "count": count, "entropy": membership.entropy}


def _integration(maximum: Maximum) -> Integration:
    rule = maximum.integration
    if isinstance(rule, Quadrature):
        level = max(rule.level, 1)  # the search's sketch may have been enough here, but need not be for other rows
        return {"nodes": rule.nodes, "error": maximum.error, "level": level, "modes": rule.modes}
    if isinstance(rule, Laplace) and 0 < maximum.error < np.inf:
        return LAPLACE | {"error": maximum.error, "correction": maximum.correction}
    return LAPLACE.copy() if isinstance(rule, Laplace) else {}


def _whole(count: float) -> float:
    """Rounds a count that is whole but for rounding, as a sum of scaled weights is."""
    return round(count) if abs(count - round(count)) < 1e-12 * count else count


def _as_typed(value: np.ndarray) -> Any:
    is_whole = (np.abs(value) < 2**53).all() and not (value % 1).any()
    return (value.astype(int) if is_whole else value).tolist()
