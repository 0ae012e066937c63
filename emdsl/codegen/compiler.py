"""The path from a model's text to its derivation and its module."""

import pickle
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from types import ModuleType

from emdsl.codegen.numpy.module import load, source
from emdsl.codegen.tensor.lowering.program import lowered
from emdsl.codegen.tensor.program import Program
from emdsl.derive.derivation import Derivation, derive, usually_missing
from emdsl.derive.elimination.protocol import NoClosedForm
from emdsl.derive.reports import Reports
from emdsl.errors import ModelError
from emdsl.language.model.check import nested
from emdsl.language.model.groupings import Nesting, one_in_another
from emdsl.language.model.ir import Model
from emdsl.rows.backend import Module
from emdsl.typeset.comments import describer, obstacle


class Compiler:
    """One model. Its algorithm depends on which variables have missing cells, so each case is compiled when it is
    met.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.cases = model, dict[frozenset[str], Compiled]()
        self.nestings = {model.nesting: self}

    def given(self, missing: Collection[str]) -> "Compiled":
        if (key := frozenset(missing)) not in self.cases:
            self.cases[key] = Compiled(self.model, key)
        return self.cases[key]

    def nested(self, nesting: Nesting) -> "Compiler":
        """It depends on which groupings lie in which, too."""
        if nesting not in self.nestings:
            self.nestings[nesting] = Compiler(nested(self.model, nesting))
        return self.nestings[nesting]

    @cached_property
    def usual(self) -> "Compiled":
        """For when there are no data to look at. Groups that cannot be crossed are taken as nested."""
        with suppress(ModelError):
            return self.given(usually_missing(self.model))
        try:
            return self.given(())
        except ModelError:
            if not self.model.is_crossed:
                raise
        return self.nested(one_in_another(self.model.nesting)).usual


class Compiled:
    """For data in which the variables `missing` have empty cells."""

    def __init__(self, model: Model, missing: Collection[str]) -> None:
        self.model, self.missing = model, frozenset(missing)
        try:
            self.derivation: Derivation = derive(model, missing)
        except NoClosedForm as blocked:
            raise obstacle(model, blocked) from None

    @cached_property
    def with_reports(self) -> "Compiled":
        """Whose module also tells what fitted values need."""
        other = Compiled(self.model, self.missing)
        other.derivation = replace(
            other.derivation, marginals=(*other.derivation.marginals, *Reports(other.derivation).marginals())
        )
        return other

    @cached_property
    def program(self) -> Program:
        return lowered(self.derivation, describer(self.derivation))

    @cached_property
    def source(self) -> str:
        return source(self.program, self.derivation)

    @property
    def printed(self) -> ModuleType:
        return load(self.source)

    @cached_property
    def fused(self) -> Module:
        from emdsl.codegen.llvm.module import Fused  # a small fit should not wait for this import

        return Fused(self.printed, self.program, self.model)

    def __reduce__(self) -> tuple:
        """It travels as its model's text, and is compiled once in each process, for the processor there."""
        return _received, (pickle.dumps(self.model), self.missing)


@lru_cache(maxsize=16)
def _received(model: bytes, missing: frozenset[str]) -> Compiled:
    return Compiled(pickle.loads(model), missing)
