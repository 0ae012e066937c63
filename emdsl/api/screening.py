"""The first round of a large selection. Each model is compiled once and reads the table once, for all its fits."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from emdsl.algebra.indices import arrays
from emdsl.api.fitting import Options, problem_for
from emdsl.codegen.compiler import Compiler, compiler_of
from emdsl.data.binding import Bound
from emdsl.data.output.columns import unused_name
from emdsl.errors import FitError, ModelError, Source
from emdsl.fit.record import Record
from emdsl.fit.search.driver import AllCollapsed, Maximum
from emdsl.fit.search.screening import Entrant, can_screen, screened
from emdsl.infer import diagnosis
from emdsl.infer.recording import record_of
from emdsl.infer.verdict import judge
from emdsl.language.model.check import check_model
from emdsl.language.model.ir import Model
from emdsl.language.syntax import tree
from emdsl.language.syntax.parser import parse_model
from emdsl.rows.threads import computing


@dataclass(frozen=True)
class Screened:
    compiler: Compiler
    record: Record
    objective: float


def screen(
    models: Sequence[tuple[Model, Callable[[], Bound]]], const: str, values: Sequence[int], options: Options
) -> dict[tuple[int, int], Screened | FitError]:
    """Returns each fit by its model's position and its value, for the models that can be screened. `values` rise."""
    with computing():
        families = {at: _Family.of(model, bind, const, values, options) for at, (model, bind) in enumerate(models)}
        maxima = screened([list(family.entrants.values()) for family in families.values() if family])
        judged = {at: family.judged(maxima) for at, family in families.items() if family}
        return {(at, value): fit for at, fits in judged.items() for value, fit in fits.items()}


@dataclass(frozen=True)
class _Family:
    """One model, at each number of classes."""

    models: dict[int, Model]
    bound: Bound
    entrants: dict[int, Entrant]

    @staticmethod
    def of(
        model: Model, bind: Callable[[], Bound], const: str, values: Sequence[int], options: Options
    ) -> "_Family | None":
        """Returns None unless the const is the number of classes, and has no bearing on how the table is read."""
        sizes = [size for v in model.read for size in (v.axis and v.axis.size, v.levels) if size is not None]
        sizes += [size for a, b, _ in model.equal_sizes for size in (a, b)]
        uses = [*sizes, *(ref for variable in model.variables for ref in variable.inputs)]
        counts = [str(latent.states and latent.states[1]) for latent in model.latents]
        if counts != [const] or any(array.name == const for use in uses for array in arrays(use)):
            return None
        bound, entrants = bind(), {}
        try:
            compiled = compiler_of(_left_open(model, const)).given(bound.tally.missing)
        except ModelError:
            return None
        models = {value: _with(model, const, value) for value in values}
        for value in values:
            problem = problem_for(compiled, bound, options, {const: value})
            if not can_screen(problem.program):
                return None
            cost = problem.program.count * math.log(bound.n) / 2
            try:
                entrants[value] = Entrant(f"{model.name}, {const} = {value}", problem, options.settings, cost)
            except FitError:  # the full search will say so, for each fit
                return None
        return _Family(models, bound, entrants)

    def judged(self, maxima: Mapping[Entrant, Maximum | None]) -> dict[int, Screened | FitError]:
        """Returns the fits. If the model is identified at two values, it is taken to be so at the others.

        Those are the smallest two; but counts can tell only so many classes apart, so for them one is the largest.
        """
        fits, is_identified = dict[int, Screened | FitError](), list[bool]()
        fitted = [value for value, entrant in self.entrants.items() if maxima[entrant]]
        has_density = any(entrant.problem.program.has_density for entrant in self.entrants.values())
        for value in dict.fromkeys([*fitted[:1], *(fitted[1:2] if has_density else fitted[-1:]), *self.entrants]):
            model, entrant = self.models[value], self.entrants[value]
            problem, maximum = entrant.problem, maxima[entrant]
            if not maximum:
                fits[value] = diagnosis.collapsed(model, problem.program, self.bound, AllCollapsed(entrant.race.tried))
                continue
            verdict = judge(problem, maximum, is_identified=is_identified[:2] == [True, True])
            is_identified.append(verdict.freedom.n_params == problem.program.count)
            record = record_of(model, self.bound, maximum, verdict)
            fits[value] = Screened(compiler_of(model), record, maximum.run.point.objective)
        return fits


def _with(model: Model, const: str, value: int) -> Model:
    return check_model(model.name, model.source, {**model.settings, const: json.dumps(float(value))})


def _left_open(model: Model, const: str) -> Model:
    """Returns the model with the const as a free size, which its module reads when it runs.

    Only data can set a free size. So the const is renamed, and a variable that is never read has its size.
    """
    text, spare = model.source.text, unused_name("unread", model.names)
    (span,) = (
        statement.name.span
        for statement in parse_model(model.source)
        if isinstance(statement, tree.Const) and statement.name.text == const
    )
    text = f"{text[: span.start]}{spare}{text[span.end :]}\ndata {unused_name(spare, [spare, *model.names])}[{const}]\n"
    settings = {name: value for name, value in model.settings.items() if name != const}
    opened = check_model(model.name, Source(model.name, text), settings)
    return replace(opened, variables=opened.variables[:-1])
