"""Draws of everything that some rows lack: latents, missing cells, and the true values behind censored ones.

The posterior gives the unknowns that the likelihood had to integrate out. Any other missing cell merely dropped its
term, so it is drawn from its own law, given those.
"""

from dataclasses import replace

import numpy as np

from emdsl.algebra.evaluate import Values, tabulate
from emdsl.algebra.identities import tidy
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import ROW, Array
from emdsl.language.laws import MvNormal
from emdsl.language.laws.law import Rng
from emdsl.language.model.ir import Model
from emdsl.language.model.sampling import as_given, draw, draw_origins, known_values
from emdsl.language.model.variables import Variable
from emdsl.numerics.paths import chosen
from emdsl.predict.fitted import lacks_covariates, totals_of, windows_in
from emdsl.predict.posterior import Posterior
from emdsl.rows.blocks import Arrays, Block
from emdsl.rows.handling import take, with_cells

CANDIDATES, FEWEST_CANDIDATES = 1000, 100  # for the values in one run of gaps in an autoregression
CELLS, SWEEPS = 1_000_000, 6  # in hand at a time; and over runs that are near each other
LOW, HIGH, TRUE = (Array(name, "data") for name in ("#low", "#high", "#true"))


def copies_of(rows: Block, places: np.ndarray, opens: np.ndarray, count: int) -> Block:
    """Returns the places so many times over. Each that `opens` begins a series of its own."""
    return replace(take(rows, np.tile(places, count)), first=np.tile(opens, count))


def _by_unit(model: Model, rows: Block) -> Block:
    """Returns the rows with one entry of a group's latent for each group, as a draw takes it."""
    shared = (latent for latent in model.latents if latent.unit != ROW)
    return with_cells(rows, {v.name: rows[v.name][..., rows.per(v.group).starts] for v in shared})


def with_outcomes_drawn(model: Model, known: Values, rows: Block, rng: Rng) -> Arrays:
    """Draws the empty cells of rows that hold their latents, and returns the outcomes."""
    gapped = {v.name: rows[v.name] for v in model.observed if np.isnan(rows[v.name]).any()}
    given = {name: column for name, column in _by_unit(model, rows).cells.items() if name not in gapped}
    drawn = draw(model, known, with_cells(as_given(model, rows), given), rng, begun=gapped)
    return {variable.name: drawn[variable.name] for variable in model.observed}


def futures(posterior: Posterior, places: np.ndarray, count: int, rng: Rng) -> Arrays:
    """Returns paths of the outcomes as [..., path, place]. The places are the end of each series, with its past."""
    model, hidden = posterior.model, posterior.draw(rng, count, places)
    copies = copies_of(posterior.rows, places, posterior.opens(places), count)
    copies = with_cells(copies, {name: draws.reshape(*draws.shape[:-2], -1) for name, draws in hidden.items()})
    paths = with_outcomes_drawn(model, known_values(model, posterior.params, posterior.sizes), copies, rng)
    return {name: path.reshape(*path.shape[:-1], count, -1) for name, path in paths.items()}


@np.errstate(all="ignore")
def completed(posterior: Posterior, rng: Rng) -> Arrays:
    """Returns one draw of each latent and each outcome, by row. What the model does not explain stays NaN."""
    model, known = posterior.model, known_values(posterior.model, posterior.params, posterior.sizes)
    hidden = {name: draws[..., 0, :] for name, draws in posterior.draw(rng).items()}
    rows = with_cells(posterior.rows, hidden)
    is_unexplained = _unexplained(model, rows)
    rows = with_cells(rows, with_outcomes_drawn(model, known, _with_gaps_bridged(model, known, rows, rng), rng))
    drawn = {variable.name: rows[variable.name] for variable in (*model.latents, *model.observed)}
    drawn |= {variable.name: _true_values(posterior, known, variable, rows, rng) for variable in model.censored}
    drawn |= draw_origins(model, known, rows, _by_unit(model, rows).cells, rng)
    for variable in model.observed:
        has_no_law = lacks_covariates(model, rows, variable) | is_unexplained & bool(variable.lagged)
        is_hidden = np.isnan(cells := posterior.rows[variable.name])
        if variable.censoring:
            is_hidden = is_hidden | windows_in(posterior, variable).is_censored.reshape(cells.shape)
        is_undrawn = has_no_law & is_hidden | np.isnan(totals_of(posterior, variable))
        drawn[variable.name] = np.where(is_undrawn, np.nan, drawn[variable.name])
    return drawn


def _is_gap(model: Model, rows: Block) -> np.ndarray:
    """Marks the rows that lack a value which a later row needs."""
    needed = [np.atleast_2d(rows[v.name]) for v in model.observed if v.name in model.looked_back_at]
    return np.isnan(np.vstack([np.zeros(len(rows)), *needed])).any(0)


