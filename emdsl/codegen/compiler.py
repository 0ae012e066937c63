"""The path from a model's text to its derivation and its module."""

import pickle
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any

from sympy import Expr

from emdsl.codegen.numpy.module import Printer, load, source, standalone_source
from emdsl.codegen.tensor.lowering.program import lowered
from emdsl.codegen.tensor.program import Program
from emdsl.codegen.tensor.schedule import row_shapes
from emdsl.derive.derivation import Derivation, derive, derive_posterior, usually_missing
from emdsl.derive.e_step import TooWide
from emdsl.derive.elimination.protocol import NoClosedForm
from emdsl.derive.updates import Newton
from emdsl.errors import ModelError
from emdsl.garbage import uncollected
from emdsl.language.model.check import nested
from emdsl.language.model.groupings import Nesting, one_in_another
from emdsl.language.model.ir import Model
from emdsl.rows.backend import Module


class Compiler:
    """Compiles one model. Its algorithm depends on which variables have gaps, so each case waits until it is met."""

    def __init__(self, model: Model, hides_rows: bool = False) -> None:
        self.model, self.hides_rows, self.cases = model, hides_rows, dict[frozenset[str], Compiled]()
        self.nestings, self.posteriors = {model.nesting: self}, dict[tuple, CompiledPosterior]()

    def given(self, missing: Collection[str]) -> "Compiled":
        if (key := frozenset(missing)) not in self.cases:
            self.cases[key] = Compiled(self.model, key, self.hides_rows)
        return self.cases[key]

    def posterior(
        self, missing: Collection[str], shares_nodes: bool = True, recalls: bool = False, holds_once: bool = False
    ) -> "CompiledPosterior":
        if (key := (frozenset(missing), shares_nodes, recalls, holds_once)) not in self.posteriors:
            self.posteriors[key] = CompiledPosterior(self.model, *key)
        return self.posteriors[key]

    def nested(self, nesting: Nesting) -> "Compiler":
        """Returns the compiler for data whose groupings lie in each other in this way."""
        if nesting not in self.nestings:
            self.nestings[nesting] = compiler_of(nested(self.model, nesting))
        return self.nestings[nesting]

    @cached_property
    def textbook(self) -> "Compiler":
        """The compiler of plain EM, for which the values that a truncated normal hid are missing data.

        An accelerated fit does without them, since their sums lose digits far from zero and hide a runaway mean.
        """
        return Compiler(self.model, hides_rows=True) if self.model.truncated_densities and not self.hides_rows else self

    @cached_property
    def usual(self) -> "Compiled":
        """The case for when there are no data to look at. Groups that cannot be crossed are taken as nested."""
        with suppress(ModelError):
            return self.given(usually_missing(self.model))
        try:
            return self.given(())
        except ModelError:
            if not self.model.is_crossed or one_in_another(self.model.nesting) == self.model.nesting:
                raise
        return self.nested(one_in_another(self.model.nesting)).usual


@lru_cache(maxsize=64)
def compiler_of(model: Model) -> Compiler:
    """Returns the model's compiler, with what it has compiled if the model was used lately."""
    return Compiler(model)


class Compiled:
    """The algorithm for data in which the variables `missing` have empty cells."""

    @uncollected()
    def __init__(self, model: Model, missing: Collection[str], *options: bool) -> None:
        self.model, self.missing, self.options = model, frozenset(missing), options
        try:
            self.derivation = self._derive()
        except TooWide as blocked:
            self.model = replace(model, is_taken_as_joint=True)
            try:
                self.derivation = self._derive()
            except (ModelError, NoClosedForm):
                raise _refusal(model, blocked) from None
        except NoClosedForm as blocked:
            raise _refusal(model, blocked) from None

    def _derive(self) -> Derivation:
        return derive(self.model, self.missing, *self.options)

    @cached_property
    @uncollected()
    def program(self) -> Program:
        """The tensor program that a fit runs. No one reads its comments, so their formulas are not typeset."""
        return lowered(self.derivation, lambda part: "As derived.")

    @cached_property
    @uncollected()
    def source(self) -> str:
        return source(self.program, self.derivation)

    @cached_property
    @uncollected()
    def standalone_source(self) -> str:
        """The same code as `source`, with the lesson's formulas in its comments and no import of emdsl."""
        from emdsl.typeset.comments import describer

        return standalone_source(lowered(self.derivation, describer(self.derivation)), self.derivation)

    @cached_property
    def row_shapes(self) -> frozenset[tuple[Expr, ...]]:
        return row_shapes(self.program)

    @cached_property
    def whole_objective(self) -> str:
        """The name of the module's function of the rows that is the log-likelihood in all parameters, if it has one."""
        derivation, (update, *others) = self.derivation, self.derivation.updates or [None]
        if others or derivation.e_step.steps or derivation.log_prior != 0 or not isinstance(update, Newton):
            return ""
        (name,) = Printer(self.program, self.model).names.values()
        return f"{name}_rows" if update.on_rows and not update.batch else ""

    @property
    def printed(self) -> ModuleType:
        return load(self.source)

    @cached_property
    def fused(self) -> Module:
        from emdsl.codegen.llvm.module import Fused  # a small fit should not wait for this import

        return Fused(self.printed, self.program, self.model)

    def __reduce__(self) -> tuple:
        """It travels as its model's text, and is compiled once in each process, for the processor there."""
        return _received, (type(self), pickle.dumps(self.model), self.missing, *self.options)


def _refusal(model: Model, blocked: NoClosedForm) -> ModelError:
    from emdsl.typeset.comments import obstacle  # a fit typesets no formula, and should not wait for this import

    return obstacle(model, blocked)


class CompiledPosterior(Compiled):
    """An E-step that returns all its tables, and no M-step.

    Its options say whether all rows share their nodes, which is quick but makes poor draws; whether a group may
    have the law that a fit left; and whether the latents that are drawn once keep that law whatever the rows say.
    """

    def _derive(self) -> Derivation:
        return derive_posterior(self.model, self.missing, *self.options)

    @cached_property
    @uncollected()
    def program(self) -> Program:
        return lowered(self.derivation, lambda part: "", returns_all=True)


@lru_cache(maxsize=16)
def _received(kind: type[Compiled], model: bytes, *arguments: Any) -> Compiled:
    return kind(pickle.loads(model), *arguments)
