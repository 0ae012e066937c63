"""What each axis of a parameter runs over, in the words of the data."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.indices import free, refs, walk
from emdsl.algebra.nodes import Delta
from emdsl.algebra.symbols import Index, Ref
from emdsl.data.encoding.encoder import Encoder
from emdsl.derive.joint import Joint
from emdsl.errors import ModelError, did_you_mean, listing, quote
from emdsl.fit.record import Record
from emdsl.language.laws import Ordinal
from emdsl.language.model.ir import Derived, Label, Model, Parameter
from emdsl.language.model.variables import Variable


@dataclass(frozen=True)
class AxisLabels:
    names: list[list[str]]  # one list; or, for levels, one for each entry along the axis `by`
    is_class: bool = False
    by: int | None = None

    def label(self, entry: tuple[int, ...], axis: int) -> str | None:
        """Returns an entry's label along an axis, or None for a level that the column lacks."""
        names = self.names[0 if self.by is None else entry[self.by]]
        return names[entry[axis]] if entry[axis] < len(names) else None


def class_names(variable: Variable, size: int, record: Record | Encoder) -> list[str]:
    assert variable.states
    known = record.levels.get(variable.name, [[]])[0]
    return [*known, *(f"{variable.name}={variable.states[0] + k}" for k in range(len(known), size))]


def _between_levels(model: Model, param: Parameter, record: Record | Encoder) -> Iterator[AxisLabels]:
    """Returns labels such as Low|High for the cuts of an ordinal variable."""
    for variable in (variable for variable in model.observed if isinstance(variable.law, Ordinal)):
        assert variable.law
        cuts, (levels, *others) = variable.law["cuts"], record.levels[variable.name]
        is_own = isinstance(cuts.body, Ref) and cuts.body.array == param.array and cuts.body.indices[-1:] == cuts.axes
        if is_own and all(other == levels for other in others):
            yield AxisLabels([list(map("|".join, itertools.pairwise(levels)))])


def axes_of(model: Model, joint: Joint, param: Parameter, record: Record | Encoder) -> list[AxisLabels]:
    """Labels each axis by the first guess that applies.

    The cuts of an ordinal law come first. Then, term by term of the log joint, come the class that the axis's index
    stands for, and the levels or columns that it meets. Then comes any variable of the axis's size; and last, numbers.
    """
    shape = param.lengths(model.known(record.sizes))
    uses = [(term.body, ref) for term in joint.terms for ref in refs(term.body) if ref.array == param.array]

    def candidates(axis: int) -> Iterator[AxisLabels]:
        size = shape[axis]
        yield from _between_levels(model, param, record) if axis == len(shape) - 1 else ()
        for body, ref in (use for use in uses if isinstance(use[1].indices[axis], Index)):
            index = ref.indices[axis]
            if index.kind in ("class", "lookup"):
                variable = model.variable(index.of)
                yield AxisLabels([class_names(variable, size, record)], variable.kind != "data")
            for node in walk(body):
                if isinstance(node, Delta) and node.args[1] == index and isinstance(cell := node.args[0], Ref):
                    levels = record.levels.get(cell.array.name, [])
                    by = next((at for at, position in enumerate(ref.indices) if position in cell.indices[:-1]), None)
                    is_full = not model.variable(cell.array.name).axis and model.known_size(index.size)
                    if levels:
                        longest = (
                            class_names(model.variable(cell.array.name), size, record)
                            if is_full
                            else max(levels, key=len)
                        )
                        yield AxisLabels(levels, by=by) if by is not None else AxisLabels([longest])
                is_cell = isinstance(node, Ref) and node.array.name in record.columns and len(node.indices) == 2
                if is_cell and isinstance(column := node.indices[0], Index) and column.size == index.size:
                    yield AxisLabels([record.columns[node.array.name]])
        for variable in model.variables if isinstance(param.shape[axis], Ref) else ():
            if variable.states and variable.states[1] == param.shape[axis]:
                yield AxisLabels([class_names(variable, size, record)], variable.kind != "data")
            if variable.axis and variable.axis.size == param.shape[axis] and variable.name in record.columns:
                yield AxisLabels([record.columns[variable.name]])
        yield AxisLabels([[str(at + 1) for at in range(size)]])

    return [next(candidates(axis)) for axis in range(len(shape))]


def axes_of_derived(model: Model, joint: Joint, derived: Derived, record: Record) -> list[AxisLabels]:
    """Returns a derived quantity's axes, each labelled like the axis of a parameter that it runs along."""
    uses = [ref for ref in refs(derived.value.body) if ref.array.role == "param"]

    def candidates(axis: Index, size: int) -> Iterator[AxisLabels]:
        for ref in (ref for ref in uses if axis in ref.indices):
            of_param = axes_of(model, joint, model.param(ref.array.name), record)[ref.indices.index(axis)]
            by = None if of_param.by is None else ref.indices[of_param.by]
            if by in (None, *derived.value.axes) and max(map(len, of_param.names)) == size:
                yield replace(of_param, by=None if by is None else derived.value.axes.index(by))
        yield AxisLabels([[str(at + 1) for at in range(size)]])

    return [next(candidates(axis, size)) for axis, size in zip(derived.value.axes, record.derived[derived.name].shape)]


def positions_of(labels: Iterable[Label], model: Model, joint: Joint, record: Record | Encoder) -> dict[str, int]:
    """Returns the position of each quoted label, counted from 1, under the name by which it stands among the sizes."""
    known, positions = model.known(record.sizes), dict[str, int]()
    for label in labels:
        param = model.param(label.entry.array.name)
        axis = axes_of(model, joint, param, record)[label.axis]
        lists = axis.names
        if axis.by is not None and not free(column := label.entry.indices[axis.by]):
            lists = [lists[int(evaluate(column, known)) - 1]]
        places = {names.index(label.text) + 1 if label.text in names else 0 for names in lists}
        if places == {0}:
            fix = f"{did_you_mean(label.text, lists[0])} Its labels there are {listing(lists[0])}.".lstrip()
            raise ModelError(label.span, f"{param.name} has no entry {quote(label.text)}", fix)
        if len(places) > 1:
            raise ModelError(label.span, "this level has another place in each column", "Name the column too.")
        known[label.array], positions[label.array.name] = np.array(min(places)), min(places)
    return positions


def entries(
    param: Parameter, axes: list[AxisLabels], shape: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], list[str]]]:
    """Yields each entry that is a parameter, with its labels."""
    for entry in np.ndindex(shape):
        labels = [axis.label(entry, at) for at, axis in enumerate(axes)]
        if None not in labels and param.domain.is_listed(entry):
            yield entry, [label for label in labels if label is not None]


def objective_name(model: Model) -> str:
    """Returns the name of what EM raises."""
    return "log posterior" if any(param.prior for param in model.params) else "log-likelihood"


def entry_name(name: str, entry: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(str(at + 1) for at in entry)}]" if entry else name
