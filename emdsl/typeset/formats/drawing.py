"""A drawing as SVG and as TikZ."""

from collections.abc import Callable

from emdsl.typeset.blocks import Drawing, Figure, Point
from emdsl.typeset.formulas.symbols import Math

POINTS_PER_PIXEL, TEXT_WIDTH = 0.66, 460  # the second in points
ARROW_HEAD = (
    '<marker id="head" viewBox="0 0 10 10" refX="10" refY="5" markerWidth="8" markerHeight="8" orient="auto">'
    '<path d="M0 1L10 5L0 9z"/></marker>'
)
PAINTS = {
    "latent": ('fill="#fff" stroke="#222"', "draw"),
    "observed": ('fill="#d5d9e0" stroke="#222"', "draw, fill=black!15"),
    "data": ('fill="#d5d9e0" stroke="#222"', "draw, fill=black!15"),
    "plate": ('fill="none" stroke="#888"', "draw=black!50"),
    "parameter": ('fill="none"', ""),
}


def _radius(figure: Figure) -> float:
    return {"plate": 8, "data": 0}.get(figure.kind, figure.height / 2)


def as_svg(drawing: Drawing, label: Callable[[Math], str]) -> str:
    parts = []
    for figure in drawing.figures:
        (left, top), (right, bottom), (x, y) = *figure.corners, figure.centre
        box = f'x="{left:.0f}" y="{top:.0f}" width="{figure.width:.0f}" height="{figure.height:.0f}"'
        place = f'x="{x:.0f}" y="{y + 5:.0f}" text-anchor="middle"'
        if figure.kind == "plate":
            place = f'x="{right - 5:.0f}" y="{bottom - 5:.0f}" text-anchor="end" font-size="12"'
        parts.append(f'<rect {box} rx="{_radius(figure):.0f}" {PAINTS[figure.kind][0]}/>')
        parts.append(f"<text {place}>{label(figure.label)}</text>")
    for arrow in drawing.arrows:
        start, *onward = (f"{x:.0f} {y:.0f}" for x, y in arrow)
        path = f"M{start} {'L' if len(onward) == 1 else 'C'}{' '.join(onward)}"
        parts.append(f'<path d="{path}" fill="none" stroke="#222" marker-end="url(#head)"/>')
    size = f'viewBox="0 0 {drawing.width:.0f} {drawing.height:.0f}" width="{drawing.width:.0f}"'
    style = 'role="img" aria-label="The graphical model" font-size="17" font-style="italic"'
    return f"<svg {size} {style}><defs>{ARROW_HEAD}</defs>{''.join(parts)}</svg>"


def as_tikz(drawing: Drawing, label: Callable[[Math], str]) -> str:
    def at(point: Point) -> str:
        return f"({point[0]:.0f},{-point[1]:.0f})"

    lines = []
    for figure in drawing.figures:
        first, last = figure.corners
        style = f"{PAINTS[figure.kind][1]}, rounded corners={_radius(figure) * POINTS_PER_PIXEL:.1f}pt"
        lines.append(rf"\path[{style}] {at(first)} rectangle {at(last)};")
        place = f" at {at(figure.centre)}"
        if figure.kind == "plate":
            place = rf"[anchor=south east, inner sep=3pt, font=\scriptsize] at {at(last)}"
        lines.append(rf"\node{place} {{${label(figure.label)}$}};")
    for start, *controls, end in drawing.arrows:
        way = f".. controls {' and '.join(map(at, controls))} .." if controls else "--"
        lines.append(rf"\draw[-latex] {at(start)} {way} {at(end)};")
    unit = f"{POINTS_PER_PIXEL}pt"
    picture = "\n".join([rf"\begin{{tikzpicture}}[x={unit}, y={unit}]", *lines, r"\end{tikzpicture}"])
    return rf"\resizebox{{\linewidth}}{{!}}{{{picture}}}" if drawing.width * POINTS_PER_PIXEL > TEXT_WIDTH else picture
