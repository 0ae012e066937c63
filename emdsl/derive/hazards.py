"""Ways in which EM can go wrong that show in a model's form. What is reported holds, but more may hold too."""

from collections.abc import Iterable, Iterator

from sympy import Add, Expr, Mul, S, exp

from emdsl.algebra.calculus import degree
from emdsl.algebra.functions import Log, Logistic
from emdsl.algebra.indices import arrays, children, free, holds, refs, walk
from emdsl.algebra.nodes import Expm, LogSumExp, Masked, Over
from emdsl.algebra.symbols import ROW, Array, Index, Ref
from emdsl.derive.derivation import Derivation
from emdsl.derive.joint import Class, Continuous, Term
from emdsl.derive.updates import Proportions
from emdsl.language.domains import POSITIVE, PROBABILITY, Covariance, Simplex
from emdsl.language.laws import Categorical, Density, Law, Ordinal
from emdsl.language.model.ir import Model, Parameter
from emdsl.language.model.variables import Variable


def is_entry(expr: Expr, array: Array) -> bool:
    return isinstance(expr, Ref) and expr.array == array


def exchangeable(derivation: Derivation) -> Iterator[Class]:
    """Classes whose values do nothing but choose entries of parameters, all alike."""
    model, terms = derivation.model, derivation.joint.terms
    for c in (c for c in derivation.joint.classes if c.variable.kind == "latent" and not c.variable.axis):
        indices, others = {c.index, c.previous}, [term for term in terms if term.owner is not c.variable]
        judged = others if _is_free_coin(derivation, c.variable, others) else terms
        is_number = any(indices & (set(dict(term.when)) | _as_numbers(term.body)) for term in judged)
        if not is_number and model.known_size(c.index.size) != 1 and _only_chooses(derivation, indices):
            yield c


def _is_free_coin(derivation: Derivation, latent: Variable, others: list[Term]) -> bool:
    """Tells whether the latent's terms are log p and log(1 - p), for a p that nothing else has."""
    bodies = [term.body for term in derivation.joint.terms if term.owner is latent]
    params = [derivation.model.param(array.name) for array in arrays(Add(*bodies), "param")]
    if len(params) != 1 or params[0].domain != PROBABILITY or params[0].prior or params[0].shape:
        return False
    p = params[0].entry
    return (
        len(bodies) == 2
        and set(bodies) == {Log(p), Log(1 - p)}
        and not any(holds(term.body, p.array) for term in others)
    )


def _only_chooses(derivation: Derivation, indices: set[Index | None]) -> bool:
    """Tells whether the indices run only along axes of free parameters, which are read in no other way."""
    every = [ref for term in derivation.joint.terms for ref in refs(term.body)]
    axes = {(ref.array, at) for ref in every for at, index in enumerate(ref.indices) if index in indices}
    is_shared = any(ref.indices[at] not in indices for array, at in axes for ref in every if ref.array == array)
    return bool(axes) and not is_shared and all(_is_even(derivation.model, *axis) for axis in axes)


def _is_even(model: Model, array: Array, axis: int) -> bool:
    """Tells whether the array is a parameter whose domain and prior treat the entries along this axis alike."""
    if array.role != "param":
        return False
    param = model.param(array.name)
    arguments = [value for _, value in param.prior.arguments] if param.prior else []
    # An argument's axes are the parameter's last ones.
    along = [value.axes[axis - len(param.shape)] for value in arguments if len(value.axes) >= len(param.shape) - axis]
    has_even_prior = not any(free(value.body) & {*along, param.entry.indices[axis]} for value in arguments)
    has_even_domain = axis < len(param.shape) - param.domain.axes or isinstance(param.domain, Simplex | Covariance)
    return has_even_prior and has_even_domain


def _as_numbers(expr: Expr) -> set[Index]:
    return {
        part for node in walk(expr) if not isinstance(node, Ref) for part in children(node) if isinstance(part, Index)
    }


def _real_latents(derivation: Derivation) -> list[Continuous]:
    return [unknown for unknown in derivation.joint.continuous if unknown.is_real and unknown.variable.kind == "latent"]


def turnable(derivation: Derivation) -> Iterator[tuple[Variable, list[Array]]]:
    """Finds the normal latents that look the same from all sides, with the free loadings through which they act."""
    terms = derivation.joint.terms
    for unknown in _real_latents(derivation):
        prior_terms = [
            term.body for term in terms if term.owner is unknown.variable and holds(term.body, unknown.array)
        ]
        precision = Add(*prior_terms) / unknown.entry**2
        is_round = not holds(precision, unknown.array) and unknown.variable.axis not in free(precision)
        if is_round and (loadings := _loadings(derivation, unknown)) and not holds(precision, *loadings):
            yield unknown.variable, loadings


