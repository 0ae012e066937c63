"""The values that data were simulated from, to be shown beside the estimates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emdsl.engine.problem import Problem
from emdsl.engine.program import Params
from emdsl.errors import UsageError
from emdsl.inference.matching import Matching
from emdsl.inference.verdict import FEW_ROWS
from emdsl.linker import shapes
from emdsl.model import values
from emdsl.model.ir import Model


@dataclass(frozen=True)
class Truth:
    params: Params = field(default_factory=dict)  # those that were given
    is_complete: bool = False
    notes: list[str] = field(default_factory=list)  # how they differ from what was typed


def true_values(model: Model, sizes: Mapping[str, int], given: Mapping[str, Any]) -> Params:
    values.check_names(model, given)
    found, shape = {}, shapes(model, sizes)
    for name, value in given.items():
        try:
            found[name] = np.asarray(values.as_value(model.param(name), value, shape[name], on_edge=True))
        except values.BadValue as fault:
            raise UsageError(f"the true value of {name} {fault}") from None
    return found


def matched(problem: Problem, true: Params, estimate: Params) -> Truth:
    if not true:
        return Truth()
    program, notes = problem.program, []
    few_rows = problem.on(problem.data.sample(FEW_ROWS, np.random.default_rng(0), program.has_chain))
    with np.errstate(all="ignore"):
        matching = Matching(few_rows, true, estimate)
        if [latent for latent in program.classes if matching.match_classes(latent)]:
            notes.append("The true classes are renumbered to match the fitted ones.")
        if matching.match_loadings():
            notes.append("The true loadings are rotated or reflected towards the fitted ones, which fits equally well.")
    return Truth(matching.truth, len(true) == len(estimate), notes)
