"""The whole algorithm for a model. The lesson and the code are two printings of this one value."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sympy import Add, Expr, S

from emdsl.algebra.calculus import partial
from emdsl.algebra.differences import paired
from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import holds, summands, total
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import Array, Ref
from emdsl.derive.definitions import Definition, Names
from emdsl.derive.e_step import EStep, eliminated
from emdsl.derive.elimination.nodes import Nodes
from emdsl.derive.joint import Joint, becomes_latent
from emdsl.derive.marginals import Marginal, marginals
from emdsl.derive.maximise import maximise
from emdsl.derive.recall import with_recall
from emdsl.derive.statistics import Expectation, Summand, expectation
from emdsl.derive.terms import log_joint
from emdsl.derive.updates import System, Update
from emdsl.language.laws import Dirichlet, Tensor
from emdsl.language.model.ir import Model, Parameter


@dataclass(frozen=True)
class Derivation:
    model: Model
    missing: frozenset[str]  # the observed variables that may have missing cells
    joint: Joint
    e_step: EStep
    expectation: Expectation
    log_prior: Expr
    updates: tuple[Update, ...]
    score: tuple[Definition, ...]  # the gradient of Q, as far as statistics and priors give it
    score_on_rows: tuple[Definition, ...]  # the rest of it, for the parameters that do not separate from the data
    marginals: tuple[Marginal, ...]

    @property
    def nodes(self) -> list[Nodes]:
        """The nodes of the numerical integrals, the outermost first."""
        return [step.nodes for step in self.e_step.quadratures]

    @property
    def supplied(self) -> list[Ref]:
        """What the runtime finds for each block, and puts among the sizes: nodes with their weights, or modes."""
        laplace = self.e_step.laplace
        nodes = (ref for integral in self.nodes for ref in (*integral.values.values(), integral.log_weight))
        return [*nodes, *(laplace.modes.values() if laplace else ())]

    def is_numeric(self, name: str) -> bool:
        return any(isinstance(u, System) and u.reason and name in (a.name for a in u.arrays) for u in self.updates)


def derive(model: Model, missing: Collection[str], hides_rows: bool = True) -> Derivation:
    """Derives the algorithm. Unless it `hides_rows`, a truncated continuous density is maximised as it stands."""
    as_recorded = () if hides_rows else (outcome.name for outcome in model.truncated_densities)
    joint, e_step, expected = _averaged(model, missing, set(as_recorded))
    model = model.as_written(joint.hidden)
    priors = [term for param in model.params if param.prior for term in _log_prior(model, param)]
    prior_terms = [Summand.of(term) for term in priors]
    inseparable = [param for param in model.params if param.array in expected.inseparable]
    score = tuple(_slope(p, prior_terms if p in inseparable else [*expected.q, *prior_terms]) for p in model.params)
    rest = tuple(_slope(param, expected.on_rows) for param in inseparable)
    updates, each = maximise(model, expected, prior_terms, joint.in_equations), marginals(model, joint, e_step)
    return Derivation(model, frozenset(missing), joint, e_step, expected, Add(*priors), updates, score, rest, each)


def _slope(param: Parameter, q: Sequence[Summand]) -> Definition:
    terms = (stable(summand.value) for summand in q if holds(summand.body, param.array))
    return Definition(param.entry, Add(*(partial(term, param.entry) for term in terms)))


def derive_posterior(
    model: Model, missing: Collection[str], shares_nodes: bool, recalls: bool, holds_once: bool
) -> Derivation:
    """Derives the E-step alone, which is all that prediction needs."""
    joint = log_joint(model, missing, [variable.name for variable in model.observed])
    joint = with_recall(joint, holds_once) if recalls else joint
    e_step = eliminated(model, joint, Names(), shares_nodes)
    no_q = Expectation((), (), (), (), (), ())
    each = marginals(model, joint, e_step)
    return Derivation(model, frozenset(missing), joint, e_step, no_q, S.Zero, (), (), (), each)


def _averaged(model: Model, missing: Collection[str], as_recorded: set[str]) -> tuple[Joint, EStep, Expectation]:
    """Derives the E-step and Q. What lies behind an outcome is an unknown only for closed forms, as it slows EM."""
    while True:
        joint, names = log_joint(model, missing, as_recorded), Names()
        e_step = eliminated(model, joint, names)
        expected = expectation(joint, e_step, names)
        in_vain = {u.outcome.name for u in joint.behind if u.outcome.parents & set(expected.inseparable)}
        if not in_vain:
            return joint, e_step, expected
        as_recorded |= in_vain


def usually_missing(model: Model) -> frozenset[str]:
    """Guesses which outcomes have gaps. A model with no latent is presumably about its missing cells."""
    if model.latents or any(variable.origin for variable in model.observed):
        return frozenset()
    seen = (variable for variable in model.observed if not variable.censoring)
    return frozenset(v.name for v in seen if becomes_latent(model, v) and (v.states or v.axis))


def slots(param: Parameter) -> Ref:
    """Returns 1 for the entries of a simplex that are parameters, and 0 for levels that a column lacks."""
    return Array(f"slots_{param.name}", "const", 0, 1)[param.entry.indices]


def prior_event(param: Parameter) -> Tensor:
    """Returns what one draw from a parameter's prior gives: an entry, a vector or a matrix."""
    assert param.prior
    return Tensor(param.entry, param.entry.indices[len(param.shape) - len(param.prior.event) :])


def prior_density(model: Model, param: Parameter) -> Expr:
    """Returns the log-density of one draw from a parameter's prior."""
    assert param.prior
    event = prior_event(param)
    if isinstance(param.prior, Dirichlet) and any(v.axis and v.levels == param.shape[-1] for v in model.observed):
        return tidy(param.prior.log_density(event, Tensor(slots(param), event.axes)))
    return tidy(param.prior.log_density(event))


def _log_prior(model: Model, param: Parameter) -> list[Expr]:
    draws = [index for index in param.entry.indices if index not in prior_event(param).axes]
    return [total(term, *draws) for term in summands(paired(prior_density(model, param)))]
