"""The functions of the emitted module, one for each part of the derivation."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from sympy import Add, Expr, Mul, S

from emdsl.algebra.guards import with_bounded_logs, with_limits, with_limits_in_sums, with_weights
from emdsl.algebra.indices import arrays, free, total
from emdsl.algebra.nodes import Over, Rows
from emdsl.algebra.separate import combine, separate
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import GROUP, ROW, Array, Index, Ref
from emdsl.derive import updates
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.operations import ForwardBackward, Normalise, Patterns
from emdsl.derive.statistics import Moments
from emdsl.emit.graph import Identifiers, Node, Printer, string
from emdsl.emit.lowering import Lowering
from emdsl.emit.scope import Scope, shape_note
from emdsl.emit.tensors import Axes, Value
from emdsl.model.ir import Domain

Describe = Callable[[object], str]  # a formula in words, for a comment
Early = Sequence[tuple[str, dict[str, Node]]]  # conditions, each with what is returned at once if it holds


class Functions:
    def __init__(self, derivation: Derivation, names: Callable[[], Identifiers], describe: Describe) -> None:
        self.derivation, self.model, self.new_names, self.describe = derivation, derivation.model, names, describe
        self.from_posterior: set[str] = set()
        self.row_shapes: set[Axes] = set()
        self.readers: dict[Array, Callable[[Scope], Node]] = {}
        for moments in derivation.expectation.moments:
            parts = [("means", i, mean) for i, mean in enumerate(moments.means)]
            for field, i, ref in parts + [("scatters", i, ref) for i, (_, _, ref) in enumerate(moments.scatters)]:
                self.readers[ref.array] = partial(_read_moment, moments, field, i, ref)
        self.systems = {
            u: f"q_{number}" for number, u in enumerate(derivation.updates) if isinstance(u, updates.System)
        }

    def _begin(self) -> None:
        self.scope = Scope(self.derivation, self.new_names(), self.readers)
        self.graph, self.tensors, self.lower = self.scope.graph, self.scope.tensors, Lowering(self.scope)

    def _flat(self, signature: str, purpose: str, results: dict[str, Node] | Node, early: Early = ()) -> str:
        wanted = [results] if isinstance(results, Node) else list(results.values())
        printer = Printer(self.graph, [*wanted, *(node for _, found in early for node in found.values())])
        lines = [f"def {signature}:", f'    """{purpose}"""']
        for condition, found in early:
            lines += [*printer.statements(found.values(), 4), f"    if {condition}:", *printer.returning(found, 8)]
        self.from_posterior |= self.scope.from_posterior
        self.row_shapes |= self.tensors.row_shapes
        return "\n".join([*lines, *printer.statements(wanted, 4), *printer.returning(results, 4)])

    def _bind(self, ref: Ref, node: Node) -> Node:
        note = shape_note([index.size for index in ref.indices])
        self.scope.arrays[ref.array] = self.graph.named(node, self.scope.names.fresh(ref.array.name), note)
        return self.scope.arrays[ref.array]

    def _define(self, definition: Definition, value: Expr | None = None) -> Node:
        self.graph.heading = self.describe(definition)
        value = _for_code(definition.value if value is None else value)
        return self._bind(definition.ref, self.lower.at(value, definition.ref.indices))

    def e_step(self) -> str:
        """Written last, when it is known which posteriors the other functions read."""
        self._begin()
        posterior, expectation = self.derivation.posterior, self.derivation.expectation
        extras: dict[str, Node] = {}
        for operation in posterior.operations:
            match operation:
                case Normalise() | ForwardBackward():
                    extras |= self._classes(operation)
                case Patterns():
                    extras |= self._patterns(operation)
                case Definition():
                    self._define(operation)
        self._define(posterior.loglik, _by_feature(posterior.loglik.value))
        for definition in posterior.joints.values():
            self._define(definition)
        known = {array.name: node for array, node in self.scope.arrays.items() if array.role == "posterior"} | extras
        posteriors = {name: node for name, node in known.items() if name in self.from_posterior}

        stats = {d.ref.array.name: self._define(d, with_weights(d.value)) for d in expectation.sums}
        stats |= {moments.name: self._moments(moments) for moments in expectation.moments}
        loglik = posterior.loglik.ref
        stats["loglik"] = self.lower(Rows(loglik) if ROW in loglik.indices else total(loglik, GROUP)).node

        results = [*posteriors.values(), *stats.values()]
        printer = Printer(self.graph, results, hoist=True)
        self.row_shapes |= self.tensors.row_shapes
        return "\n".join([
            "def e_step(params, sizes):",
            '    """Returns the E-step for one block of rows. Its statistics add up over blocks."""',
            *printer.statements(results, 4, hoisted=True),
            "",
            "    def block(rows, summarise=True):",
            *printer.statements(posteriors.values(), 8),
            "        if not summarise:",
            *printer.returning(posteriors, 12),
            *printer.statements(results, 8),
            *printer.returning(stats, 8),
            "",
            "    return block",
        ])  # fmt: skip

    def _classes(self, step: Normalise | ForwardBackward) -> dict[str, Node]:
        graph, scope = self.graph, self.scope
        log_joint = self._define(step.log_joint, _by_feature(step.log_joint.value))
        tilt = graph.literal(f"rows.get({string('#tilt:' + step.conditional.array.name)})", on_rows=True)
        outputs = (step.conditional, step.evidence)
        if isinstance(step, Normalise):
            call = graph.call("normalise", log_joint, tilt, *[len(step.classes)] * (len(step.classes) > 1))
            for ref, node in zip(outputs, graph.unpacked(call, [scope.names.fresh(r.array.name) for r in outputs])):
                scope.arrays[ref.array] = node
            return {}
        transition = self._define(step.log_transition)
        if ROW not in step.log_transition.ref.indices:
            transition = graph.suffix(transition, "[..., None]", is_view=True)
        graph.heading = "Forward-backward."
        call = graph.call("Chain", log_joint, transition, scope.read("rows", "#first", "first"), tilt)
        scope.forward_backward = chain = graph.named(call, scope.names.fresh("chain"))
        for ref, field in zip(outputs, (".states", ".evidence")):
            self._bind(ref, graph.suffix(chain, field))
        return {"#chain": chain}

    def _patterns(self, patterns: Patterns) -> dict[str, Node]:
        """Those of all variables are found at once."""
        scope = self.scope
        if patterns.index not in scope.levels:
            columns, hidden = [scope.array(cells) for cells, _ in scope.lacks], [ref.array for _, ref in scope.lacks]
            self.graph.heading = "Rows that lack the same cells share their matrices."
            names = [scope.names.fresh(name) for name in ("pattern", *(array.name for array in hidden))]
            scope.levels[patterns.index], *lacks = self.graph.unpacked(self.graph.call("patterns", *columns), names)
            scope.arrays |= dict(zip(hidden, lacks))
        return {"#pattern": scope.levels[patterns.index]}

    def _moments(self, moments: Moments) -> Node:
        graph, tensors, unit = self.graph, self.tensors, moments.unit
        graph.heading = self.describe(moments)
        weight = self.lower.product(moments.weight, (), [self.scope.weight] * (unit == ROW))
        values = [self.lower(stable(feature.value)) for feature in moments.features]
        levels, batch = _split_batch(moments)
        (value, *others), axis = values, moments.features[0].axis
        columns = [index for index in value.axes if index != ROW]
        classes = [index for index in batch if index not in columns]
        shared = not (others or levels) and ROW in value.axes and not set(columns) & set(weight.axes)
        by_column = not axis and len(columns) == 1 and batch == [*classes, *columns]
        if shared and (by_column or columns == [axis] * bool(axis)):
            table = self.lower.table("Squares" if by_column else "Products", value, next(iter(columns), None))
            call = graph.suffix(table, ".moments({})", tensors.filled(weight, (*classes, ROW)))
        else:

            def laid_out(value: Value, axis: Index | None) -> Node:
                value = tensors.by_row(value) if unit == ROW else value
                own = (*(index for index in batch if index in value.axes), *filter(None, [axis]), unit)
                tensors.row_shapes.add((*batch, *filter(None, [axis])))
                return tensors.arranged(Value(tensors.filled(value, own), own), (*batch, axis, unit), exact=True)

            parts = [laid_out(weight, None), *(laid_out(v, f.axis) for v, f in zip(values, moments.features))]
            by = [graph.tuple_of(self.lower.levels(levels))] if levels else []
            call = graph.call("moments_by" if levels else "moments", *by, *parts)
        return graph.named(call, self.scope.names.fresh(moments.name))

    def m_step(self) -> str:
        self._begin()
        graph, scope = self.graph, self.scope
        for update in self.derivation.updates:
            if isinstance(update, updates.Redundant):
                continue
            graph.heading = self.describe(update)
            if isinstance(update, updates.System):
                domains = {
                    array.name: graph.literal(_domain(self.model.param(array.name).domain)) for array in update.arrays
                }
                steps = ["steps=1"] if update.on_rows else []
                call = graph.call(
                    "newton",
                    *self._problem(update),
                    graph.dict_of(domains, "domains"),
                    f"batch={len(update.batch)}",
                    *steps,
                )
                names = [scope.names.users[array.name] for array in update.arrays]
                scope.arrays |= dict(zip(update.arrays, graph.unpacked(call, names)))
            else:
                array = update.target.array
                scope.arrays[array] = graph.named(self._formula(update), scope.names.users[array.name])
            self.lower.known.clear()
        purpose = (
            "The parameters that maximise Q. `sweep` sums a function over the rows, where statistics do not suffice."
        )
        return self._flat(
            "m_step(params, stats, sizes, sweep)", purpose, {p.name: scope.array(p.array) for p in self.model.params}
        )

    def _formula(self, update: updates.Formula) -> Node:
        graph, lower, target = self.graph, self.lower, update.target
        domain, whole = self.model.param(target.array.name).domain, self.scope.array(target.array)
        old = lower.indexed(whole, target.indices)
        if isinstance(update, updates.Proportions):
            return graph.call("proportions", lower.at(update.counts, old.axes), old.node)
        if isinstance(update, updates.Linear):
            batch = [axis for axis in old.axes if axis != update.axis]
            matrix = lower.at(update.matrix, (*batch, update.axis, update.other))
            axes = (*batch, update.axis)
            current = self.tensors.arranged(old, axes)
            value = Value(graph.call("solve_from", current, matrix, lower.at(update.vector, axes)), axes)
        elif isinstance(update, updates.Root) and update.coefficients:
            value = lower.call("falling_root", *map(with_limits_in_sums, update.coefficients))
        else:
            value = lower(with_limits_in_sums(update.value))
        new = self.tensors.arranged(value, old.axes)
        if isinstance(update, updates.Covariance):
            # Q sees only the symmetric part of the scatter, so that is what a precision inverts.
            new = graph.call("symmetric", lower.at(with_limits_in_sums(update.scatter / update.count), old.axes))
            new = graph.call("symmetric", graph.call("inverse", new)) if update.is_precision else new
        if isinstance(update, updates.Angle) and (domain.low > -np.pi or domain.high < np.pi):
            start = number(domain.low if domain.low > -np.inf else domain.high - 2 * np.pi)
            new = graph.node(f"np.mod({{}} - {start}, 2 * np.pi) + {start}", new, needs=[3], precedence=3)
        edges = [number(domain.low), number(domain.high)][: 2 if domain.high < np.inf else int(domain.low > -np.inf)]
        if isinstance(update, updates.Root) and update.may_escape:
            slope = self.tensors.arranged(lower(with_limits(stable(update.slope))), old.axes)
            new = graph.call("uphill", new, old.node, slope, *edges)
        new = graph.call("settle", new, old.node, *edges)
        if len(old.axes) == len(target.indices):
            return new
        place = ", ".join(":" if isinstance(index, Index) else str(index - 1) for index in target.indices)
        return graph.call("with_entry", whole, f"np.s_[{place}]", new)

    def _problem(self, system: updates.System) -> tuple[Node, Node]:
        """The terms of Q as a function, and the parameters that it reads."""
        arguments = f"{self.systems[system]}, stats, sizes{', sweep' * bool(system.on_rows)}"
        read = dict.fromkeys((*system.arrays, *arrays(system.terms, "param")))
        current = self.graph.dict_of({array.name: self.scope.array(array) for array in read}, "current")
        return self.graph.node(f"partial({arguments})", hint="terms"), current

    def terms(self, system: updates.System) -> list[str]:
        name, (a, b) = self.systems[system], system.axes
        written = []
        for part in filter(None, (system.settled, system.on_rows)):
            self._begin()
            self.scope.directions = system.directions[0]
            self.readers |= {
                d: partial(_read_direction, d, array) for d, array in zip(system.directions, system.arrays)
            }
            results = {}
            for key, expr, axes in (
                ("value", with_weights(with_bounded_logs(part.value)), ()),
                ("slope", with_limits(part.slope), (a,)),
                ("curvature", with_limits(part.curvature), (a, b)),
            ):
                node = self.lower.at(expr, (*system.batch, *axes))
                results[key] = self.graph.named(node, self.scope.names.fresh(key))
            signature, what = f"{name}(stats, sizes, params, along, curved=True)", "The terms of Q"
            if part is system.on_rows:
                signature = f"{name}_rows(rows, posterior, sizes, params, along, curved)"
                what = "For one block, the terms of Q"
            elif system.on_rows and part.value == 0:
                continue
            elif system.on_rows:
                signature = signature.replace("(", "_rest(")
            purpose = f"{what} for Newton's method, with their derivatives along the directions given."
            early = [("along is None", {"value": results["value"]}), ("not curved", {"slope": results["slope"]})]
            written.append(self._flat(signature, purpose, results, early))
        if system.on_rows:
            result = f"sweep({name}_rows, params, along, curved)"
            lines = [f"def {name}(stats, sizes, sweep, params, along, curved=True):"]
            if system.settled.value != 0:
                lines.append(f"    rest = {name}_rest(stats, sizes, params, along, curved)")
                result = f"add({result}, rest)"
            written.append("\n".join([*lines, f"    return {result}"]))
        return written

    def log_prior(self) -> str:
        self._begin()
        return self._flat(
            "log_prior(params, sizes)",
            "The log-density of the priors.",
            self.lower(_for_code(self.derivation.log_prior)).node,
        )

    def score(self) -> str:
        self._begin()
        graph, slopes = self.graph, {}
        for definition in self.derivation.score:
            name = definition.ref.array.name
            slopes[name] = graph.named(
                self.lower.at(with_limits(definition.value), definition.ref.indices),
                self.scope.names.fresh(f"by_{name}"),
            )
        for system in (system for system in self.systems if system.on_rows):
            names = [array.name for array in system.arrays]
            listed = f"[{', '.join(map(string, names))}]"
            graph.heading = "These do not separate from the data."
            call = graph.call("gradient", *self._problem(system), listed, f"batch={len(system.batch)}")
            slopes |= dict(zip(names, graph.unpacked(call, [self.scope.names.fresh(f"by_{name}") for name in names])))
        purpose = "The gradient of Q. At the parameters of the E-step it is that of the log-likelihood, plus priors."
        return self._flat("score(params, stats, sizes, sweep)", purpose, slopes)

    def latents(self) -> str:
        self._begin()
        results = {key: self.lower.at(d.value, d.ref.indices) for key, d in self.derivation.marginals}
        purpose = (
            "For one block: each class's posterior, each continuous latent's posterior mean, and the log-likelihood."
        )
        return self._flat("latents(rows, posterior, sizes)", purpose, results)


def _for_code(expr: Expr) -> Expr:
    return with_bounded_logs(stable(expr))


def number(value: float) -> str:
    if np.isinf(value):
        return "np.inf" if value > 0 else "-np.inf"
    return str(int(value)) if value % 1 == 0 and abs(value) < 2**53 else repr(float(value))


def _domain(domain: Domain) -> str:
    if domain.kind != "interval":
        return f"{domain.kind.title()}()"
    return "Interval()" if str(domain) == "real" else f"Interval({number(domain.low)}, {number(domain.high)})"


def _split_batch(moments: Moments) -> tuple[list[Index], list[Index]]:
    levels = [index for index in moments.batch if index.follows_row]
    return levels, [index for index in moments.batch if index not in levels]


def _read_direction(direction: Array, array: Array, scope: Scope) -> Node:
    node = scope.graph.node("along[{}]", scope.graph.literal(string(array.name)))
    node.name = scope.names.fresh(direction.name)
    return node


def _read_moment(moments: Moments, field: str, position: int, ref: Ref, scope: Scope) -> Node:
    """The kernels keep an axis of one for a scalar feature, and for a batch axis along which nothing changes."""
    graph, (levels, batch) = scope.graph, _split_batch(moments)
    pair = moments.scatters[position][:2] if field == "scatters" else (position,)
    features = [moments.features[i] for i in pair]
    varies: Sequence[Expr] = (moments.weight, *(feature.value for feature in features))
    kept = [*levels, *(index for index in batch if any(index in free(expr) for expr in varies))]
    slots = [":" if index in kept else "0" for index in (*levels, *batch)]
    slots += [":" if feature.axis else "0" for feature in features] + ["0"] * (field == "means")
    heading, graph.heading = graph.heading, ""
    node = scope.read("stats", moments.name, moments.name)
    if field == "scatters" and moments.has_covariates:
        node = graph.suffix(node, ".resolved()")
        node.hint = "scatters"
        node = graph.suffix(node, f"[{position}]")
    else:
        node = graph.suffix(node, f".{field}[{position}]")
    node = graph.suffix(node, f"[{', '.join(slots)}]") if "0" in slots else node
    node = scope.tensors.filled(Value(node, (*kept, *ref.indices[len(moments.batch) :])), ref.indices)
    node = graph.named(node, scope.names.fresh(ref.array.name), shape_note([index.size for index in ref.indices]))
    graph.heading = heading
    return node


def _by_feature(log_joint: Expr) -> Expr:
    """Collected by what the data contribute, so that each sum over columns is one matrix product."""

    def on_rows(expr: Expr) -> bool:
        return ROW in free(expr)

    sums = [
        term
        for term in Add.make_args(log_joint)
        if any(isinstance(f, Over) for f in Mul.make_args(term)) and on_rows(term)
    ]
    pieces = separate(Add(*sums), on_rows, lambda expr: bool(arrays(expr, "param")), taken=free(log_joint))
    return Add(log_joint, *(-term for term in sums), *(piece.value for piece in combine(pieces)), S.Zero)