def _loadings(derivation: Derivation, unknown: Continuous) -> list[Array]:
    """Returns the free loadings of the latent, or none if it or they also act in any other way."""
    bodies = [term.body for term in derivation.joint.terms if term.owner is not unknown.variable]
    uses = [node for body in bodies for node in walk(body) if _is_loading(node, unknown.array, unknown.axis)]
    loadings = list(dict.fromkeys(array for use in uses for array in arrays(use, "param")))
    params = [derivation.model.param(array.name) for array in loadings]
    is_elsewhere = any(holds(body.xreplace(dict.fromkeys(uses, S.One)), unknown.array, *loadings) for body in bodies)
    return loadings if all(param.domain.is_real and not param.prior for param in params) and not is_elsewhere else []


def _is_loading(node: Expr, latent: Array, axis: Index | None) -> bool:
    """Tells whether the node is a parameter times the latent: w f, or W f summed along the latent's axis."""
    if isinstance(node, Over) != bool(axis):
        return False
    factors = [factor for factor in Mul.make_args(node.body if axis else node) if not factor.is_number]
    roles = sorted(factor.array.role if isinstance(factor, Ref) else "" for factor in factors)
    is_along = not axis or all(set(node.bound) <= free(factor) for factor in factors)
    return roles == ["latent", "param"] and holds(node, latent) and is_along


def collapsing(derivation: Derivation) -> list[Array]:
    """Finds the parameters by which a class sets the height of its density, where another can move it onto a row."""
    model, scales = derivation.model, []
    if _real_latents(derivation):
        return []  # other noise may keep the density low
    for term in derivation.joint.terms:
        outcome, body = term.owner, term.body.args[1] if isinstance(term.body, Masked) else term.body
        is_density = outcome.kind == "observed" and outcome.law and not outcome.law.support.whole
        if is_density and not holds(body, outcome.array) and sum(a.role == "param" for a in outcome.parents) > 1:
            by_class = (ref for ref in refs(body) if ref.array.role == "param" and _is_of_one_class(model, ref))
            scales += [ref.array for ref in by_class if _is_free_scale(derivation, ref.array)]
    return list(dict.fromkeys(scales))


def _is_of_one_class(model: Model, ref: Ref) -> bool:
    return any(index.kind == "class" and model.known_size(index.size) != 1 for index in free(ref))


def _is_free_scale(derivation: Derivation, array: Array) -> bool:
    param = derivation.model.param(array.name)
    return param.domain.is_scale and param.domain.low <= 0 and not param.prior


def vanishing(derivation: Derivation) -> list[Array]:
    """Returns the variances of normal latents, and those of noise that such a latent can take over from."""
    variances, factors = [], _real_latents(derivation)
    for variable in derivation.model.variables:
        is_factor = any(factor.variable is variable for factor in factors)
        has_factor = variable.independent and any(
            latent.array in variable.parents for latent, _ in turnable(derivation)
        )
        for formal, value in variable.law.arguments if variable.law and (is_factor or has_factor) else ():
            is_by_entry = is_factor or variable.axis in free(value.body)
            if formal.name in ("var", "sd", "cov") and isinstance(value.body, Ref) and is_by_entry:
                variances += [array for array in arrays(value.body, "param") if _is_free_scale(derivation, array)]
    return list(dict.fromkeys(variances))


def absorbing(derivation: Derivation) -> list[Array]:
    """Returns the probabilities of classes, where they are updated to shares of the posterior."""
    laws = [c.variable.law for c in derivation.joint.classes if c.variable.law and c.variable.kind == "latent"]
    shares = [update.target.array for update in derivation.updates if isinstance(update, Proportions)]
    arguments = _arguments(laws)
    return [
        a for a in shares if any(is_entry(body, a) for body in arguments) and not derivation.model.param(a.name).prior
    ]


def separable(derivation: Derivation) -> Iterator[tuple[Variable, list[Array]]]:
    """Finds the outcomes with a few values in whose distribution free coefficients multiply covariates."""
    model, thresholds = derivation.model, (unknown.outcome for unknown in derivation.joint.behind)
    outcomes = {variable.name: variable for variable in (*model.observed, *thresholds)}
    free_params = {param.array for param in model.params if param.domain.is_real and not param.prior}
    for outcome in (variable for variable in outcomes.values() if variable.states):
        if slopes := [array for array in _times_data(_arguments(outcome.branches)) if array in free_params]:
            yield outcome, slopes


