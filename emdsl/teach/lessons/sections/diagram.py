"""The graphical model: parameters above, variables in a row below, and plates around what is repeated."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from emdsl.algebra.nodes import Rows
from emdsl.algebra.symbols import ROW
from emdsl.language.model.variables import Variable
from emdsl.typeset.blocks import Drawing, Figure, Point
from emdsl.typeset.formats.tex import typeset_width
from emdsl.typeset.formats.text import written
from emdsl.typeset.formulas.notation import Notation
from emdsl.typeset.formulas.symbols import Mark, Math, join, subscripted

# In pixels.
NODE, LETTER = 46, 9  # the least size of a node, and the width of a letter in it
SPACE, MARGIN = 72, 13  # between nodes, and between a plate and what it holds
PARAMETERS_Y, VARIABLES_Y = 28, 160
MAX_NODES = 24  # of a drawing that can still be read


def diagram(show: Notation) -> Iterator[Drawing]:
    model = show.model
    if len(model.params) + len(model.variables) > MAX_NODES:
        return
    variables = sorted(model.variables, key=lambda v: (model.units.index(v.unit), v.independent))
    users = {p.name: [v for v in variables if p.array in v.parents] for p in model.params}
    params = sorted(model.params, key=lambda p: sum(map(variables.index, users[p.name])) / max(len(users[p.name]), 1))

    below = _in_a_row([_node(show, v.name, v.kind, VARIABLES_Y) for v in variables], SPACE)
    sizes = [join(map(show, param.shape), Mark("×")) for param in params]
    above = [_node(show, param.name, "parameter", PARAMETERS_Y, size) for param, size in zip(params, sizes)]
    above = _in_a_row(above, SPACE / 2)
    nodes = dict(zip([v.name for v in variables] + [p.name for p in params], below + above))

    plates = [_plate([replace(node, height=26)], size, 4) for node, size in zip(above, sizes) if size]
    plates += _plates(show, variables, nodes)
    arrows = [_from_above(nodes[p.name], nodes[v.name]) for p in params for v in users[p.name]]
    for at, variable in enumerate(variables):
        node = nodes[variable.name]
        arrows += [_across(node, nodes[c.name], variables.index(c) - at) for c in _readers(show, variable)]
        arrows += [_loop(node)] if _has_loop(variable) else []
    yield _framed([*plates, *nodes.values()], arrows, _caption(variables))


def _readers(show: Notation, variable: Variable) -> list[Variable]:
    """Returns a variable's children, and the others that use its earlier rows."""
    children = list(show.model.children(variable))
    later = (other for other in show.model.variables if any(ref.array == variable.array for ref in other.lagged))
    return children + [other for other in later if other is not variable and other not in children]


def _has_loop(variable: Variable) -> bool:
    return variable.is_chain or any(ref.array == variable.array for ref in variable.lagged)


def _caption(variables: Sequence[Variable]) -> str:
    kinds = {
        "observed": "shaded nodes are observed",
        "latent": "white ones are latent",
        "data": "square ones are given",
    }
    said = [phrase for kind, phrase in kinds.items() if any(variable.kind == kind for variable in variables)]
    loop = " The loop is an arrow from each row to the next." if any(map(_has_loop, variables)) else ""
    return f"The model as a graph: {', '.join(said)}. A plate repeats what it contains.{loop}"


def _node(show: Notation, name: str, kind: str, y: float, size: Math = ()) -> Figure:
    """Returns a node that is wide enough for its name, and for the `size` on its plate."""
    label = (show.letters.users[name],)
    width = max(NODE, LETTER * len(written(label)) + 20, LETTER * typeset_width(size) + 10)
    return Figure(centre=(0, y), width=width, height=NODE, label=label, kind=kind)


