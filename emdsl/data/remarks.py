"""What a fit says about its table: notes of what was decided, and warnings of what may be a mistake."""

from collections.abc import Iterator

from emdsl.data.doubts.coding import about_codes
from emdsl.data.encoding import censored
from emdsl.data.encoding.encoder import Encoder
from emdsl.data.encoding.tally import Tally
from emdsl.data.tables import missing
from emdsl.data.tables.table import Table
from emdsl.errors import listing, plural, quote
from emdsl.language.model.ir import Model
from emdsl.rows.blocks import SAMPLING


def notes(table: Table, encoder: Encoder, tally: Tally, set_aside: list[str]) -> Iterator[str]:
    model = encoder.model
    yield from table.notes
    yield from _about_coding(encoder)
    yield from _about_skipped(model, tally)
    yield from _about_series(model, tally, set_aside)
    if codes := [quote(code) for code in encoder.na if code != missing.NO_CODES]:
        yield f"cells that say {listing(codes)} were taken as missing"
    if table.notation.decimal == ",":
        yield "the comma was read as the decimal mark"
    for name in (variable.name for variable in model.observed if variable.name in tally.missing):
        yield f"{plural(tally.missing[name].sum(), 'cell')} of {name} missing, and taken as missing at random"
    yield from censored.described(model, tally.censored)


def warnings(table: Table, encoder: Encoder, tally: Tally) -> Iterator[str]:
    yield from censored.one_sided(encoder.model, tally.censored, encoder.columns, table.title)
    yield from table.doubts
    yield from missing.doubts(tally.extremes, table.title, encoder.na)
    yield from about_codes(table, encoder)
    yield from _about_gaps(encoder.model, tally)
    yield from censored.rounded_limits(encoder.model, tally.censored)


def _about_coding(encoder: Encoder) -> Iterator[str]:
    sources = [
        (name, levels, unused)
        for variable, design in encoder.designs.items()
        for name, levels, unused in zip(design.sources, design.levels, design.unused)
        if levels and encoder.model.variable(variable).kind == "data"
    ]
    if references := dict.fromkeys(f"{name}={levels[0]}" for name, levels, _ in sources):
        yield f"the {'references are' if len(references) > 1 else 'reference is'} {listing(references, 20)}"
    if gone := dict.fromkeys(f"{name}={label}" for name, _, unused in sources for label in unused):
        yield f"no row that was used has {listing(gone)}"
    for variable in (variable for variable in encoder.model.observed if variable.is_ordinal):
        for order in dict.fromkeys(map(tuple, encoder.levels[variable.name])):
            yield f"{variable.name} has the order {' < '.join(order[:20])}{' < ...' if order[20:] else ''}"
    if SAMPLING in encoder.positions:
        yield "the sampling weights were scaled to a mean of one"


def _about_skipped(model: Model, tally: Tally) -> Iterator[str]:
    if tally.incomplete:
        what = "taken as gaps in the series" if model.is_series else "left out"
        yield f"{plural(tally.incomplete, 'row')} with a missing covariate {what}"
    if empty := tally.empty - (0 if model.is_series else tally.incomplete):
        yield f"{plural(empty, 'empty row')} skipped, with nothing observed"


def _about_series(model: Model, tally: Tally, set_aside: list[str]) -> Iterator[str]:
    if tally.series > 1:  # `per year` is easily taken for one series over the years
        count = f"{tally.series:,} series of up to {plural(tally.longest, 'row')}"
        yield f"the rows of each {model.series} are steps in time: {count}"
    elif set_aside and not model.group and (model.looked_back_at or model.evolving):
        yield "all rows are the steps of one series"


def _about_gaps(model: Model, tally: Tally) -> Iterator[str]:
    for name in (name for name in model.looked_back_at if name in tally.missing):
        variable = model.variable(name)
        whole = ", or that has a gap itself," if variable.reach and variable.axis and not variable.independent else ""
        yield (
            f"{name} has gaps. A row that needs its value in a gap{whole} adds no term, and is taken as given like the "
            "first. To integrate over the gaps instead, make the series a latent Markov chain."
        )
