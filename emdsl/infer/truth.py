"""The values that data were simulated from, to be shown beside the estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emdsl.fit.engine.problem import Problem
from emdsl.infer.matching import Matching
from emdsl.infer.verdict import FEW_ROWS
from emdsl.language.model import values
from emdsl.language.model.ir import Model
from emdsl.present.estimates import Truth
from emdsl.rows.backend import Params


def true_values(model: Model, sizes: Mapping[str, int], given: Mapping[str, Any]) -> Params:
    return values.checked(model, sizes, given, "the true value")


def matched(problem: Problem, true: Params, estimate: Params) -> Truth:
    if not true:
        return Truth()
    program, notes = problem.program, []
    few_rows = problem.on(problem.sample(FEW_ROWS))
    with np.errstate(all="ignore"):
        matching = Matching(few_rows, true, estimate)
        if [latent for latent in program.classes if matching.match_classes(latent)]:
            notes.append("The true classes are renumbered to match the fitted ones.")
        if matching.match_loadings():
            notes.append("The true loadings are rotated or reflected towards the fitted ones, which fits equally well.")
    return Truth(matching.truth, len(true) == len(estimate), notes)
