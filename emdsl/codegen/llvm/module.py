"""The NumPy module, with its functions of a block replaced by loops in machine code and a little NumPy between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.indices import arrays
from emdsl.algebra.symbols import TABLE, size_symbol
from emdsl.codegen.llvm.assembly import Prepare, assembled
from emdsl.codegen.llvm.chains import LOGS, SCALED, Ring
from emdsl.codegen.llvm.partition import Partition, Sizes
from emdsl.codegen.llvm.rewriting import Rewriter, Unsafe
from emdsl.codegen.numpy.module import Printer
from emdsl.codegen.tensor.program import Function, Program
from emdsl.codegen.tensor.schedule import needed
from emdsl.derive.updates import DIRECTIONS
from emdsl.language.model.ir import Model
from emdsl.rows.blocks import Arrays, Block, Totals

VALUE, SLOPE, CURVATURE = range(3)  # the stages of an objective. Other functions of the posteriors have only the first
STATISTICS = 1  # the E-step's last


@dataclass(frozen=True)
class _Pass:
    """One pass over the data, which stands for its posteriors. Each function works out those that it needs."""

    params: Arrays
    sizes: Mapping
    ready: dict[tuple, tuple] = field(default_factory=dict)  # what is the same for all blocks


class Fused:
    """A module with the functions of `printed`, to which it leaves those that do not run over the rows."""

    def __init__(self, printed: ModuleType, program: Program, model: Model) -> None:
        self.printed, self.program, self.model = printed, program, model
        self.m_step, self.score, self.log_prior = printed.m_step, printed.score, printed.log_prior
        vars(self).update({name: getattr(printed, name, None) for name in ("priors", *program.about_the_mode)})
        self.likelihood_rows = getattr(printed, "likelihood_rows", None)
        self.prepared: dict[tuple, Prepare] = {}
        self.latents = partial(self._of_block, "latents", program.latents)
        self.memberships = partial(self._of_block, "memberships", program.memberships)
        self.integrands = partial(self._of_block, "integrands", program.integrands)
        self.score_rows = partial(self._of_block, "score_rows", program.score_on_rows)
        printer = Printer(program, model)
        self.measures = {law: getattr(printed, printer.routines[law]) for law in printer.measures}
        for objective, name in printer.names.items():
            if objective.on_rows:
                setattr(self, f"{name}_rows", partial(self._of_block, f"{name}_rows", objective.on_rows))

    def e_step(self, params: Arrays, sizes: Mapping) -> Callable[..., Any]:
        this_pass, plain = _Pass(params, sizes), cache(partial(self.printed.e_step, params, sizes))

        def block(rows: Block, summarise: bool = True, *keep: Callable) -> Any:
            if rows.assigned:  # only a start has these, once, on a sample
                return plain()(rows, summarise, *keep)
            for keeper in keep:
                keeper(this_pass)
            return self._run(self.program.e_step, STATISTICS, rows, this_pass) if summarise else this_pass

        return block

    def _of_block(
        self, name: str, function: Function, rows: Block, posterior: Any, sizes: Mapping, *newton: Any
    ) -> Totals:
        """Runs a function of a block. `newton` has any parameters, and for an objective its directions and `curved`."""
        if not isinstance(posterior, _Pass):
            return getattr(self.printed, name)(rows, posterior, sizes, *newton)
        params, along, curved = (*newton, None, None, None)[:3]
        stage = VALUE if along is None else CURVATURE if curved else SLOPE
        return self._run(function, stage, rows, posterior, params, along)

    def _run(
        self, function: Function, stage: int, rows: Block, this_pass: _Pass, params: Any = None, along: Any = None
    ) -> Totals:
        def on_block(ring: Ring) -> Callable[[Block], Totals]:
            if (key := (id(function), stage, ring, id(params), id(along))) not in this_pass.ready:
                directions = next(iter(along.values())).shape[-1] if along else 0
                prepare = self._prepared(function, stage, ring, this_pass.sizes, directions)
                this_pass.ready[key] = (
                    prepare(this_pass.params, this_pass.sizes, params, along),
                    params,
                    along,
                )  # so their ids hold
            return this_pass.ready[key][0]

        try:
            return on_block(SCALED)(rows)
        except Unsafe:
            return on_block(LOGS)(rows)

    def _prepared(self, function: Function, stage: int, ring: Ring, sizes: Mapping, directions: int) -> Prepare:
        nodes = {size_symbol(name).array: np.array(count) for name, count in sizes.items() if name.startswith("#nodes")}
        counts = (*(sizes[size.name] for size in self.model.free_sizes), *map(int, nodes.values()))
        key = (id(function), stage, ring, directions, *counts)
        if key not in self.prepared:
            e_step = self.program.e_step
            values = self.model.known(sizes) | nodes | {DIRECTIONS.array: np.array(directions)}
            every = {size for tensor in (*e_step.tensors, *function.tensors) for size in tensor.shape}
            known = {size: int(evaluate(size, values)) for size in every if set(arrays(size)) <= values.keys()}
            loop_sizes = Sizes(known=known, units=[unit.size for unit in self.model.units if unit != TABLE])
            rewriter = Rewriter(e_step, self.model, loop_sizes, ring)
            if function is not e_step:
                rewriter.add(function)
            results = {name: rewriter.new[tensor] for name, tensor in function.stages[stage].items()}
            live = needed(results.values())
            steps = Partition(results.values(), filter(live.__contains__, rewriter.tensors), loop_sizes).steps
            self.prepared.setdefault(key, assembled(steps, results, loop_sizes, self.model, self.measures))
        return self.prepared[key]