def _times_data(exprs: list[Expr]) -> Iterator[Array]:
    """Yields the arrays whose entries are factors of a product with an entry of the data."""
    for product in (node for expr in exprs for node in walk(expr) if isinstance(node, Mul)):
        factors = [factor.array for factor in product.args if isinstance(factor, Ref)]
        yield from factors if any(array.role == "data" for array in factors) else ()


def is_regular(derivation: Derivation, param: Parameter) -> bool:
    """Tells whether Q has one maximum in a parameter, as in a scale or the coefficient of a linear predictor."""
    laws = [law for variable in derivation.model.variables if variable.law for law in variable.law.branches]
    uses = _uses(laws, param.array)
    cuts, predictors = _ordinal_parts(laws)
    if param.domain.is_regular or all(body in cuts and is_entry(body, param.array) for body in uses):
        return True
    if not derivation.is_numeric(param.name):
        products = (body for body in uses if len(_with_size(derivation, body)) > 1 and not _is_link_of_linear(body))
        return all(degree(body, _with_size(derivation, body)) == 1 for body in products)
    if param.domain == POSITIVE:
        separates = param.array not in derivation.expectation.inseparable
        return separates and all(len(arrays(body, "param", "data", "latent")) == 1 for body in uses)
    return param.domain.is_real and all(body in predictors or _is_link_of_linear(body) for body in uses)


def is_shape(model: Model, param: Parameter) -> bool:
    """Tells whether a scale, a shape or a correlation stands only as a whole argument of built-in laws.

    So do the rates of an observed chain in continuous time, and the coefficients of their logs.
    """
    laws = [law.untruncated for variable in model.variables for law in variable.branches]
    uses = [(law, value.body) for law in laws for _, value in law.arguments if holds(value.body, param.array)]
    chains = [body.body for law, body in uses if isinstance(law, Categorical) and isinstance(body, Expm)]
    if chains and len(chains) == len(uses):
        return all(degree(rates.replace(exp, lambda log: log), [param.array]) == 1 for rates in chains)
    is_built_in = all(not isinstance(law, Density) or law.distribution.built_in for law, _ in uses)
    return not param.domain.is_real and is_built_in and all(isinstance(body, Ref) for _, body in uses)


def _arguments(laws: Iterable[Law]) -> list[Expr]:
    return [value.body for law in laws for _, value in law.arguments]


def _uses(laws: list[Law], array: Array) -> list[Expr]:
    return [body for body in _arguments(laws) if holds(body, array)]


def _ordinal_parts(laws: list[Law]) -> tuple[list[Expr], list[Expr]]:
    """Returns the cuts of ordinal laws, and those predictors that are linear in their parameters."""
    ordinal = [law for law in laws if isinstance(law, Ordinal)]
    predictors = [law["eta"].body for law in ordinal]
    linear = [body for body in predictors if degree(body, arrays(body, "param")) == 1]
    return [law["cuts"].body for law in ordinal], linear


def has_one_mode(derivation: Derivation) -> bool:
    """Tells whether the integrated latents stand only in linear predictors, with no other latent beside them."""
    latents = [unknown.variable for nodes in derivation.nodes for unknown in nodes.values]
    integrated = [variable.array for variable in latents]
    for child in (child for latent in latents for child in derivation.model.children(latent)):
        assert child.law
        others = {array for array in child.parents if array.role == "latent"} - set(integrated)
        beside = (derivation.model.variable(array.name) for array in others)
        if any(not other.states or other.unit == ROW != latents[0].unit for other in beside):
            return False
        if not all(_is_linear_in(argument, integrated) for argument in _arguments(child.law.branches)):
            return False
    return True


def _is_linear_in(argument: Expr, latents: list[Array]) -> bool:
    """Tells whether the argument is at most linear in the latents, perhaps through exp or logistic."""
    link = Mul(*(factor for factor in Mul.make_args(argument) if holds(factor, *latents)))
    return degree(link.args[0] if isinstance(link, exp | Logistic) else link, latents) <= 1


def _with_size(derivation: Derivation, expr: Expr) -> list[Array]:
    """Returns the parameters but for shapes and axes that have a rule, which with their scale are one covariance."""
    params = (derivation.model.param(array.name) for array in arrays(expr, "param"))
    return [param.array for param in params if param.domain.has_size or derivation.is_numeric(param.name)]


def _is_link_of_linear(argument: Expr) -> bool:
    """Tells whether the argument is exp, logistic or softmax of a linear predictor, up to a factor."""
    link = Mul(*(factor for factor in Mul.make_args(argument) if arrays(factor, "param")))
    if not isinstance(link, exp | Logistic):
        return False
    predictor = link.args[0].replace(LogSumExp, lambda body, index: S.Zero)
    return degree(predictor, arrays(predictor, "param")) == 1
