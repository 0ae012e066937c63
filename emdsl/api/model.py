"""A model, and what can be asked of it. What a fit does not need is imported when it is asked for."""

import fnmatch
import glob
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from emdsl.api import backends
from emdsl.api.fit import Fit
from emdsl.api.fitting import Fitting, Uncertainty, checked_options
from emdsl.api.values import Codes, Names, check_idle, checked_request, numbers, true_numbers, warn_if_unused
from emdsl.codegen.compiler import Compiled, compiler_of
from emdsl.data import binding
from emdsl.data.columns.request import Request
from emdsl.data.output.columns import Columns
from emdsl.data.sources import frames
from emdsl.data.sources.opening import Input
from emdsl.data.sources.options import FileOptions
from emdsl.derive.updates import Formula
from emdsl.errors import Error, Source, UsageError, did_you_mean, listing, printable, quote
from emdsl.files import bundled_models, read_text
from emdsl.fit.linking import link
from emdsl.infer.recording import described
from emdsl.language.model.check import check_model
from emdsl.predict.labels import positions_of
from emdsl.present.nesting import as_assumed
from emdsl.present.summary import reading
from emdsl.typeset.blocks import Block, Table
from emdsl.typeset.document import Document, standalone
from emdsl.typeset.formats import markdown

if TYPE_CHECKING:
    from emdsl.api.selection import Selection
    from emdsl.api.steps import Steps


class Lesson:
    """A derivation. It prints as text, and typesets itself in a notebook."""

    def __init__(self, name: str, blocks: list[Block]) -> None:
        self._name, self._blocks = name, blocks

    def render(self, format: str = "text") -> str:
        """Returns the lesson as "text", "markdown", "latex" or "html"."""
        return standalone(f"A lesson on {self._name}", self._blocks, format)

    def __repr__(self) -> str:
        return self.render()

    def _repr_markdown_(self) -> str:
        return markdown.as_markdown(self._blocks, for_notebook=True)


