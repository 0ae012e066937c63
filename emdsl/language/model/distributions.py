"""Reads a `distribution` statement, whether a user or the prelude has written it."""

from collections.abc import Iterator, Mapping
from functools import cache

from emdsl.algebra.functions import Log
from emdsl.errors import ModelError, Source
from emdsl.language.laws import Distribution, Formal, Tensor
from emdsl.language.laws.prelude import PRELUDE, BuiltIn
from emdsl.language.model import calls, expressions
from emdsl.language.model.scope import Scope
from emdsl.language.syntax import tree
from emdsl.language.syntax.parser import parse_model


class Prelude(Mapping[str, list[Distribution]]):
    """The built-in distributions, with all the signatures of each name. Each is read when it is first used."""

    names = tuple(dict.fromkeys(built_in.name for built_in in PRELUDE))

    def __getitem__(self, name: str) -> list[Distribution]:
        if name not in self.names:
            raise KeyError(name)
        return [_read_built_in(built_in) for built_in in PRELUDE if built_in.name == name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@cache
def _read_built_in(built_in: BuiltIn) -> Distribution:
    (statement,) = parse_model(Source("prelude", built_in.text))
    assert isinstance(statement, tree.Distribution)
    return _read(statement, Scope((), {}), built_in)


def _read(statement: tree.Distribution, scope: Scope, built_in: BuiltIn | None = None) -> Distribution:
    x = Formal(statement.variable.text)
    formals = {x.name: x}
    for formal in statement.formals:
        if formal.name.text in formals:
            raise ModelError(formal.name.span, f"{formal.name.text} is named twice")
        domain = calls.support(formal.domain, scope) if formal.domain else None
        formals[formal.name.text] = Formal(formal.name.text, formal.must_be_named, domain)
    with scope.local({name: Tensor(formal.symbol) for name, formal in formals.items()}, alone=True):
        support, density = calls.support(statement.support, scope), expressions.scalar(statement.density, scope)
        scope.is_in_cdf = True
        cdf = expressions.scalar(statement.cdf, scope) if statement.cdf else None
        scope.is_in_cdf = False
    return Distribution(
        name=statement.name.text,
        x=x,
        formals=tuple(formals.values())[1:],
        support=support,
        log_density=density if statement.is_log else Log(density),
        cdf=cdf,
        span=statement.name.span,
        built_in=built_in,
        consts=scope.consts,
    )


def define(statement: tree.Distribution, scope: Scope) -> None:
    """Adds a user's distribution to the scope. It may take the name of one in the prelude."""
    name, users_own = statement.name, scope.distributions.maps[0]
    if name.text in {*users_own.keys() - Prelude.names, *calls.PRIMITIVES, "Cases"}:
        raise ModelError(name.span, f"{name.text} is already a distribution")
    users_own[name.text] = [_read(statement, scope)]
