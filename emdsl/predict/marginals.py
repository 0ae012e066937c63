"""What a module says of the latents, laid out by row."""

import numpy as np

from emdsl.algebra.symbols import Array
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.protocol import SQUARED, WITHIN
from emdsl.errors import DataError, listing
from emdsl.language.model.ir import Model
from emdsl.rows.blocks import Arrays, Block
from emdsl.rows.handling import by_row


def by_rows(derivation: Derivation, rows: Block, reports: Arrays) -> Arrays:
    """Gives each row the values of its own groups."""
    units = {key: marginal.ref.indices[-1] for key, marginal in derivation.marginals if key in reports}
    return {key: by_row(rows, table, units[key].of) for key, table in reports.items()}


def left_open(model: Model) -> DataError:
    return DataError(
        f"the data do not determine the flat values of {listing(latent.name for latent in model.flat)}: some series "
        "or group has too few rows, or some of those values cannot be told apart. Give them a finite spread."
    )


def likeliest_values(model: Model, rows: Block, posteriors: Arrays) -> dict[Array, np.ndarray]:
    """Returns each variable by row: a class at its likeliest value, a continuous latent at its mean, and 1 in gaps."""
    values = {variable.array: np.nan_to_num(rows[variable.name], nan=1) for variable in model.read}
    for latent in (latent for latent in model.latents if latent.name in posteriors):
        table = posteriors[latent.name]
        values[latent.array] = table.argmax(0) + latent.states[0] if latent.states else table
    return values


def deviation(marginals: Arrays, key: str) -> np.ndarray | None:
    """Returns a latent's posterior deviation, by the law of total variance over the classes, if the module tells it."""
    if (within := marginals.get(WITHIN.format(key))) is None:
        return None
    return np.sqrt(np.maximum(within, 0) + np.maximum(marginals[SQUARED.format(key)] - marginals[key] ** 2, 0))
