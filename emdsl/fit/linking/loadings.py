"""The parameters that would have to change sign with a latent.

In `x[d] ~ Normal(w[d] * f[factor[d]], ...)` with `f ~ MvNormal(0, C)`, the second factor takes with it the w[d] whose
factor[d] is 2, which are its loadings, and the second row and column of C. Whether that leaves the likelihood as it is,
only a trial can tell.
"""

from collections.abc import Iterator

import numpy as np
from sympy import Add, Expr, Mul

from emdsl.algebra.evaluate import Values, evaluate, tabulate
from emdsl.algebra.indices import arrays, free, holds, rewrite, walk
from emdsl.algebra.nodes import Over
from emdsl.algebra.symbols import Index, Ref, ordered
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.rows.blocks import Arrays


def sign_changes(model: Model, known: Values) -> Iterator[tuple[Arrays, Arrays]]:
    """Yields, for each entry of each real latent, masks of its loadings and of all that changes sign with it."""
    for latent in model.latents:
        if latent.states or latent.array.low > -np.inf:
            continue
        partners = list(_partners(model, latent))
        for at in range(int(evaluate(latent.axes[-1].size, known)) if latent.axis else 1):
            loadings, changes = Arrays(), _own_law(model, latent, at, known)
            for multiple, partner, is_loading in partners:
                mask = _beside(model, multiple, latent, at, partner, known)
                for masks in [changes, loadings] if is_loading else [changes]:
                    masks[partner.array.name] = masks.get(partner.array.name, False) | mask
            if loadings:
                yield loadings, changes


def _partners(model: Model, latent: Variable) -> Iterator[tuple[Expr, Ref, bool]]:
    """Yields the latent's entries with the parameters beside them, as a and b are in a * (f - b), and which load."""
    for variable in model.variables:
        products = (node for _, value in variable.arguments for node in walk(value.body))
        for product in (node for node in products if isinstance(node, Mul)):
            multipliers = _real_parameters(model, product)
            for factor in product.args if multipliers else ():
                terms = [term.as_coeff_Mul()[1] for term in Add.make_args(factor)]
                sums = (term.body if isinstance(term, Over) else term for term in terms)
                for multiple in (term for term in sums if _is_fixed_multiple(term, latent)):
                    yield multiple, multipliers[0], variable.kind == "observed"
                    yield from ((multiple, ref, False) for term in terms for ref in _real_parameters(model, term)[:1])


def _is_fixed_multiple(product: Expr, latent: Variable) -> bool:
    """Tells whether this is a constant times an entry of the latent, as in a pattern of ones and zeros."""
    unknown = [factor for factor in Mul.make_args(product) if arrays(factor, "param", "data", "latent")]
    return len(unknown) == 1 and isinstance(unknown[0], Ref) and unknown[0].array == latent.array


def _real_parameters(model: Model, product: Expr) -> list[Ref]:
    entries = (factor for factor in Mul.make_args(product) if isinstance(factor, Ref) and factor.array.role == "param")
    return [ref for ref in entries if model.param(ref.array.name).domain.is_real]


def _own_law(model: Model, latent: Variable, at: int, known: Values) -> Arrays:
    """Marks the mean of one entry of the latent, and its covariances with the others."""
    masks = {}
    for param in (model.param(array.name) for array in latent.parents if array.role == "param"):
        if param.domain.is_real or param.domain.is_symmetric:
            shape = param.lengths(known)
            along = [axis for axis, size in enumerate(param.shape) if latent.axis and size == latent.axes[-1].size]
            on = [np.indices(shape)[axis] == at for axis in along]
            if param.domain.is_symmetric:
                masks[param.name] = on[-2] ^ on[-1] if len(on) > 1 else np.zeros(shape, bool)
            else:
                masks[param.name] = on[0] if on else np.ones(shape, bool)
    return masks


def _beside(model: Model, multiple: Expr, latent: Variable, at: int, partner: Ref, known: Values) -> np.ndarray:
    """Marks the entries of the partner that ever meet this entry of the latent."""
    entry = next(factor for factor in Mul.make_args(multiple) if holds(factor, latent.array))

    def any_state(node: Expr) -> Expr:
        if isinstance(node, Ref) and node.array.role in ("data", "latent"):
            first, count = model.variable(node.array.name).states or (1, 1)
            return Index(f"#{node.array.name}", count) + first - 1
        return node

    places = [rewrite(place, any_state) for place in (*entry.indices[-2:-1], *partner.indices)]
    axes = ordered(index for place in (*places, multiple / entry) for index in free(place))
    tables = [tabulate(place, axes, known).astype(int).ravel() - 1 for place in places]
    meets = tabulate(multiple / entry, axes, known).ravel() != 0
    meets &= tables.pop(0) == at if len(entry.indices) > 1 else True
    mask = np.zeros(model.param(partner.array.name).lengths(known), bool)
    mask[tuple(table[meets] for table in tables)] = True
    return mask
