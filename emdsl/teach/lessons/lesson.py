"""The lesson, section by section."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from emdsl.derive.derivation import Derivation
from emdsl.teach.lessons.exercises import problem_sheet, without_questions
from emdsl.teach.lessons.sections.algorithm import box
from emdsl.teach.lessons.sections.bound import bound, jensen
from emdsl.teach.lessons.sections.e_step import EStep
from emdsl.teach.lessons.sections.expectation import expectation
from emdsl.teach.lessons.sections.implications import implications
from emdsl.teach.lessons.sections.likelihood import likelihood
from emdsl.teach.lessons.sections.m_step import MStep
from emdsl.teach.lessons.sections.pitfalls import pitfalls
from emdsl.teach.lessons.sections.setting import setting
from emdsl.teach.lessons.sections.worked import Example, Worked
from emdsl.teach.lessons.writer import Writer
from emdsl.typeset.blocks import Block, Box, Display, Heading, Paragraph, ask, say, together
from emdsl.typeset.formulas.symbols import Symbol, every

WORKED, TO_THE_END = "One iteration with numbers", "From the start to the maximum, with numbers"
Sections = dict[str, list[Block]]


def core_sections(writer: Writer) -> Sections:
    """Returns the sections that are written for every form of a lesson, so that all share letters and numbers."""
    return {
        "The model": list(setting(writer)),
        "The likelihood": list(likelihood(writer)),
        "Why EM works": list(bound(writer)),
        "The E-step": list(EStep(writer).blocks()),
        "What the M-step maximises" if writer.posteriors.steps else "The log posterior": list(expectation(writer)),
        "The M-step" if writer.derivation.joint.hidden else writer.maximising: list(MStep(writer).blocks()),
        "The algorithm": [ask("Put the algorithm together."), box(writer)],
    }


def lesson(
    derivation: Derivation,
    *,
    brief: bool = False,
    why: bool = False,
    exercises: bool = False,
    answers: bool = True,
    example: Example | None = None,
) -> list[Block]:
    writer = Writer(derivation)
    sections = core_sections(writer)
    title = Heading((writer.title,), 1)
    numbers = list(Worked(writer, example).blocks()) if example else []
    sections[TO_THE_END if example and example.newton == "repeated" else WORKED] = numbers
    sections["What the model implies"] = [] if brief else list(implications(writer))
    sections["What can go wrong"] = [] if brief else list(pitfalls(writer))
    proof = f"Why the {writer.objective} cannot fall" + ("" if writer.is_monotone else " under an exact E-step")
    sections[proof] = list(jensen(writer)) if why else []
    if brief:
        blocks = _brief(sections, box(writer), numbers, why)
    else:
        blocks = []
        for number, name in enumerate((name for name in sections if sections[name]), 1):
            blocks += [Heading((f"{number}. {name}",)), *sections[name]]
    return [title, *glossed(writer, problem_sheet(blocks, answers) if exercises else without_questions(blocks))]


def _brief(sections: Sections, algorithm: Box, numbers: list[Block], why: bool) -> list[Block]:
    """Returns the short form. Its box has equation numbers only if a worked example refers to them."""
    *_, proof = sections.values()
    more = [*numbers, *(sections["Why EM works"] if why else []), *proof]
    plain = (replace(block, number=None) if isinstance(block, Display) else block for block in algorithm.blocks)
    return [algorithm if numbers else Box(tuple(plain)), *more]


def glossed(writer: Writer, blocks: Iterable[Block]) -> Iterator[Block]:
    """Yields the blocks, with a word on each function or sign after the formulas in which it first stands."""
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
    if waiting:
        yield together(*waiting)


def _symbols(block: Block) -> Iterator[Symbol]:
    if isinstance(block, Box):
        yield from (symbol for inner in block.blocks for symbol in _symbols(inner))
    elif isinstance(block, Display):
        yield from every(block.math)
