"""The checked model. Every name is resolved, every shape agrees, and every `let` is written out."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sympy import Expr

from emdsl.algebra.calculus import degree
from emdsl.algebra.evaluate import Values, evaluate
from emdsl.algebra.identities import bounds, is_share, tidy
from emdsl.algebra.indices import arrays
from emdsl.algebra.plates import Plates
from emdsl.algebra.symbols import ROW, TABLE, Array, Index, Ref, lag_of
from emdsl.errors import Source, Span, listing
from emdsl.files import opening_comment
from emdsl.language.domains import Domain, Interval
from emdsl.language.laws import Evolving, Formal, Law, Markov, Point, Tensor, Truncated, index_over, multiplier_of
from emdsl.language.model.groupings import Grouping, Nesting
from emdsl.language.model.variables import Variable, copied
from emdsl.rows.independence import Independence, Unit


@dataclass(frozen=True)
class Parameter:
    array: Array
    shape: tuple[Expr, ...]
    domain: Domain
    prior: Law | None
    init: Tensor | None
    span: Span

    @property
    def name(self) -> str:
        return self.array.name

    @cached_property
    def entry(self) -> Ref:
        """A general entry, such as Sigma[k, d, d']."""
        indices: list[Index] = []
        for size in self.shape:
            indices.append(index_over(size, *indices))
        return self.array[indices]

    def lengths(self, known: Values) -> tuple[int, ...]:
        """Returns its shape as numbers."""
        return tuple(int(evaluate(size, known)) for size in self.shape)


@dataclass(frozen=True)
class Derived:
    """A `let` of parameters and consts alone."""

    name: str
    value: Tensor
    span: Span

    @cached_property
    def as_parameter(self) -> Parameter:
        """The quantity as a parameter, whose domain is the range that its formula shows."""
        domain = Interval(*((0, 1) if is_share(self.value.body) else bounds(self.value.body)))
        return Parameter(Array(self.name, "param"), self.value.shape, domain, None, None, self.span)


@dataclass(frozen=True)
class Label:
    """A quoted index, as in b["wool=B"]. The data set its position, as they set a size."""

    text: str
    entry: Ref  # of the parameter
    axis: int
    span: Span

    @property
    def array(self) -> Array:
        return self.entry.indices[self.axis].array


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    source: Source
    settings: Mapping[str, str]  # the consts that were overridden
    text: str  # that of the source, with those consts as they were set
    consts: Mapping[Array, np.ndarray]
    free_sizes: Mapping[Array, Span]
    equal_sizes: tuple[tuple[Expr, Expr, Span], ...]  # agreements that can be checked only against data
    params: tuple[Parameter, ...]
    variables: tuple[Variable, ...]
    derived: tuple[Derived, ...]
    labels: tuple[Label, ...]
    is_taken_as_joint: bool = False  # though its groups are nested, so that Laplace's method integrates them

    @property
    def comment(self) -> str:
        return opening_comment(self.text)[0]

    @property
    def body(self) -> str:
        return opening_comment(self.text)[1]

    @property
    def names(self) -> list[str]:
        """The names of all the user's arrays."""
        arrays = [*self.consts, *self.free_sizes, *(p.array for p in self.params), *(v.array for v in self.variables)]
        return [array.name for array in arrays]

    @property
    def latents(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.kind == "latent")

    @property
    def behind(self) -> tuple[Variable, ...]:
        """The latents of which outcomes are functions. They have been integrated out of those outcomes' laws."""
        return tuple(latent for variable in self.variables for latent in variable.behind)

    @property
    def observed(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.kind == "observed")

    @property
    def observed_classes(self) -> tuple[Variable, ...]:
        """The outcomes that are single labels on which others depend. A prediction treats them as classes."""
        return tuple(v for v in self.observed if v.levels is not None and not v.axis and self.children(v))

    @property
    def inferred(self) -> tuple[Variable, ...]:
        """The variables that have a posterior in every prediction: the latents and the observed classes."""
        return *self.latents, *self.observed_classes

    @property
    def read(self) -> tuple[Variable, ...]:
        """The variables that read columns."""
        return tuple(variable for variable in self.variables if variable.kind != "latent")

    @property
    def arguments(self) -> list[tuple[Formal, Tensor]]:
        """The arguments of all the variables' laws."""
        return [argument for variable in self.variables for argument in variable.arguments]

    @property
    def cells(self) -> list[Ref]:
        """An entry of each array that a row holds."""
        return [entry for v in self.read for entry in (v.entry, *(end[ROW] for end in v.ends))]

    @property
    def censored(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.censoring)

    @property
    def truncated_densities(self) -> tuple[Variable, ...]:
        """The continuous outcomes that are truncated, and not censored too."""
        outcomes = (variable for variable in self.observed if not variable.censoring)
        return tuple(v for v in outcomes if isinstance(v.law, Truncated) and not v.law.support.whole)

    @cached_property
    def events(self) -> tuple[Variable, ...]:
        """The data that do nothing but mark which values are censored. They are outcomes, and no covariates."""
        marks = {array for v in self.censored for array in v.marks}
        used = {ref.array for v in self.variables for ref in v.inputs}
        used |= {array for v in self.censored for array in arrays(v.limits)}
        return tuple(v for v in self.read if v.kind == "data" and v.array in marks - used)

    @cached_property
    def bounds(self) -> tuple[Variable, ...]:
        """The data that do nothing but say where a law is censored or truncated. They may be infinite."""
        laws = [law for variable in self.variables for law in variable.branches]
        ends = [variable.limits for variable in self.censored]
        ends += [end for law in laws if isinstance(law, Truncated) for end in (law.lower, law.upper)]
        in_laws = {ref.array for law in laws for ref in law.untruncated.inputs}
        only_in_ends = {array for end in ends for array in arrays(end)} - in_laws
        return tuple(v for v in self.read if v.kind == "data" and v.array in only_in_ends and v.levels is None)

    @property
    def covariates(self) -> tuple[Variable, ...]:
        return tuple(v for v in self.read if v.kind == "data" and v not in self.events)

    @cached_property
    def groupings(self) -> tuple[Grouping, ...]:
        """The groupings, from the outermost inwards."""
        groupings = {variable.grouping for variable in self.variables if variable.grouping}
        return tuple(sorted(groupings, key=lambda grouping: grouping.plate.name))

    @property
    def group(self) -> str | None:
        """The name of the outermost grouping."""
        return next((grouping.name for grouping in self.groupings), None)

    @property
    def group_columns(self) -> list[str]:
        return list(dict.fromkeys(column for v in self.variables if v.grouping for column in v.grouping.columns))

    def naming_columns(self, grouping: Grouping) -> list[str]:
        """Returns the columns by which a group is known: those of the groups that hold it, and its own."""
        path = (outer for outer in self.groupings if outer.name in (*grouping.plate.holders, grouping.name))
        return list(dict.fromkeys(column for outer in path for column in outer.columns))

    @property
    def nesting(self) -> Nesting:
        return tuple((grouping.name, grouping.plate.holders) for grouping in self.groupings)

    @property
    def is_crossed(self) -> bool:
        """Whether two groupings cut across each other, or a series runs through several groups."""
        lacks_a_holder = (len(grouping.plate.holders) < place for place, grouping in enumerate(self.groupings))
        return any(lacks_a_holder) or bool(self.groupings) and self.series != self.groupings[-1].name

    @cached_property
    def has_curved_states(self) -> bool:
        """Whether the log joint is no quadratic in the states and the rows' real latents beside them."""
        moving = [state.array for state in self.evolving]
        of_rows = [v.array for v in self.latents if v.unit == ROW and not v.states and v.array.low == -math.inf]
        for variable in (variable for variable in self.variables if variable.kind != "data"):
            if variable.law and not {variable.array, *variable.parents}.isdisjoint(moving):
                moving += [array for array in of_rows if array in (variable.array, *variable.parents)]
                densities = (law.log_density(variable.draw) for law in variable.branches if not isinstance(law, Point))
                unknowns = [*moving, multiplier_of(variable.array)]
                if variable.censoring or any(degree(tidy(density), unknowns) > 2 for density in densities):
                    return True
        return False

    @property
    def is_joint(self) -> bool:
        """Whether the latents of all groups and the states of all rows are integrated at once, as one long vector."""
        return self.is_taken_as_joint or self.is_crossed or self.has_curved_states

    @property
    def has_inner_groups(self) -> bool:
        """Whether some groups are smaller than the parts of the table that are independent."""
        return len(self.shared_plates) > 1 or self.is_joint

    @property
    def has_once(self) -> bool:
        return any(variable.is_once for variable in self.variables)

    @property
    def shared_plates(self) -> Plates:
        """The plates whose members hold several rows: the table, if anything is drawn for it, and the groupings."""
        plates = tuple(grouping.plate for grouping in self.groupings)
        return (TABLE, *plates) if self.has_once else plates

    @property
    def is_one_unit(self) -> bool:
        """Whether latents tie all the rows together, so that no part of the table is independent of the rest."""
        return self.is_joint or self.has_once

    @cached_property
    def units(self) -> Plates:
        """The plates for which something is drawn, from the outermost groups to the rows."""
        drawn = {variable.unit for variable in self.variables}
        return (*(plate for plate in self.shared_plates if plate in drawn), ROW)

    def path_to(self, unit: Index) -> Plates:
        return tuple(outer for outer in self.units if outer == unit or outer.follows(unit))

    def plates(self, variable: Variable) -> Plates:
        """Returns the path to the unit for which the variable is drawn."""
        return self.path_to(variable.unit)

    @property
    def ties_rows(self) -> bool:
        """Whether groups or their order make the rows depend on each other."""
        return bool(self.shared_plates or self.is_series)

    @property
    def is_series(self) -> bool:
        """Whether the order of the rows matters."""
        return any(variable.is_in_time for variable in self.variables)

    @property
    def independence(self) -> Independence:
        """The parts of a table that are independent of each other under this model."""
        if self.is_one_unit:
            unit = Unit.TABLE
        elif self.is_series:
            unit = Unit.SERIES
        else:
            unit = Unit.GROUP if self.group else Unit.ROW
        lags = {v.name: self.looked_back_at[v.name] for v in self.read if v.name in self.looked_back_at}
        return Independence(unit, self.is_series, lags)

    @property
    def series(self) -> str | None:
        """The grouping whose groups are the series: the one that a line in time names, or else the innermost."""
        return self.timed.group if self.timed else self.groupings[-1].name if self.groupings else None

    @property
    def sorted_by(self) -> list[str]:
        """The groupings whose rows must stand together, the outermost first."""
        if self.is_joint:
            return [self.series] if self.is_series and self.series else []
        return [grouping.name for grouping in self.groupings]

    @cached_property
    def timed(self) -> Variable | None:
        """The first line that says what the series are. A state with no `per` makes one of the whole table."""
        return next((v for v in self.variables if v.is_in_time and (v.group or isinstance(v.law, Evolving))), None)

    @property
    def chain(self) -> Variable | None:
        """The discrete Markov chain, if there is one."""
        return next((variable for variable in self.variables if isinstance(variable.law, Markov)), None)

    @property
    def evolving(self) -> tuple[Variable, ...]:
        """The continuous states."""
        return tuple(variable for variable in self.variables if isinstance(variable.law, Evolving))

    @property
    def flat(self) -> tuple[Variable, ...]:
        return tuple(latent for latent in self.latents if latent.flat_rows)

    @property
    def solved_flat(self) -> tuple[Variable, ...]:
        """The flat latents that a linear system finds. Unlike the Kalman filter, it does not tell if any stay open."""
        return tuple(latent for latent in self.flat if latent.is_once or self.is_joint)

    @property
    def looked_back_at(self) -> dict[str, int]:
        """The variables whose earlier rows are used, each with the most rows back."""
        lags = sorted((lag_of(ref), ref.array.name) for variable in self.variables for ref in variable.lagged)
        return {name: back for back, name in lags}

    def taken_as_given(self, missing: Collection[str], series: int) -> str:
        """Returns what the likelihood is conditional on, in words. It is empty if every value is explained."""
        reach = max(variable.reach for variable in self.observed)
        gaps = {(ref.array.name, lag_of(ref)) for v in self.observed for ref in v.lagged if ref.array.name in missing}
        first = "the first row" if reach == 1 else f"the first {reach} rows"
        first += f" of each of {series:,} series" if series > 1 else ""
        parts = [first] if reach else []
        parts += [f"those {back} after a gap in {name}" for name, back in sorted(gaps)]
        return f", given {listing(parts, len(parts))}" if parts else ""

    def known_size(self, size: Expr) -> int | None:
        """Returns the size as a number, if it does not wait for the data."""
        same = [size, *(b if a == size else a for a, b, _ in self.equal_sizes if size in (a, b))]
        return next((int(evaluate(other, self.consts)) for other in same if not arrays(other, "size")), None)

    def known(self, sizes: Mapping[str, int]) -> dict[Array, np.ndarray]:
        """Returns the consts, and the free sizes and the labels' positions as the data have set them."""
        placed = [label.array for label in self.labels if label.array.name in sizes]
        return {**self.consts, **{size: np.array(sizes[size.name]) for size in (*self.free_sizes, *placed)}}

    def param(self, name: str) -> Parameter:
        return self._params[name]

    @cached_property
    def _params(self) -> dict[str, Parameter]:
        return {param.name: param for param in self.params}

    def variable(self, name: str) -> Variable:
        return next(variable for variable in self.variables if variable.name == name)

    @cached_property
    def choosers(self) -> dict[tuple[Array, int], list[Variable]]:
        """For each axis of an array along which a row's labels choose an entry, the data that hold those labels."""
        data = {v.array: v for v in self.read if v.kind == "data" and v.levels is not None}
        choosers: dict[tuple[Array, int], list[Variable]] = {}
        for ref in (ref for variable in self.variables for ref in variable.inputs):
            for axis, position in enumerate(ref.indices):
                if isinstance(position, Ref) and position.array in data:
                    choosers.setdefault((ref.array, axis), []).append(data[position.array])
        return choosers

    def labelled_by(self, latent: Variable) -> list[Variable]:
        """Returns the data whose labels index a real latent that has an entry for each, such as a team's strength."""
        is_real = (latent.array.low, latent.array.high) == (-np.inf, np.inf) and not latent.states
        has_many = latent.held_by != ROW and (latent.independent or latent.is_once)
        return self.choosers.get((latent.array, 0), []) if is_real and has_many else []

    def sharing_labels(self, variable: Variable) -> list[Variable]:
        """Returns the columns that must number their labels as this one does.

        A `Point` copies between them, or they are data of one size, or they index one axis of an unknown.
        """
        labelled = [v for v in self.read if v.levels is not None]
        links = [{v.array, *copied(v.law)} for v in labelled if v.law]
        links += [{v.array for v in labelled if v.kind == "data" and v.levels == other.levels} for other in labelled]
        links += [{v.array for v in data} for (array, _), data in self.choosers.items() if array.role != "const"]
        linked = {variable.array}
        while joined := [link for link in links if link & linked and not link <= linked]:
            linked = linked.union(*joined)
        return [v for v in labelled if v.array in linked] if len(linked) > 1 else []

    def as_written(self, latents: Collection[Variable]) -> "Model":
        """Returns the model with any of these latents put back, of which an outcome is a function."""
        variables: list[Variable] = []
        for v in self.variables:
            is_put_back = v.origin and v.behind[0] in latents
            variables += [*v.behind, replace(v, law=v.origin.point)] if v.origin and is_put_back else [v]
        return replace(self, variables=tuple(variables)) if len(variables) > len(self.variables) else self

    def children(self, parent: Variable) -> tuple[Variable, ...]:
        return tuple(v for v in self.variables if parent.array in v.parents)

    def with_causes(
        self, parents: Collection[Array], through: Callable[[Variable], bool] = lambda parent: True
    ) -> set[Array]:
        """Returns these arrays, and the parents of each among them that the search may pass `through`, and so on."""
        causes = set(parents)
        for other in reversed(self.variables):
            if other.array in causes and through(other):
                causes |= other.parents
        return causes
