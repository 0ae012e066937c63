"""Steps of a series in which a state has no noise, as between two readings at one time, or time runs back."""

import numpy as np
from sympy import Expr, Float, Mul, S

from emdsl.algebra.evaluate import Values, tabulate
from emdsl.algebra.indices import arrays, free, refs, scalar_and_matrix, substitute
from emdsl.algebra.nodes import Expm
from emdsl.algebra.symbols import ROW, lag_of, ordered
from emdsl.data.groups.grouping import GroupError, step_in_words
from emdsl.language.laws import Categorical, Evolving, Markov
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


def check_gaps(model: Model, rows: Block, known: Values) -> None:
    """Refuses a negative time in the exponential that gives a law its probabilities."""
    for variable in (variable for variable in model.variables if isinstance(variable.law, Categorical | Markov)):
        for node in (node for _, value in variable.arguments for node in value.body.atoms(Expm)):
            factors = Mul.make_args(scalar_and_matrix(node.body, node.bound)[0])
            gap = Mul(*(part for part in factors if arrays(part, "data") and not arrays(part, "param", "latent")))
            values = {**known, **{array: rows[array.name] for array in arrays(gap, "data")}}
            is_back = (_by_row(gap, values, rows) < 0).any(0)
            if back := max([variable.reach, *map(lag_of, refs(gap))]):
                is_back &= rows.steps(model.series) > back
            for row in np.flatnonzero(is_back)[:1]:
                where = step_in_words(model, rows, row) if model.is_series else "a row"
                fix = "Put the rows in the order of time, as --time does, and give a first row a gap of 0."
                raise GroupError(f"the time in the expm of {variable.name} is negative in {where}. {fix}")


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
