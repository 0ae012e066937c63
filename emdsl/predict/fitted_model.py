"""A model with its estimates: what every prediction, summary and comparison starts from."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emdsl.algebra.symbols import Array
from emdsl.codegen.compiler import Compiled, CompiledPosterior, Compiler
from emdsl.fit.engine.problem import Problem
from emdsl.fit.engine.program import Program
from emdsl.fit.linking import link
from emdsl.fit.record import Groups, Record
from emdsl.language.model.ir import Model
from emdsl.language.model.sampling import known_values
from emdsl.numerics.tolerances import SAME_TABLE
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block
from emdsl.rows.datasets import InMemory


@dataclass(frozen=True, eq=False)
class FittedModel:
    compiler: Compiler
    record: Record

    @property
    def model(self) -> Model:
        return self.compiler.model

    @cached_property
    def known(self) -> dict[Array, np.ndarray]:
        """The consts, the sizes and the parameters."""
        return known_values(self.model, self.record.params, self.record.sizes)

    def under(self, params: Params) -> "FittedModel":
        """Returns the model with these values in place of its estimates. What it learnt of its groups follows them."""
        move = {name: params[name] - estimate for name, estimate in self.record.params.items()}
        groups = [_following(kept, move) if "slopes" in kept else kept for kept in self.record.groups]
        return FittedModel(self.compiler, replace(self.record, params=params, groups=groups))

    def has_loglik(self, loglik: float) -> bool:
        """Tells whether a table with this log-likelihood is taken for the one that was fitted."""
        rule = self.record.integration
        gap = loglik + rule.get("correction", 0) + self.record.reml.get("adjustment", 0) - self.record.loglik
        error = 0 if "method" in rule else rule.get("error") or 0
        return abs(gap) < SAME_TABLE + 1e-9 * abs(self.record.loglik) + 10 * error

    def linked(self, compiled: Compiled) -> Program:
        """Links an algorithm to the fit's sizes and levels, and to the rule of quadrature that it ended on."""
        return link(compiled, self.record.linked_sizes, self.record.levels)

    def program(self, missing: Collection[str]) -> Program:
        """Returns the program for rows in which these outcomes have gaps."""
        return self.linked(self.compiler.given(missing))

    def missing_in(self, rows: Block) -> set[str]:
        """Returns the outcomes that have gaps, and the observed classes, which a prediction may lack."""
        gapped = {v.name for v in self.model.observed if np.isnan(rows[v.name]).any()}
        return gapped | {v.name for v in self.model.observed_classes}

    @property
    def posterior_of_table(self) -> CompiledPosterior:
        """The E-step for the rows that were fitted, in which each observed class is an unknown as in a prediction."""
        return self.compiler.posterior({*self.record.data["missing"], *(v.name for v in self.model.observed_classes)})

    def problem(self, rows: Block) -> Problem:
        return Problem(self.program(self.missing_in(rows)), InMemory(rows))


def _following(kept: Groups, move: Params) -> Groups:
    changes = np.sum(
        [np.tensordot(move[name], slope, np.ndim(move[name])) for name, slope in kept["slopes"].items()], 0
    )
    return kept | {
        "shares": kept["shares"] + changes[0],
        "means": kept["means"].reshape(changes[1:].shape) + changes[1:],
    }
