"""The bodies of `e_step` and `m_step`."""

import math
from collections.abc import Iterable

from sympy import Expr

from emdsl.algebra.functions import Log, Signum
from emdsl.algebra.guards import with_limits
from emdsl.algebra.indices import array_set, rename, rewrite
from emdsl.algebra.symbols import ROW, Index, Ref
from emdsl.codegen.numpy.text import Code, call, listed, number, statement
from emdsl.derive.definitions import Definition
from emdsl.derive.hazards import is_regular
from emdsl.derive.updates import Angle, Formula, Rotation, System
from emdsl.language.domains import Interval
from emdsl.teach.lessons.posteriors import Bayes, Messages, definitions_of
from emdsl.teach.short.arrays import Value, operated, rows_first
from emdsl.teach.short.formulas import Translator
from emdsl.teach.short.scope import NotShort, Scope
from emdsl.typeset.forms import running_indices
from emdsl.typeset.formulas.notation import without_table
from emdsl.typeset.formulas.shapes import Exponential, Nth
from emdsl.typeset.updates import may_leave_domain


class Steps:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.writer, self.updates = scope, scope.writer, scope.writer.updates
        self.posteriors, self.numbers = scope.writer.posteriors, scope.writer.numbers

    def code(self, expr: Expr, axes: Iterable[Index] = ()) -> Code:
        axes = tuple(axes)
        translator = Translator(self.scope, ROW in axes, axes)
        return translator.filled(translator(rewrite(self.posteriors.formula(expr, keep=Nth), without_table)), axes)

    def _axes(self, ref: Ref) -> tuple[Index, ...]:
        running = running_indices(without_table(ref))
        return rows_first(running) if ref.array.role == "posterior" else tuple(running)

    def define(self, definition: Definition) -> None:
        ref, value = definition.ref, definition.value
        code = self.code(value.args[0] if isinstance(value, Exponential) else value, self._axes(ref))
        if isinstance(value, Exponential):
            self.scope.logs.add(ref.array)
        self.scope.assign(self.scope.name(ref), code, self.numbers.get(ref.array))

    def e_step(self, wanted: set) -> None:
        """Writes as much of the E-step as the log-likelihood and the wanted arrays need."""
        loglik, steps = self.posteriors.loglik, list[Definition | Bayes | Messages]()
        wanted = wanted | array_set(loglik.value)
        for step in reversed(self.posteriors.steps):
            for part in [step] if isinstance(step, Bayes | Messages) else reversed(definitions_of(step)):
                definitions = definitions_of(part)
                if any(definition.ref.array in wanted for definition in definitions):
                    steps.insert(0, part)
                    wanted = wanted.union(*(array_set(self.posteriors.formula(d.value)) for d in definitions))
        for step in steps:
            if isinstance(step, Bayes):
                self._bayes(step)
            elif isinstance(step, Messages):
                self._chain(step)
            else:
                self.define(step)
        equation = self.numbers.get(loglik.ref.array, self.numbers["likelihood"])
        self.scope.assign("loglik", self.code(self.posteriors.total_loglik), equation)

    def _bayes(self, step: Bayes) -> None:
        """Writes Bayes' rule in logs, since a product of many densities underflows."""
        scope, (weight, added, posterior) = self.scope, (definition.ref for definition in step.definitions)
        self.define(step.weight)
        scope.logs.add(added.array)
        places = tuple(map(self._axes(weight).index, step.classes))
        code = call("logsumexp", scope.read(weight), f"axis={places if places[1:] else places[0]}")
        scope.assign(scope.name(added), code, self.numbers[added.array])
        code = call("np.exp", self.code(Log(weight) - Log(added), self._axes(posterior)))
        scope.assign(scope.name(posterior), code, self.numbers[posterior.array])

    def _chain(self, step: Messages) -> None:
        scope, cite = self.scope, self.numbers
        if len(step.posterior.ref.indices) > 2:
            raise NotShort("it runs forward-backward once for each class of another latent")
        (j, k, _), start = step.pair.ref.indices, step.predicted.value.args[1]
        for definition in (step.emission, *step.moves):
            ref = definition.ref
            scope.assign(scope.name(ref), self.code(definition.value, self._axes(ref)), cite[ref.array])
        names = [scope.name(message.ref) for message in step.definitions if message not in step.moves]
        e, a, c, alpha, beta, _, xi = names
        first, count, n = scope.read("first"), scope.read(ROW.size), scope.name("n")
        move, opening = self._at_row(step.move, (j, k)), self._at_row(start, (k,))
        scope.assign(f"{alpha}, {beta}, {c}", Code(f"np.zeros_like({e}), np.ones_like({e}), np.zeros({count})"))
        scope.line(f"for {n} in range({count}):")
        predicted = f"{opening.format(n)} if {first}[{n}] else {alpha}[{n} - 1] @ {move.format(n)}"
        scope.line(f"    {a} = {predicted}", cite[step.predicted.ref.array])
        scope.line(f"    {c}[{n}] = {a} @ {e}[{n}]", cite[step.total.ref.array])
        scope.line(f"    {alpha}[{n}] = {a} * {e}[{n}] / {c}[{n}]", cite[step.forward.ref.array])
        scope.line(f"for {n} in np.flatnonzero(~{first})[::-1]:")
        backward = f"{move.format(n)} @ ({e}[{n}] * {beta}[{n}]) / {c}[{n}]"
        scope.line(f"    {beta}[{n} - 1] = {backward}", cite[step.backward.ref.array])
        self.define(step.posterior)
        before = Value(Code(f"np.roll({alpha}, 1, axis=0)"), (ROW, j))
        after = step.emission.ref * rename(step.backward.ref, {j: k})
        onward = Translator(scope, True)(step.move * after / step.total.ref)
        scope.assign(xi, operated(before, "*", onward).along((ROW, j, k)), cite[step.pair.ref.array])
        scope.line(f"{xi}[{first}] = 0")

    def _at_row(self, expr: Expr, axes: tuple[Index, ...]) -> str:
        """Returns an expression's code, with {} for the row if it depends on that."""
        translator = Translator(self.scope, True)
        value = translator(self.posteriors.formula(expr))
        by_row = [ROW] if ROW in value.axes else []
        code = translator.filled(value, (*by_row, *axes))
        name = code.text
        if not name.isidentifier():
            name = self.scope.name("moves" if axes[1:] else "opening")
            self.scope.assign(name, code)
        return f"{name}[{{}}]" if by_row else name

    def m_step(self) -> None:
        updates = self.updates.effective
        formulas = [self._exprs(update) for update in updates]
        for statistic in self.writer.sums.needed_by(*(expr for exprs in formulas for expr in exprs)):
            self.define(statistic)
        for update, exprs in zip(updates, formulas):
            if isinstance(update, System):
                self._system(update, exprs)
            else:
                self._formula(update, *exprs)

    def _exprs(self, update: Formula | System) -> list[Expr]:
        if isinstance(update, Formula):
            return [self.updates.assignment(update).sides[1]]
        return [self.updates.slope(update, *equation) for equation in update.equations]

    def _formula(self, update: Formula, value: Expr) -> None:
        scope, target = self.scope, update.target
        code, array = self.code(value, self._axes(target)), target.array
        if may_leave_domain(update):
            code = call("np.clip", code, number(array.low), number(array.high))
        elif isinstance(update, Angle) and (array.low > -math.pi or array.high < math.pi):
            low = array.low if array.low > -math.inf else array.high - math.tau
            code = Code(f"({code} - {number(low)}) % (2 * np.pi) + {number(low)}" if low else f"{code} % (2 * np.pi)")
        if any(place.is_Integer for place in target.indices):
            if scope.name(target) not in scope.function.writes:
                scope.assign(scope.name(target), scope.read(target).then(".copy()"))
            slots = listed(int(place) - 1 if place.is_Integer else ":" for place in target.indices)
            scope.assign(f"{scope.name(target)}[{slots}]", code, self.numbers[update])
        else:
            scope.assign(scope.name(target), code, self.numbers[update])

    def _check_solvable(self, system: System, slopes: list[Expr]) -> None:
        """Refuses a system in which a zero of the derivatives need not be the maximum."""
        if isinstance(system, Rotation):
            raise NotShort(f"{system.arrays[0].name} must stay orthogonal, so its update is a procedure and no formula")
        for param in (self.writer.model.param(array.name) for array in system.arrays):
            if not isinstance(param.domain, Interval):
                raise NotShort(f"{param.name} has no formula and must {param.domain.rule}")
            if system.reason and param.domain.low != 0 and not is_regular(self.writer.derivation, param):
                raise NotShort(f"solving for {param.name} is enough only if Q has one peak, which emdsl cannot show")
        if any(slope.has(Signum) for slope in slopes):
            raise NotShort("an absolute value gives Q corners, where no derivative need be zero")

    def _system(self, system: System, slopes: list[Expr]) -> None:
        scope = self.scope
        self._check_solvable(system, slopes)
        names = [scope.read(entry).text for entry in system.entries]
        scope.function.lines.append("")
        scope.line(f"def slopes({listed(names)}):", self.numbers[system])
        scope.function.depth += 1
        codes = [self.code(with_limits(slope), entry.indices) for (entry, _), slope in zip(system.equations, slopes)]
        scope.function.lines += [*statement("return ", Code(f"[{listed(codes)}]"), scope.function.depth), ""]
        scope.function.depth -= 1
        ends = listed(f"({number(array.low)}, {number(array.high)})" for array in system.arrays)
        scope.assign(f"[{listed(names)}]", call("solve", "slopes", f"[{listed(names)}]", f"[{ends}]"))
