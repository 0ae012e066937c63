"""Draws from a model, one variable after another, each for all rows at once.

Variables that depend on their own earlier rows, directly or through each other, form a loop and are drawn together.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from emdsl.algebra.evaluate import Values, evaluate, tabulate
from emdsl.algebra.indices import arrays
from emdsl.algebra.symbols import ROW, Array
from emdsl.errors import FitError
from emdsl.language.laws import Tensor
from emdsl.language.laws.law import Rng
from emdsl.language.model.ir import Model
from emdsl.language.model.recording import record
from emdsl.language.model.recursions import Target, draw_together, linear_moments
from emdsl.language.model.variables import Variable
from emdsl.rows.blocks import Arrays, Block


def known_values(model: Model, params: Mapping[str, np.ndarray], sizes: Mapping[str, int]) -> dict[Array, np.ndarray]:
    return model.known(sizes) | {param.array: params[param.name] for param in model.params}


def totals_key(variable: Variable) -> str:
    return f"#total {variable.name}"


def as_given(model: Model, rows: Block) -> Block:
    """Returns the rows without their outcomes, but with the totals of counts, which a draw takes as given."""
    outcomes = {variable.name for variable in model.observed}
    cells = {name: column for name, column in rows.cells.items() if name not in outcomes}
    totals = {totals_key(v): np.nansum(rows[v.name], 0) for v in model.observed if v.has_total}
    return replace(rows, cells=cells | totals)


def can_be_drawn(model: Model, variable: Variable) -> bool:
    """Limits can be put on each value as it comes. Other censoring has to wait for all the rows."""
    return not variable.censoring or variable.is_clipped or variable.name not in model.looked_back_at


def draw(
    model: Model, known: Values, given: Block, rng: Rng, table: Block | None = None, begun: Arrays | None = None
) -> Arrays:
    """Returns all variables, having drawn those that `given` lacks. A latent of a group has one entry for each group.

    Censored variables have their true values, unless there is a `table` of these rows to be censored like. A series
    takes from that the first values which the model does not explain. `begun` holds more values to be kept, with NaN
    where one is to be drawn; a series goes on from them.
    """
    values = {**known, **{v.array: given[v.name] for v in model.variables if v.name in given.cells}}
    waiting = [variable for variable in model.variables if variable.law and variable.name not in given.cells]
    for variable in waiting:
        if not can_be_drawn(model, variable):
            raise FitError(f"cannot draw {variable.name}: later rows need its recorded value, which no limits settle")
    steps = given.steps(model.series)
    kept = {**(begun or {}), **(openings(model, table) if table else {})}
    before_limits: dict[Array, np.ndarray] = {}

    def target(variable: Variable) -> Target:
        plain = _target(model, known, given, variable, kept.get(variable.name))
        if variable.is_clipped and (variable.name in model.looked_back_at or model.children(variable)):
            before_limits[variable.array] = np.empty(plain.kept.shape)
        return replace(plain, before_limits=before_limits.get(variable.array))

    for together in _in_order(waiting):
        values |= draw_together(list(map(target, together)), values, waiting, steps, rng)
        for variable in together:
            if variable.censoring and table is not None:
                record(model, variable, values, table, rng)
            _keep_one_for_each_group(variable, given, values, before_limits)
    if table is None:
        values |= before_limits
    return {array.name: column for array, column in values.items() if array.role in ("data", "latent")}


def flat_values(model: Model, rows: Block, latents: Arrays) -> Arrays:
    """Returns the values of the latents in the places where they are flat, one series after another."""
    steps = rows.steps(model.series)
    return {v.name: latents[v.name][..., steps <= v.flat_rows if v.is_chain else [0]] for v in model.flat}


def begun_at(model: Model, rows: Block, values: Arrays) -> Arrays:
    """Returns what `draw` is to keep, given such values. They are used in turn."""
    begun = {}
    for latent in (latent for latent in model.flat if latent.name in values):
        is_flat, given = (rows.steps(model.series) <= latent.flat_rows) | latent.is_once, values[latent.name]
        begun[latent.name] = np.where(is_flat, given[..., (is_flat.cumsum() - 1) % given.shape[-1]], np.nan)
    return begun


@np.errstate(all="ignore")
def draw_origins(model: Model, known: Values, rows: Block, drawn: Arrays, rng: Rng) -> Arrays:
    """Draws the latents of which outcomes are functions. `drawn` has the other variables, as `draw` returns them."""
    values, latents = {**known, **{variable.array: drawn[variable.name] for variable in model.variables}}, Arrays()
    for outcome in model.observed:
        if outcome.origin:
            table = partial(tabulate, values=values, positions=_target(model, known, rows, outcome, None).at)
            latents |= zip((latent.name for latent in outcome.behind), outcome.origin.draws(outcome.entry, table, rng))
    return latents


def normal_moments(
    model: Model, known: Values, rows: Block, laws: Mapping[Variable, tuple[Tensor, Tensor]]
) -> dict[Variable, tuple[np.ndarray, np.ndarray]]:
    """Returns the means and variances of outcomes that form a linear recursion, onwards from their given cells."""
    values = {**known, **{variable.array: rows[variable.name] for variable in model.read}}
    targets = [_target(model, known, rows, variable, rows[variable.name]) for variable in laws]
    return dict(zip(laws, linear_moments(targets, list(laws.values()), values, rows.steps(model.series))))


def _target(model: Model, known: Values, given: Block, variable: Variable, kept: np.ndarray | None) -> Target:
    rows = slice(None) if variable.held_by == ROW else given.per(variable.group).starts
    at = {plate: given.per(plate.of).group[rows] + 1 for plate in model.shared_plates}
    at[ROW] = np.arange(1, len(given) + 1)[rows]
    shape = (*(int(evaluate(axis.size, known)) for axis in variable.axes), len(at[ROW]))
    return Target(
        variable=variable,
        at=at,
        kept=np.broadcast_to(np.nan if kept is None else kept[..., rows], shape),
        totals=given[totals_key(variable)] if variable.has_total else None,
        before_limits=None,
    )


def openings(model: Model, table: Block) -> Arrays:
    """Returns the outcomes of the first rows, whose lines would need a row before them, and NaN for the rest."""
    looking_back = (v for v in model.observed if v.reach and v.name in table.cells)
    return {v.name: np.where(table.steps(model.series) <= v.reach, table[v.name], np.nan) for v in looking_back}


def _in_order(waiting: list[Variable]) -> Iterator[list[Variable]]:
    """Yields each loop, and each variable that is in none, after all that it depends on."""
    needs = np.eye(len(waiting), dtype=bool)
    for at, variable in enumerate(waiting):
        used = {ref.array for ref in variable.inputs}
        if variable.censoring:  # competing risks are recorded when the last of them has been drawn
            used |= {*arrays(variable.limits), *(v.array for v in waiting[:at] if v.censoring)}
        needs[at] |= [other.array in used for other in waiting]
    for via in range(len(waiting)):
        needs |= np.outer(needs[:, via], needs[via])
    is_left = np.ones(len(waiting), bool)
    while is_left.any():
        is_ready = is_left & ~(needs & ~needs.T & is_left).any(1)
        together = np.flatnonzero(needs[is_ready.argmax()] & is_left)
        is_left[together] = False
        yield [waiting[at] for at in together]


def _keep_one_for_each_group(variable: Variable, rows: Block, *tables: dict[Array, np.ndarray]) -> None:
    """An outcome of a group is drawn and censored in every row, and all rows then take the values of the first."""
    if variable.unit != variable.held_by:
        groups = rows.per(variable.group)
        for table in tables:
            table |= {a: table[a][..., groups.starts[groups.group]] for a in variable.recorded_in if a in table}
