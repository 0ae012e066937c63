"""A lesson as a problem sheet: the model, the questions, and then the rest of the lesson as their answers."""

from emdsl.typeset.blocks import Block, Heading, NewPage, Paragraph, Question


def problem_sheet(lesson: list[Block], with_answers: bool) -> list[Block]:
    first = next(at for at, block in enumerate(lesson) if isinstance(block, Question))
    questions: list[Block] = []
    answers: list[Block] = []
    lead: list[Block] | None = None  # what opens a section goes with its first answer
    count = 0
    for block in lesson[first:]:
        if isinstance(block, Heading):
            lead = [] if block.level < 3 else lead
        elif isinstance(block, Question):
            count += 1
            questions += [Paragraph(block.text.parts, f"{count}."), *block.given]
            answers += [Heading((f"Answer {count}",), 3), *(lead or [])]
            lead = None
        else:
            (answers if lead is None else lead).append(block)
    sheet = [Heading(("The model",)), *lesson[1:first], Heading(("Questions",)), *questions]
    return [*sheet, NewPage(), Heading(("Answers",)), *answers] if with_answers else sheet


def without_questions(lesson: list[Block]) -> list[Block]:
    return [kept for block in lesson for kept in (block.given if isinstance(block, Question) else [block])]
