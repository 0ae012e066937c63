"""The graphical model as SVG: parameters above, variables in a row below, and plates around what is repeated."""

from html import escape

from emdsl.algebra.symbols import ROW
from emdsl.explain.formats.text import written
from emdsl.explain.typesetting.letters import Letters
from emdsl.model.ir import Model, Variable

RADIUS, STEP, TOP, ROW_Y = 24, 124, 44, 168


def diagram(model: Model, letters: Letters) -> str:
    variables = sorted(model.variables, key=lambda v: (model.units.index(v.unit), v.independent))
    users = {p.name: [v for v in variables if p.array in v.parents] for p in model.params}
    params = sorted(model.params, key=lambda p: sum(map(variables.index, users[p.name])) / max(len(users[p.name]), 1))
    width = STEP * max(len(variables), len(params) * 0.8) + 60
    at = {v.name: (30 + (width - 60) * (i + 0.5) / len(variables), ROW_Y) for i, v in enumerate(variables)}
    at |= {p.name: (30 + (width - 60) * (i + 0.5) / len(params), TOP) for i, p in enumerate(params)}

    def label(name: str, x: float, y: float) -> str:
        text = written((letters.users[name],))
        fit = f' textLength="{2 * RADIUS - 6}" lengthAdjust="spacingAndGlyphs" font-size="13"' if len(text) > 5 else ""
        return f'<text x="{x:.0f}" y="{y + 5:.0f}" text-anchor="middle" font-style="italic"{fit}>{escape(text)}</text>'

    def plate(left: float, top: float, right: float, bottom: float, size: str) -> str:
        box = (
            f'<rect x="{left:.0f}" y="{top:.0f}" width="{right - left:.0f}" height="{bottom - top:.0f}" rx="8" '
            'fill="none" stroke="#888"/>'
        )
        return (
            f'{box}<text x="{right - 5:.0f}" y="{bottom - 5:.0f}" text-anchor="end" '
            f'font-size="12">{escape(size)}</text>'
        )

    def around(members: list[Variable], margin: float, size: str) -> str:
        xs = [at[variable.name][0] for variable in members]
        return plate(min(xs) - margin, ROW_Y - margin, max(xs) + margin, ROW_Y + 1.3 * margin + 2, size) if xs else ""

    def arrow(source: str, target: str) -> str:
        (x0, y0), (x1, y1) = at[source], at[target]
        y0 += 30 if y0 == TOP and model.param(source).shape else 12 * (y0 == TOP)  # from under a parameter's plate
        if y0 == y1 and abs(x1 - x0) > 1.5 * (width - 60) / len(variables):  # around the nodes between
            path = (
                f"M{x0:.0f} {y0 + RADIUS} Q{(x0 + x1) / 2:.0f} {y0 + 62} "
                f"{x1 - 12 * (x1 > x0) + 12 * (x1 < x0):.0f} {y1 + RADIUS - 2}"
            )
        else:
            length = ((x1 - x0) ** 2 + (y1 - y0) ** 2) ** 0.5
            dx, dy, start = (x1 - x0) / length, (y1 - y0) / length, RADIUS * (y0 == y1)
            path = (
                f"M{x0 + start * dx:.0f} {y0 + start * dy:.0f} L{x1 - (RADIUS + 1) * dx:.0f} "
                f"{y1 - (RADIUS + 1) * dy:.0f}"
            )
        return _arrow(path)

    parts = [around(variables, 58, f"{letters.own('G').text} ({model.group})") if model.group else ""]
    parts.append(around([v for v in variables if v.unit == ROW], 45, letters.own("N").text))
    parts += [around([v], 32, str(v.axis.size)) for v in variables if v.axis and v.independent]
    for param in params:
        x, y = at[param.name]
        parts += [
            plate(x - 40, y - 22, x + 40, y + 30, "×".join(map(str, param.shape))) if param.shape else "",
            label(param.name, x, y),
        ]
        parts += [arrow(param.name, variable.name) for variable in users[param.name]]
    for variable in variables:
        x, y = at[variable.name]
        paint = f'fill="{"#fff" if variable.kind == "latent" else "#d5d9e0"}" stroke="#222"'
        square = f'<rect x="{x - RADIUS:.0f}" y="{y - RADIUS}" width="{2 * RADIUS}" height="{2 * RADIUS}" {paint}/>'
        parts += [
            square if variable.kind == "data" else f'<circle cx="{x:.0f}" cy="{y}" r="{RADIUS}" {paint}/>',
            label(variable.name, x, y),
        ]
        parts += [arrow(variable.name, child.name) for child in model.children(variable)]
        if variable.is_chain:
            loop = f"M{x - 20:.0f} {y + 13} C{x - 48:.0f} {y + 30} {x - 48:.0f} {y - 30} {x - 21:.0f} {y - 13}"
            parts.append(_arrow(loop))
    head = (
        '<marker id="head" viewBox="0 0 10 10" refX="10" refY="5" markerWidth="8" markerHeight="8" '
        'orient="auto"><path d="M0 1L10 5L0 9z"/></marker>'
    )
    size = f'viewBox="0 12 {width:.0f} 240" width="{width:.0f}" height="240"'
    return (
        f'<svg {size} role="img" aria-label="The graphical model" '
        f'font-size="17"><defs>{head}</defs>{"".join(parts)}</svg>'
    )


def _arrow(path: str) -> str:
    return f'<path d="{path}" fill="none" stroke="#222" marker-end="url(#head)"/>'
