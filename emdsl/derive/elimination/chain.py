"""The states of a Markov chain, by forward-backward."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sympy import Expr

from emdsl.algebra.indices import free
from emdsl.algebra.nodes import Delta
from emdsl.algebra.symbols import ROW, Index, Look, Ref
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.enumeration import left_by, normalised
from emdsl.derive.elimination.operations import ForwardBackward
from emdsl.derive.elimination.protocol import Elimination, Expectand, Hidden, terms_with
from emdsl.derive.elimination.remarks import Line
from emdsl.derive.joint import Class, Term
from emdsl.language.model.ir import Model
from emdsl.numerics.paths import discrete_path

PATH = "most probable path"  # its key beside the latents' posteriors


class Chain(Elimination):
    @staticmethod
    def gather(first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        return [first] if isinstance(first, Class) and first.previous else []

    def __init__(self, model: Model, hidden: list[Class], terms: list[Term], names: Names) -> None:
        (state,), held = hidden, terms_with(hidden, terms)
        k, j = state.index, state.previous
        assert j
        transition = collect(model, [term for term in held if term.is_transition], state.plates)
        emission = collect(model, [term for term in held if not term.is_transition], state.plates)
        bayes = normalised(hidden, emission, names, transition)
        others = bayes.conditional.indices[1:]
        is_by_row = any(index == ROW or index.follows_row for index in free(transition))
        log_transition = names.array("log_transition", "posterior", Look("t", is_log=True))
        self.messages = ForwardBackward(
            state=state,
            log_joint=bayes.log_joint,
            log_transition=Definition(log_transition[(j, k, *(others if is_by_row else others[:-1]))], transition),
            conditional=bayes.conditional,
            evidence=bayes.evidence,
            pair=names.array("pair", "posterior", Look("ξ"), True)[(j, k, *others)],
            path=names.array("path", "posterior", Look("v"))[others],
        )
        self.operations, self.classes, self.conditional = (self.messages,), (state,), bayes.conditional
        self.previous, self.left = j, left_by(bayes, held, terms)

    def posterior_of(self, classes: set[Index]) -> Ref | None:
        return self.messages.pair if self.previous in classes else super().posterior_of(classes)

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        """A move counts from the second row on, even if it does not depend on where it comes from."""
        return [replace(part, classes=part.classes | {self.previous}) if part.term.is_transition else part]

    def draw(self, draws: Draws) -> None:
        """The posterior is a Markov chain too, which the probabilities of its moves settle."""
        k, plates = self.messages.state.index, self.messages.state.plates
        states = draws.table(self.messages.conditional, [k], plates)
        pairs = draws.table(self.messages.pair, [self.previous, k], plates)
        draws.keep_class(k, plates, discrete_path(states, pairs, draws.opens, draws.chances(plates)))

    def reports(self) -> Iterator[tuple[str, Expr, tuple[Index, ...]]]:
        k = self.messages.state.index
        yield PATH, Delta(self.messages.path, k), (k, ROW)

    def lesson(self, is_last: bool) -> Iterator[Line]:
        yield self.messages