def _in_a_row(nodes: list[Figure], space: float) -> list[Figure]:
    """Places the nodes side by side, centred on zero."""
    x, placed = -(sum(node.width + space for node in nodes) - space) / 2, []
    for node in nodes:
        placed.append(replace(node, centre=(x + node.width / 2, node.centre[1])))
        x += node.width + space
    return placed


def _plate(members: list[Figure], label: Math, margin: float = MARGIN) -> Figure:
    top_lefts, bottom_rights = zip(*(member.corners for member in members))
    left, top = np.min(top_lefts, axis=0) - (margin, min(margin, 10))
    right, bottom = np.max(bottom_rights, axis=0) + (margin, 16)  # with room for the label
    centre = (left + right) / 2, (top + bottom) / 2
    return Figure(centre=centre, width=right - left, height=bottom - top, label=label, kind="plate")


def _plates(show: Notation, variables: list[Variable], nodes: dict[str, Figure]) -> list[Figure]:
    """Returns the plates of the columns, the rows and the groups, each around the ones before."""
    model, outermost = show.model, {v.name: nodes[v.name] for v in variables}
    columns = {v.name: _plate([nodes[v.name]], show(v.axis.size)) for v in variables if v.axis and v.independent}
    outermost |= columns
    plates = [grouping.plate for grouping in model.groupings]
    count = Rows(1) if model.is_crossed else Rows(1, *plates[-1:])
    boxes = [_plate([outermost[v.name] for v in variables if v.unit == ROW], show(count), 2 * MARGIN)]
    for at, unit in reversed(list(enumerate(plates))):
        members, size = [outermost[v.name] for v in variables if v.unit == unit], show(unit.size)
        if not model.is_crossed:  # an inner plate counts the groups in one outer group
            boxes.append(_plate([boxes[-1], *members], subscripted(size, show(plates[at - 1])) if at else size))
        elif members:  # crossed ones stand apart, since a drawing cannot show three that overlap
            boxes.append(_plate(members, size))
    return [*reversed(boxes), *columns.values()]


def _edge(node: Figure, towards: Point) -> Point:
    """Returns the point where a line to the node's centre meets its outline, which is round at both ends."""
    (x, y), straight = node.centre, (node.width - node.height) / 2
    x += max(-straight, min(straight, towards[0] - x))
    dx, dy = towards[0] - x, towards[1] - y
    reach = (node.height / 2 + 1) / (max(abs(dx), abs(dy)) if node.kind == "data" else math.hypot(dx, dy))
    return x + reach * dx, y + reach * dy


def _from_above(param: Figure, node: Figure) -> tuple[Point, ...]:
    start = param.centre[0], param.centre[1] + 29
    return start, _edge(node, start)


def _across(parent: Figure, child: Figure, places: int) -> tuple[Point, ...]:
    if abs(places) == 1:
        return _edge(parent, child.centre), _edge(child, parent.centre)
    (x0, y), (x1, _) = parent.centre, child.centre
    dip = y + 50 + 6 * abs(places)  # under the nodes between
    first, second = ((x0 + share * (x1 - x0), dip) for share in (0.25, 0.75))
    return _edge(parent, first), first, second, _edge(child, second)


def _loop(node: Figure) -> tuple[Point, ...]:
    x, y = node.centre[0] - node.width / 2 - 26, node.centre[1]
    return _edge(node, (x, y + 28)), (x, y + 28), (x, y - 28), _edge(node, (x, y - 28))


def _framed(figures: list[Figure], arrows: list[tuple[Point, ...]], caption: str) -> Drawing:
    half = max(abs(figure.centre[0]) + figure.width / 2 for figure in figures) + 4
    height = max(figure.centre[1] + figure.height / 2 for figure in figures) + 4
    moved = tuple(replace(figure, centre=(figure.centre[0] + half, figure.centre[1])) for figure in figures)
    moved_arrows = tuple(tuple((x + half, y) for x, y in arrow) for arrow in arrows)
    return Drawing(moved, moved_arrows, 2 * half, height, caption)