class Model:
    """Made by `emdsl.load` or `emdsl.parse`."""

    def __init__(self, name: str, source: Source, consts: Mapping[str, Any]) -> None:
        self._ir = check_model(name, source, {key: _as_text(key, value) for key, value in consts.items()})
        self._compiler = compiler_of(self._ir)
        _ = self._compiler.usual  # so that a model with no exact EM is refused at once

    @property
    def name(self) -> str:
        return self._ir.name

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._ir.text.strip().expandtabs(4).splitlines()))

    def __reduce__(self) -> tuple:
        return Model, (self.name, self._ir.source, self._ir.settings)

    def _with(self, consts: Mapping[str, Any]) -> "Model":
        return Model(self.name, self._ir.source, {**self._ir.settings, **consts}) if consts else self

    def _means_const(self, keyword: str, value: Any) -> bool:
        """Tells whether a keyword sets a const. An option of the same name needs a value that no const can have."""
        is_name = isinstance(value, str) and (keyword != "backend" or value in backends.NAMES)
        is_name |= keyword == "na" and isinstance(value, list | tuple) and any(isinstance(cell, str) for cell in value)
        is_option = is_name or isinstance(value, bool | Mapping | None)
        return not is_option and any(const.name == keyword for const in self._ir.consts)

    def _compiled(self, missing: str | Iterable[str], bound: binding.Bound | None = None) -> Compiled:
        names, observed = [missing] if isinstance(missing, str) else list(missing), [v.name for v in self._ir.observed]
        if unknown := [name for name in names if name not in observed]:
            raise UsageError(f"{quote(unknown[0])} is not an observed variable. Those are: {listing(observed)}.")
        nesting = (bound.encoder.model if bound else self._compiler.usual.model).nesting
        compiler = self._compiler.nested(nesting).textbook
        return compiler.given(names) if names else compiler.usual

    def derive(
        self,
        *,
        brief: bool = False,
        why: bool = False,
        missing: str | Iterable[str] = (),
        exercises: bool = False,
        answers: bool = True,
        data: Any = None,
        columns: Names | None = None,
        weights: Any = None,
        levels: Names | None = None,
        na: Codes = None,
        time: str | None = None,
        drop_incomplete: bool = False,
        init: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> Lesson:
        """Returns the derivation. `missing` names the observed variables that may have empty cells.

        `data` adds one iteration on a few of its rows, from `init` or from round numbers that `seed` picks.
        `exercises` sets the steps as questions, with the answers at the end. `answers=False` leaves those out.
        """
        from emdsl.teach.example import example
        from emdsl.teach.lessons.lesson import lesson

        if brief and exercises:
            raise UsageError("a problem sheet asks for the whole derivation, so it cannot be brief")
        if not (answers or exercises):
            raise UsageError("only a problem sheet has answers to leave out. Ask for the exercises too.")
        check_idle(data, columns, weights, levels, na, time, drop_incomplete, init)
        compiled, worked = self._compiled(missing), None
        if data is not None:
            options = checked_options(init, seed=seed)
            source, request = Input.of(data, na, time), checked_request(columns, weights, levels, drop_incomplete)
            bound = self._bind(source, request, with_head=True)
            compiled = self._compiled([*(compiled.missing if missing else ()), *bound.tally.missing], bound)
            worked = example(compiled, bound, options.init, seed)
        blocks = lesson(compiled.derivation, brief=brief, why=why, exercises=exercises, answers=answers, example=worked)
        return Lesson(self.name, blocks)

    def source(self, *, missing: str | Iterable[str] = (), short: bool = False) -> str:
        """Returns the module that the NumPy back end runs, or with `short` the formulas as a student codes them."""
        from emdsl.teach.short.module import short_source

        compiled = self._compiled(missing)
        return short_source(compiled.derivation) if short else compiled.standalone_source

    def check(
        self,
        data: Any = None,
        *,
        columns: Names | None = None,
        weights: Any = None,
        levels: Names | None = None,
        na: Codes = None,
        time: str | None = None,
        drop_incomplete: bool = False,
    ) -> Document:
        """Returns the sizes, the columns that would be read, and how each parameter is updated. Nothing is fitted."""
        from emdsl.typeset.comments import describer, integrals

        check_idle(data, columns, weights, levels, na, time, drop_incomplete)
        ir, compiled, parts = self._ir, self._compiled(()), list[Table | list[str]]()
        sizes = [f"{array.name} = {float(value):g}" for array, value in ir.consts.items() if not value.ndim]
        if data is None:
            sizes += [f"{size.name} is set by the data" for size in ir.free_sizes]
        else:
            bound = self._bind(Input.of(data, na, time), checked_request(columns, weights, levels, drop_incomplete))
            compiled = self._compiler.nested(bound.encoder.model.nesting).textbook.given(bound.tally.missing)
            link(compiled, bound.encoder.sizes, bound.encoder.levels)
            positions_of(ir.labels, compiled.model, compiled.derivation.joint, bound.encoder)
            sizes += [f"{name} = {size}" for name, size in bound.encoder.sizes.items()]
            read = {variable.name: bound.columns[variable.name] for variable in ir.read}
            parts.append([f"{bound.encoder.title} has {bound.tally.rows:,} rows", *reading(described(bound), read)])
            parts.append([f"warning: {warning}" for warning in binding.with_sampled_doubts(bound).warnings])
        derivation, describe = compiled.derivation, describer(compiled.derivation)
        parts += [[] if data is not None else list(as_assumed(compiled.model))]
        parts += [[line] for line in integrals(derivation)]
        for update in derivation.updates:
            names = [array.name for array in update.arrays]
            reason = getattr(update, "reason", "")
            kind = f"numeric, because {reason}" if derivation.is_numeric(names[0]) else "closed-form"
            if isinstance(update, Formula) and any(place.is_Integer for place in update.target.indices):
                names = [f"{names[0]}[{', '.join(str(i) if i.is_Integer else ':' for i in update.target.indices)}]"]
            parts.append([f"{listing(names)}: {kind}", *(f"  {line}" for line in describe(update).splitlines())])
        verdict = f"{ir.name} is a valid model"
        return Document([[f"{verdict}: {', '.join(sizes)}" if sizes else verdict], *parts])

    def sample(
        self,
        params: Mapping[str, Any],
        n: int | None = None,
        *,
        data: Any = None,
        columns: Names | None = None,
        levels: Names | None = None,
        na: Codes = None,
        time: str | None = None,
        seed: int = 0,
        latents: bool = False,
    ) -> Columns:
        """Draws rows with these values of the parameters. Covariates and groups come from `data`.

        `latents` adds the latents' columns.
        """
        from emdsl.predict.simulation import scenario_of_values, simulated

        if not isinstance(params, Mapping):
            raise UsageError('params maps parameters to their values, as in {"mu": [0, 1]}')
        check_idle(data, columns, levels, na, time)
        data = None if data is None else Input.of(data, na, time)
        scenario = scenario_of_values(
            self._ir, numbers(params, "the value"), data, checked_request(columns, levels=levels)
        )
        warn_if_unused(data, scenario.given)
        return simulated(self._ir, scenario, n, seed, latents)[0]

    def _bind(
        self, data: Any, request: Request, progress: Callable[[str], None] | None = None, *, with_head: bool = False
    ) -> binding.Bound:
        source = Input.of(data)
        if source.is_partitioned:
            from emdsl.data import partitioned  # only this needs Dask

            return partitioned.bind(self._ir, source, request)
        return binding.bind(self._ir, source, request, progress, with_head=with_head)

    def fit(
        self,
        data: Any,
        *,
        columns: Names | None = None,
        weights: Any = None,
        levels: Names | None = None,
        na: Codes = None,
        time: str | None = None,
        drop_incomplete: bool = False,
        init: Mapping[str, Any] | None = None,
        restarts: int | None = None,
        seed: int = 0,
        max_iter: int = 10_000,
        tol: float = 1e-8,
        accelerate: bool = True,
        threads: int | None = None,
        backend: str = "auto",
        se: bool = False,
        robust: bool = False,
        cluster: str | None = None,
        sampling_weights: str | None = None,
        bootstrap: int = 0,
        reml: bool = False,
        profile: bool = False,
        progress: Callable[[str], None] | None = None,
    ) -> Fit:
        """Fits a path, a frame, a dict of arrays or one array. `weights` is a column's name, or the weights themselves.

        `levels` gives the order of a column's labels; the first is the reference.
        `na` has codes or words for a missing cell, and `time` names the column by which each series is sorted.
        `robust`, `cluster` and `sampling_weights` give sandwich standard errors, and `bootstrap` percentile intervals.
        `reml` integrates the coefficients out, and `profile` takes the intervals from the profile likelihood.
        `tol` bounds the estimated distance of the log-likelihood from its limit.
        `backend` is "numpy", "fast", or "auto", which compiles a large job if the extra `fast` is installed.
        `progress` is called with a status line.
        """
        options = checked_options(init, restarts, seed, max_iter, tol, accelerate, threads, backend, progress, reml)
        wanted = Uncertainty(se=se, robust=robust, bootstrap=bootstrap, profile=profile)
        request = checked_request(columns, weights, levels, drop_incomplete, cluster, sampling_weights)
        bound = self._bind(Input.of(data, na, time), request, progress)
        fitting = Fitting(self._compiler, bound, options)
        record = fitting.with_errors(wanted)
        return Fit(fitting.compiler, record, bound, fitting.interrupted)

    def steps(
        self,
        data: Any,
        *,
        init: Mapping[str, Any] | None = None,
        truth: Mapping[str, Any] | None = None,
        columns: Names | None = None,
        weights: Any = None,
        levels: Names | None = None,
        na: Codes = None,
        time: str | None = None,
        drop_incomplete: bool = False,
        seed: int = 0,
        max_iter: int = 1000,
    ) -> "Steps":
        """Returns a page that steps through plain EM. It shows itself in a notebook, and `save` writes it to a file.

        Parameters without an `init` start far from the maximum, where `seed` decides. `truth` has values to mark.
        """
        from emdsl.api.steps import Steps
        from emdsl.teach.steps.story import story

        options, true = checked_options(init, seed=seed, max_iter=max_iter), true_numbers(truth)
        bound = self._bind(Input.of(data, na, time), checked_request(columns, weights, levels, drop_incomplete))
        compiler = self._compiler.nested(bound.encoder.model.nesting).textbook
        return Steps(story(compiler, bound, options.init, true, options.settings), [*bound.paths, self._ir.source.path])

    def select(
        self, data: Any, vary: Mapping[str, Iterable[Any]] | None = None, *, lrt: int = 0, **keywords: Any
    ) -> "Selection":
        """Fits each combination of some consts, as in `select(data, K=range(1, 7))`, and picks the lowest BIC.

        It takes the keywords of `fit` too.
        `lrt` is the number of bootstrap replicates for testing each value against the last.
        """
        from emdsl.api.selection import selected

        return selected([self], data, vary, lrt, keywords)


def _as_text(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(np.asarray(value, float).tolist()).replace("Infinity", "inf")
    except (TypeError, ValueError):
        raise UsageError(f"the const {name} must be a number, or a nested list of numbers") from None


def parse(text: str, /, **consts: Any) -> Model:
    """Returns the model that the text states. Keywords override its consts."""
    return Model("model", Source("<model>", text), consts)


def load(model: str | os.PathLike[str], /, **consts: Any) -> Model:
    """Returns the model in a file, or the bundled model of that name. Keywords override its consts."""
    path, bundled = Path(model), bundled_models()
    if not path.exists() or path.is_dir():
        name = path.name.removesuffix(".em")
        if name not in bundled or path.parent != Path():
            hint = did_you_mean(name, bundled) or "`emdsl models` lists the bundled ones."
            raise Error(f"there is no model file {quote(model)}, and no bundled model of that name. {hint}")
        path = bundled[name]
    return Model(path.stem, Source(printable(os.fspath(model)), read_text(path)), consts)


def select(
    models: str | Iterable[Model | str | os.PathLike[str]],
    data: Any,
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    lrt: int = 0,
    **keywords: Any,
) -> "Selection":
    """Does as `Model.select`, over several models: a list, or text with commas and patterns such as "clusters_*".

    A const is varied in those models that have it.
    """
    from emdsl.api.selection import selected

    named = matching(models) if isinstance(models, str) else models
    loaded = [model if isinstance(model, Model) else load(model) for model in named]
    return selected(loaded, data, vary, lrt, keywords, by_name=True)


def matching(text: str) -> Iterator[str]:
    """Yields the models that a list of patterns names. Files come before bundled models, as they do in `load`."""
    for pattern in [text] if os.path.exists(text) else map(str.strip, text.split(",")):
        if not glob.has_magic(pattern) or os.path.exists(pattern):
            yield pattern
            continue
        matches = sorted(glob.glob(pattern.removesuffix(".em") + ".em")) or fnmatch.filter(bundled_models(), pattern)
        if not matches:
            raise Error(f"no model file and no bundled model matches {quote(pattern)}. `emdsl models` lists those.")
        yield from matches


def read(
    path: Any,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    subheader: int | None = None,
    footer: int | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    case: str | None = None,
    scheduler: str | None = None,
    na: Codes = None,
    time: str | None = None,
) -> Input:
    """Returns a table with the options for reading it, to pass as `data`. A frame takes `case`, `na` and `time`."""
    sep = {"tab": "\t", "\\t": "\t", "space": " "}.get(sep or "", sep)
    if sep is not None and (len(sep) != 1 or not sep.isascii() or sep in '"\r\n'):
        raise UsageError("the separator must be one character, or tab, or space")
    if decimal not in (None, ".", ",") or case not in (None, "keep", "fold") or not isinstance(header, bool | None):
        raise UsageError('decimal must be "." or ",", case "keep" or "fold", and header True or False')
    if min(skip or 0, subheader or 0, footer or 0) < 0:
        raise UsageError("skip, subheader and footer count rows, so they cannot be negative")
    try:
        "".encode(encoding)
    except LookupError:
        raise UsageError(f"there is no encoding {quote(encoding)}") from None
    layout = FileOptions(sep, decimal, header, skip, subheader, footer, sheet, encoding)
    source = Input.of(replace(Input.of(path), options=layout, case=case, scheduler=scheduler), na, time)
    if not source.is_path and (layout != FileOptions() or scheduler and not frames.is_on_dask(path)):
        raise UsageError("for data that are no file, only `case`, `na` and `time` can be given")
    return source