def _runs(model: Model, rows: Block, within: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first and the last row of each run of gaps, in which each lies `within` so many rows of the next."""
    gaps, series = np.flatnonzero(_is_gap(model, rows)), rows.per(model.series).group
    is_apart = (np.diff(gaps) > within) | (np.diff(series[gaps]) != 0)
    return gaps[np.r_[True, is_apart][: len(gaps)]], gaps[np.r_[is_apart, True][: len(gaps)]]


def _unexplained(model: Model, rows: Block) -> np.ndarray:
    """Marks the gaps that hang on rows with no law: those that open a series, or that lack a covariate."""
    marks, steps = np.zeros(len(rows), bool), rows.steps(model.series)
    reach = max(variable.reach for variable in model.observed)
    lacks = np.any([lacks_covariates(model, rows, variable) for variable in model.observed], 0)
    for first, last in zip(*_runs(model, rows, reach)):
        marks[first : last + 1 + reach] |= steps[first] <= reach or lacks[first : last + 1].any()
    return marks | (steps <= reach)


def _with_gaps_bridged(model: Model, known: Values, rows: Block, rng: Rng) -> Block:
    """Fills the gaps of an autoregression, so that they also agree with the rows after them.

    Runs of gaps that are within reach of each other take turns, each given the rest, as in Gibbs sampling.
    """
    firsts, lasts = _runs(model, rows)
    if not len(firsts):
        return rows
    reach, numbers = max(model.looked_back_at.values()), np.arange(len(firsts))
    turns = int((np.searchsorted(firsts, lasts + reach, "right") - numbers).max())
    onwards = with_outcomes_drawn(model, known, rows, rng)
    filled = {name: np.array(onwards[name]) for name in onwards if name in model.looked_back_at}
    for turn in np.tile(np.arange(turns), SWEEPS if turns > 1 else 1):
        its_firsts, its_lasts = firsts[turn::turns], lasts[turn::turns]
        cuts = np.flatnonzero(np.diff(np.cumsum(its_lasts - its_firsts + 2 * reach + 1) * CANDIDATES // CELLS)) + 1
        for some in zip(np.split(its_firsts, cuts), np.split(its_lasts, cuts)):
            _draw_runs(model, known, rows, filled, *some, rng)
    return with_cells(rows, filled)


def _draw_runs(
    model: Model, known: Values, rows: Block, filled: Arrays, firsts: np.ndarray, lasts: np.ndarray, rng: Rng
) -> None:
    """Draws many candidates onwards for each run, and puts into `filled` one that is chosen by the cells after it."""
    series, reach = rows.per(model.series), max(model.looked_back_at.values())
    begins = np.maximum(firsts - reach, series.starts[series.group[firsts]])
    lengths = np.minimum(lasts + reach + 1, np.r_[series.starts[1:], len(rows)][series.group[lasts]]) - begins
    starts, run = np.cumsum(lengths) - lengths, np.repeat(np.arange(len(lengths)), lengths)
    within = np.arange(len(run)) - starts[run]
    places, count = begins[run] + within, int(np.clip(CELLS // len(run), FEWEST_CANDIDATES, CANDIDATES))
    is_open = (firsts[run] <= places) & (places <= lasts[run])
    around = {name: np.where(is_open, rows[name][..., places], cells[..., places]) for name, cells in filled.items()}
    copies = copies_of(with_cells(take(rows, places), around), np.arange(len(run)), within == 0, count)
    candidates = with_outcomes_drawn(model, known, copies, rng)
    logs = _log_weights(model, known, copies, candidates).reshape(count, -1)
    logs = np.add.reduceat(np.where(within >= reach, logs, 0), starts, 1)
    picks = chosen(np.exp(logs - logs.max(0)), rng.random(len(starts)))[run] * len(run) + np.arange(len(run))
    for name, cells in filled.items():
        cells[..., places[is_open]] = candidates[name][..., picks[is_open]]


def _log_weights(model: Model, known: Values, rows: Block, candidates: Arrays) -> np.ndarray:
    """Returns, for each row, the log-density of the cells that it had, given those that were drawn."""
    cells = rows.cells | candidates
    values = {**known, **{cell.array: cells[cell.array.name] for cell in model.cells}}
    values |= {latent.array: rows[latent.name] for latent in model.latents}
    at, logs = dict.fromkeys(model.units, np.arange(len(rows)) + 1), np.zeros(len(rows))
    outcomes = {variable.array for variable in model.observed}
    for variable in (v for v in model.observed if v.unit == ROW and (v.lagged or v.parents & outcomes)):
        law, is_gap = variable.law, np.isnan(np.atleast_2d(rows[variable.name]))
        assert law
        formula = variable.censoring.log_likelihood(law, variable.entry) if variable.censoring else None
        formula = stable(tidy(law.log_density(variable.draw) if formula is None else formula))
        table = np.atleast_2d(tabulate(formula, variable.axes if variable.independent else (), values, at))
        if isinstance(law, MvNormal):  # its missing entries were drawn without regard to the others
            table = table - law.log_marginal(cells[variable.name], is_gap, values, at)
        logs += np.where(is_gap if variable.independent else is_gap.all(0), 0, table).sum(0)
    return np.nan_to_num(logs, nan=-1e300, neginf=-1e300)


def _true_values(posterior: Posterior, known: Values, variable: Variable, rows: Block, rng: Rng) -> np.ndarray:
    """Draws each censored value from its law within its window. The rows hold all else that it depends on."""
    assert variable.law
    model, windows, shape = posterior.model, windows_in(posterior, variable), rows[variable.name].shape
    is_censored, low = windows.is_censored.reshape(shape), windows.low.reshape(shape)
    ends = {LOW: np.where(is_censored & np.isfinite(low), np.nextafter(low, np.inf), -np.inf)}
    ends[HIGH] = np.where(is_censored, windows.high.reshape(shape), np.inf)
    law = variable.law.within(LOW[variable.entry.indices], HIGH[variable.entry.indices])
    # The true value is one more variable, whose law is the censored one's within these ends.
    true = replace(variable, array=TRUE, law=law, censoring=None)
    with_true = replace(model, variables=(*model.variables, true))
    kept = {TRUE.name: np.where(is_censored, np.nan, rows[variable.name])}
    return draw(with_true, {**known, **ends}, _by_unit(model, rows), rng, begun=kept)[TRUE.name]
