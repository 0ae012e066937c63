"""The log-density of one variable, in a form over which it can be integrated if it is unknown."""

import sympy
from sympy import Add, Expr

from emdsl.algebra.functions import Log
from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import (
    all_indices,
    free,
    summands,
    total,
)
from emdsl.algebra.nodes import (
    LogSumExp,
    Masked,
    Pick,
    Require,
)
from emdsl.algebra.symbols import Index
from emdsl.errors import ModelError
from emdsl.language.laws import Cases, Law, Noiseless, Point, Tensor, Truncated
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable


def log_density_of(law: Law, variable: Variable) -> Expr:
    """Returns a variable's log-density under this law.

    Where a continuous latent is a `Point`, its children get that value, and it gets an idle law that integrates to one.
    """
    if variable.kind == "latent" and variable.states and isinstance(law, Truncated) and not variable.draw.axes:
        return _renormalised(law, variable.entry, *variable.states)
    if variable.kind != "latent" or variable.states or not isinstance(law, Cases):
        return law.log_density(variable.draw)
    x, parts = variable.entry, []
    for option in law.options:
        log_density = _idle(variable) if isinstance(option, Point) else log_density_of(option, variable)
        if not isinstance(option, Point | Cases) and option.support.range != (variable.array.low, variable.array.high):
            log_density = Require(option.support.contains(x)) + Masked(option.support.contains(x), log_density)
        parts.append(log_density)
    return Pick(law.selector, *parts)


def _idle(latent: Variable) -> Expr:
    """Returns the log-density of a normal, an exponential or a uniform law, whichever has the latent's range."""
    x, (low, high) = latent.entry, (sympy.nsimplify(end) for end in (latent.array.low, latent.array.high))
    if low.is_finite and high.is_finite:
        log_density = -Log(high - low)
    elif low.is_finite or high.is_finite:
        log_density = low - x if low.is_finite else x - high
    else:
        log_density = -(x**2) / 2 - Log(2 * sympy.pi) / 2
    return total(log_density, *latent.draw.axes)


def _renormalised(law: Truncated, count: Expr, first: int, size: Expr) -> Expr:
    """Returns the log-density of a truncated count with few values, without a constant that would cancel."""
    kernel = Add(*(term for term in summands(tidy(law.inner.log_density(Tensor(count)))) if term.has(count)))
    value = Index("v", size).fresh(all_indices(kernel))
    return kernel - LogSumExp(kernel.xreplace({count: value + first - 1}), value)


def check_integrable(model: Model, variable: Variable) -> None:
    """Refuses a latent, or an outcome with missing cells, whose values cannot be summed or integrated over."""
    assert variable.law
    support = variable.law.support
    what = "is a latent" if variable.kind == "latent" else "has missing cells, and a later line uses it. It is a"
    if variable.censoring:
        cause = f"{variable.name} {what} censored variable, whose recorded value cannot be integrated out"
        raise ModelError(variable.span, cause, "Fill in those cells, or remove their rows.")
    if support.whole and not variable.states:
        cause = f"{variable.name} {what} count with no fixed upper bound, so its values cannot be listed"
        fix = "Bound it, as in Truncated(Poisson(rate), upper=60), or use a Categorical or a Binomial."
        raise ModelError(variable.span, cause, fix)
    edges = (edge for law in variable.law.branches if isinstance(law, Truncated) for edge in (law.lower, law.upper))
    if not variable.states and any(map(free, edges)):
        cause = f"the bounds of {variable.name} change from row to row, so it cannot be integrated out exactly"
        raise ModelError(variable.span, cause, "Use constants for the bounds.")
    for user in (variable, *model.children(variable)) if variable.kind == "observed" else ():
        if user.has_branch(Noiseless):
            cause = f"{user.name} has no noise of its own, so the missing cells of {variable.name} cannot be integrated"
            raise ModelError(user.span, cause, f"Fill in those cells, or make {variable.name} a state.")
