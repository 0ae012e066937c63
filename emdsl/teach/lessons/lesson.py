"""The lesson, section by section."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from emdsl.derive.derivation import Derivation
from emdsl.teach.lessons.exercises import problem_sheet, without_questions
from emdsl.teach.lessons.sections.algorithm import algorithm, box
from emdsl.teach.lessons.sections.bound import bound, jensen
from emdsl.teach.lessons.sections.e_step import e_step
from emdsl.teach.lessons.sections.expectation import expectation
from emdsl.teach.lessons.sections.implications import implications
from emdsl.teach.lessons.sections.likelihood import likelihood
from emdsl.teach.lessons.sections.m_step import m_step
from emdsl.teach.lessons.sections.pitfalls import pitfalls
from emdsl.teach.lessons.sections.setting import setting
from emdsl.teach.lessons.sections.worked import Example, worked
from emdsl.teach.lessons.writer import Writer
from emdsl.typeset.blocks import Block, Box, Display, Heading, Paragraph, say, together
from emdsl.typeset.formulas.symbols import Symbol, every
from emdsl.typeset.terms import Expectation
from emdsl.typeset.updates import Updates

WORKED = "One iteration with numbers"
Sections = dict[str, list[Block]]


class Course:
    """All that a lesson can hold. Each form of it has the same letters, and the same numbers on its equations."""

    def __init__(self, derivation: Derivation) -> None:
        self.writer, self.q = Writer(derivation), Expectation(derivation)
        self.updates = Updates(derivation, self.writer.sums, self.q)
        self.sections = self._sections()

    def _sections(self) -> Sections:
        writer = self.writer
        return {
            "The model": list(setting(writer)),
            "The likelihood": list(likelihood(writer)),
            "Why EM works": list(bound(writer)),
            "The E-step": list(e_step(writer)),
            "What the M-step maximises": list(expectation(writer, self.q)),
            "The M-step": list(m_step(writer, self.q, self.updates)),
            "The algorithm": list(algorithm(writer, self.updates)),
        }


def lesson(
    derivation: Derivation,
    *,
    brief: bool = False,
    why: bool = False,
    exercises: bool = False,
    example: Example | None = None,
) -> list[Block]:
    course = Course(derivation)
    writer, sections = course.writer, dict(course.sections)
    title = Heading((f"EM for {derivation.model.name}",), 1)
    sections[WORKED] = list(worked(writer, course.updates, example)) if example else []
    sections["What the model implies"] = [] if brief else list(implications(writer))
    sections["What can go wrong"] = [] if brief else list(pitfalls(writer))
    sections[f"Why the {writer.objective} cannot fall"] = list(jensen(writer)) if why else []
    if brief:
        blocks = _brief(sections, box(writer, course.updates), why)
    else:
        present = [(name, section) for name, section in sections.items() if section]
        blocks = [
            block for at, (name, section) in enumerate(present, 1) for block in (Heading((f"{at}. {name}",)), *section)
        ]
    return [title, *_glossed(writer, problem_sheet(blocks) if exercises else without_questions(blocks))]


def _brief(sections: Sections, algorithm: Box, why: bool) -> list[Block]:
    """The box has its equations' numbers only where something refers to them."""
    *_, proof = sections.values()
    more = [*sections[WORKED], *(sections["Why EM works"] if why else []), *proof]
    plain = (replace(block, number=None) if isinstance(block, Display) else block for block in algorithm.blocks)
    return [algorithm if sections[WORKED] else Box(tuple(plain)), *more]


def _glossed(writer: Writer, blocks: Iterable[Block]) -> Iterator[Block]:
    """With a word on each function or sign, after the formulas in which it first stands."""
    untold, waiting = dict(writer.show.letters.glossary), list[Paragraph]()
    for block in blocks:
        continues = isinstance(block, Paragraph) and isinstance(block.parts[0], str) and block.parts[0][0].islower()
        if waiting and not isinstance(block, Display) and not continues:
            yield together(*waiting)
            waiting = []
        yield block
        for name in (symbol for symbol in _symbols(block) if symbol in untold):
            use, about = untold.pop(name)
            waiting.append(say(("{} is " if waiting else "Here {} is ") + about + ".", use))
    yield from [together(*waiting)] if waiting else []


def _symbols(block: Block) -> Iterator[Symbol]:
    if isinstance(block, Box):
        yield from (symbol for inner in block.blocks for symbol in _symbols(inner))
    elif isinstance(block, Display):
        yield from every(block.math)
