"""The coefficients of a model's means, which the restricted likelihood integrates out. They are read from its laws."""

from collections.abc import Iterator, Mapping

from sympy import Mul, Symbol

from emdsl.algebra.calculus import degree
from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import arrays, holds, refs, walk
from emdsl.algebra.symbols import Array, Ref
from emdsl.language.domains import Interval, Ordered
from emdsl.language.laws import Law, Support
from emdsl.language.model.ir import Model, Parameter


def coefficients(model: Model) -> list[Array]:
    """Returns the parameters that only move their laws.

    One that multiplies a real latent sets a variance instead, and one in the law of a class only weighs the means.
    """
    laws = [law for variable in model.variables for law in variable.branches]
    others = _loadings(model)
    others.update(*(latent.parents for latent in model.latents if latent.states))
    return [p.array for p in model.params if p.array not in others and all(_only_moves(p, law) for law in laws)]


def _loadings(model: Model) -> set[Array]:
    latents = [latent.array for latent in model.latents if latent.law and latent.law.support == Support()]
    products = (node for _, value in model.arguments for node in walk(value.body) if isinstance(node, Mul))
    factors = (factor for product in products if holds(product, *latents) for factor in product.args)
    return {array for factor in factors if not holds(factor, *latents) for array in arrays(factor, "param")}


def _only_moves(param: Parameter, law: Law) -> bool:
    """A law on the whole line must be shifted by it. Any other law has its linear predictor in real numbers."""
    if not any(ref.array == param.array for ref in law.inputs):
        return True
    if law.support == Support():
        return isinstance(param.domain, Interval | Ordered) and law.shift([param.array]) is not None
    return param.domain.is_real or isinstance(param.domain, Ordered)


def is_linear_and_normal(model: Model, chosen: list[Array]) -> bool:
    """Tells whether the log joint is quadratic in these coefficients and the latents, which alone make the means."""
    moving = [*chosen, *(latent.array for latent in model.latents)]
    if model.censored or any(latent.states for latent in model.latents):
        return False
    for variable in model.variables:
        for law in variable.branches:
            shift = law.shift(moving)
            if shift is None or not set(arrays(shift, "param")) <= set(chosen):
                return False
            if degree(tidy(law.log_density(variable.draw)), moving) > 2:
                return False
    return True


def covariate_terms(model: Model, columns: Mapping[str, list[str]]) -> list[str]:
    """Returns, in the table's own names, the functions of the data that the coefficients multiply or are chosen by."""
    moved = coefficients(model)
    for latent in model.latents:  # a random slope's mean is a coefficient too
        moved += [latent.array] if not latent.parents.isdisjoint(moved) else []
    return sorted(set(_terms(model, moved, columns)))


def _terms(model: Model, moved: list[Array], columns: Mapping[str, list[str]]) -> Iterator[str]:
    for node in (node for _, value in model.arguments for node in walk(value.body) if holds(node, *moved)):
        parts = node.args if isinstance(node, Mul) else node.indices if isinstance(node, Ref) else ()
        term = Mul(*(part for part in parts if arrays(part, "data") and not arrays(part, "param", "latent")))
        names = {ref: columns.get(ref.array.name, [ref.array.name]) for ref in refs(term)}
        if isinstance(term, Ref):
            yield from names[term]
        elif names:
            yield str(term.xreplace({ref: Symbol("+".join(listed)) for ref, listed in names.items()}))
