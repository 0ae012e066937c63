"""What the user has said about how a table meets a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from emdsl.errors import DataError
from emdsl.language.model.ir import Model

Choices = Mapping[str, Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class Request:
    columns: Choices = field(default_factory=dict)
    levels: Choices = field(default_factory=dict)  # of a column, a run of columns, or a variable
    weights: Any = None  # the name of a column, or the weights themselves
    sampling_weights: str | None = None
    cluster: str | None = None
    drop_incomplete: bool = False

    @property
    def weights_column(self) -> str | None:
        return self.weights if isinstance(self.weights, str) else None

    def check(self, model: Model) -> None:
        """Refuses weights that this model cannot take."""
        if model.is_series and (self.weights is not None or self.sampling_weights):
            kind = "Markov chain" if model.chain or model.evolving else "series"
            raise DataError(f"the rows of a {kind} are steps in order, so they cannot have weights")
        if model.shared_plates and self.sampling_weights:
            raise DataError(
                f"the rows of one {model.group or 'table'} are drawn together, so its likelihood has no term "
                "for each row that a sampling weight could multiply"
            )
