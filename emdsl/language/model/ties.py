"""Checks what ties rows together, groups and time, and finds the nesting that the model states."""

from emdsl.algebra.symbols import ROW, Ref, lag_of
from emdsl.errors import ModelError
from emdsl.language.laws import Evolving, Markov, Noiseless
from emdsl.language.model import limits
from emdsl.language.model.groupings import Grouping, Nesting, nesting_from
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable

LOOK_AS_FAR = (
    "Give both the same series, as by `observed y per id`, and the same lags: "
    "with const none = 0 and const L the longest lag, "
    "add none * sum(previous(y, k) for k in L) to each mean."
)


def stated_nesting(model: Model, *, may_cross: bool = False) -> Nesting:
    """Returns the nesting that the model itself states.

    A grouping lies in one whose columns it has, and in that of a latent which its own latent depends on. The grouping
    of a series lies in all others, unless it `may_cross` them, which that of a discrete chain never can.
    """
    groupings = _groupings(model)
    holders = {
        inner.name: {outer.name for outer in groupings if set(outer.columns) < set(inner.columns)}
        for inner in groupings
    }
    for variable, parent in _links(model):
        if variable.group and parent.group and variable.group != parent.group:
            if variable.group in dict(nesting_from(holders))[parent.group]:
                cause = f"{variable.name} cannot depend on {parent.name}, as one {variable.group} has several of those"
                raise ModelError(variable.span, cause, "A latent may depend on those of coarser groups.")
            holders[variable.group].add(parent.group)
    if model.timed and (series := model.timed.group) and (model.chain or not may_cross):
        holders[series] |= {name for name, outer in nesting_from(holders) if series not in (name, *outer)}
    return nesting_from(holders)


def _links(model: Model) -> list[tuple[Variable, Variable]]:
    """Returns each latent, and each outcome of a group, with each of its parents that is one too."""
    drawn = [variable for variable in model.variables if variable.kind == "latent" or variable.unit != ROW]
    return [(variable, parent) for variable in drawn for parent in drawn if parent.array in variable.parents]


def _groupings(model: Model) -> list[Grouping]:
    groupings = list(dict.fromkeys(variable.grouping for variable in model.variables if variable.grouping))
    if len(groupings) > limits.MAX_GROUPINGS:
        span = next(v.span for v in model.variables if v.grouping == groupings[limits.MAX_GROUPINGS])
        raise ModelError(span, f"the model has more than {limits.MAX_GROUPINGS} groupings, which is the limit")
    return groupings


def check_ties(model: Model) -> None:
    for variable in model.variables:
        if variable.is_chain:
            _check_chain(model, variable)
        if variable.kind == "latent" or variable.unit != ROW:
            _check_shared(model, variable)
        elif variable.group:
            _check_within_groups(model, variable)
        for ref in variable.lagged:
            _check_lag(model, variable, ref)
        if isinstance(variable.law, Noiseless):
            _check_noiseless(model, variable)


def how_to_nest(model: Model) -> str:
    pairs = ((a, b) for at, b in enumerate(model.groupings) for a in model.groupings[:at])
    return next((as_combination(a, b) for a, b in pairs if not a.plate.follows(b.plate)), "")


def as_combination(outer: Grouping, inner: Grouping) -> str:
    both = ", ".join(dict.fromkeys((*outer.columns, *inner.columns)))
    return f"If each {outer.name} has its own {inner.name}, and only the labels recur, write: per {both}"


def _check_chain(model: Model, variable: Variable) -> None:
    if model.chain and variable is not model.chain:
        if isinstance(variable.law, Markov):
            raise ModelError(variable.span, "a model has one discrete Markov chain", "Combine the states into one.")
        cause = f"with the discrete chain {model.chain.name}, the posterior of {variable.name} has a part for each path"
        raise ModelError(variable.span, cause, "Let the regime act on previous(y) of an observed y instead.")
    _check_within_groups(model, variable)
    assert variable.law
    start = variable.law.first if isinstance(variable.law, Evolving) else None
    opening = start.inputs if start else variable.law["start"].body.atoms(Ref)
    if any(map(lag_of, opening)):
        raise ModelError(variable.span, f"the first row has none before it, so the start of {variable.name} has none")


def _check_within_groups(model: Model, variable: Variable) -> None:
    if variable.group != model.series or model.chain and model.groupings and variable.grouping != model.groupings[-1]:
        series = model.timed.grouping if model.timed and model.series and not model.chain else model.groupings[-1]
        assert series
        fix = f"{'Write' if variable.group else 'Add'}: per {', '.join(series.columns)}"
        noun = "chain" if variable.is_chain else "series"
        raise ModelError(variable.span, f"this {noun} runs across the groups", fix)


def _check_shared(model: Model, variable: Variable) -> None:
    for parent in (other for other in model.variables if variable.is_once and other.array in variable.parents):
        if not parent.is_once:
            cause = f"{variable.name} is drawn once for the whole table, so it cannot depend on {parent.name}"
            raise ModelError(variable.span, cause, "It may depend on parameters, and on other latents that are once.")
    for parent in (other for other in model.variables if other.kind != "data" and other.unit == ROW):
        is_drawn_anew = parent.kind == "latent" and not parent.is_chain
        if parent.array in variable.parents and (variable.unit != ROW or variable.is_chain and is_drawn_anew):
            cause = f"{variable.name} is shared between rows, so it cannot depend on {parent.name}"
            raise ModelError(variable.span, f"{cause}, which each row draws")


def _check_noiseless(model: Model, outcome: Variable) -> None:
    for latent in (v for v in model.latents if v.array in outcome.parents and v.unit == ROW and not v.is_chain):
        cause = f"{outcome.name} has no noise of its own, so it cannot depend on {latent.name}, which each row draws"
        raise ModelError(outcome.span, cause, f"Write {latent.name} as the noise: Normal(..., var=...).")


def _check_lag(model: Model, user: Variable, ref: Ref) -> None:
    source = model.variable(ref.array.name)
    if source.kind == "latent" and not source.is_chain:
        raise ModelError(user.span, f"{source.name} is no Markov chain, so no line can use its earlier rows")
    if user.kind == "latent" and not user.is_chain:
        cause = f"previous can stand in an observed line or in a Markov chain, and {user.name} is neither"
        raise ModelError(user.span, cause)
    if lag_of(ref) > 1 and model.chain in (source, user):
        cause = f"a Markov chain remembers one row, and this line needs {source.name} from {lag_of(ref)} rows before"
        raise ModelError(user.span, cause)
    if source.is_chain and lag_of(ref) > limits.MAX_STATE_LAG:
        cause = f"a state remembers up to {limits.MAX_STATE_LAG} rows, as its variances grow with their square"
        raise ModelError(user.span, cause, "For a long season, let a few states turn as sines and cosines do.")
    if isinstance(source.law, Evolving) and not user.is_chain:
        cause = f"previous({source.name}) can stand only in the later distribution of a Markov chain"
        law = f"Markov(Normal(0, sd=1), Point(previous({source.name})))"
        raise ModelError(user.span, cause, f"Carry it in a second state: latent before ~ {law}")
    if isinstance(user.law, Markov) and source is user:
        cause = f"the rows of the matrix already stand for previous({user.name})"
        raise ModelError(user.span, cause, "Write Markov(start, A).")
