"""Steps of a series in which a state has no noise, as between two readings at one time."""

import numpy as np
from sympy import Expr, Float, S

from emdsl.algebra.evaluate import Values, tabulate
from emdsl.algebra.indices import arrays, free, substitute
from emdsl.algebra.symbols import ROW, ordered
from emdsl.data.groups.grouping import GroupError, step_in_words
from emdsl.language.laws import Evolving
from emdsl.language.model.ir import Model
from emdsl.rows.blocks import Block


def check_still_steps(model: Model, rows: Block, known: Values) -> None:
    """Refuses a step with no noise that a parameter can move, as it adds nothing to Q."""
    laws = {state: state.law for state in model.evolving if isinstance(state.law, Evolving)}
    for state, law in laws.items():
        if law.has_noise == 1:
            continue
        values = {**known, **{cell.array: rows[cell.array.name] for cell in model.cells}}
        is_still = (_by_row(law.has_noise, values, rows)[0] == 0) & (rows.steps(model.series) > law.opening)
        for row in np.flatnonzero(is_still & model.is_joint)[:1]:
            raise GroupError(
                f"{state.name} has a variance of zero in {step_in_words(model, rows, row)}, and a state that is seen "
                "through a link or crossed with groups needs noise in every step. Add a little to that variance."
            )
        for row in np.flatnonzero(is_still & _is_moved_by_parameters(law, values, rows))[:1]:
            raise GroupError(
                f"{state.name} has a variance of zero in {step_in_words(model, rows, row)}, yet a parameter moves it "
                "there, which EM cannot estimate. Add a little to that variance, or let the move be zero with it."
            )


def _is_moved_by_parameters(law: Evolving, values: Values, rows: Block) -> np.ndarray:
    """Marks the rows in which the next state's mean differs between two trial values of the parameters."""
    tables = []
    for trial in (0.37, 0.61):
        mean = law.later.arguments[0][1].body
        for at, array in enumerate(arrays(mean, "param", "latent")):
            number = S.One if array.role == "latent" else Float(trial ** (at + 1))
            mean = substitute(mean, array, lambda _, number=number: number)  # type: ignore[misc]
        tables.append(_by_row(mean, values, rows))
    return ~np.isclose(tables[0], tables[1], 1e-12).all(0)


def _by_row(expr: Expr, values: Values, rows: Block) -> np.ndarray:
    table = tabulate(expr, ordered(free(expr) - {ROW}), values, {ROW: np.arange(len(rows)) + 1})
    return table.reshape(-1, len(rows))
