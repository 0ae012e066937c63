"""The whole program: a function for each part of the derivation."""

from emdsl.algebra.guards import with_bounded_logs
from emdsl.algebra.stability import stable
from emdsl.derive.derivation import Derivation
from emdsl.derive.updates import System
from emdsl.tensor.lowering.e_step import Describe, EStep
from emdsl.tensor.lowering.expressions import Lowering
from emdsl.tensor.lowering.m_step import m_step, objective, score
from emdsl.tensor.lowering.scope import Scope
from emdsl.tensor.operations import Read, Source
from emdsl.tensor.program import Function, Program
from emdsl.tensor.schedule import live


def lowered(derivation: Derivation, describe: Describe) -> Program:
    objectives = tuple(objective(derivation, own) for own in derivation.updates if isinstance(own, System))
    latents = _latents(derivation)
    readers = [latents, *(own.on_rows for own in objectives if own.on_rows)]
    reads = (tensor.operation for function in readers for tensor in live(function))
    wanted = {read.name for read in reads if isinstance(read, Read) and read.source is Source.POSTERIOR}
    return Program(
        e_step=EStep(derivation, describe).function(wanted),
        m_step=m_step(derivation, describe),
        objectives=objectives,
        log_prior=_log_prior(derivation),
        score=score(derivation),
        latents=latents,
    )


def _log_prior(derivation: Derivation) -> Function:
    lower = Lowering(Scope(derivation))
    return lower.build.function({"log_prior": lower(with_bounded_logs(stable(derivation.log_prior))).tensor})


def _latents(derivation: Derivation) -> Function:
    lower = Lowering(Scope(derivation))
    return lower.build.function({key: lower.at(own.value, own.ref.indices).tensor for key, own in derivation.marginals})
