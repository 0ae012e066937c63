"""The missing cells of normal variables, told in blocks: a row's missing entries, and its observed ones.

The code works with patterns of missing cells and with masks, so that all its matrices have one size. On paper each row
is its own pattern, and an index can run over just one block.
"""

from collections.abc import Iterator
from functools import cached_property

from sympy import Add, Expr, Mul, S

from emdsl.algebra.indices import free, holds, opened, rename, replaced, rewrite, substitute, total, unnest, walk
from emdsl.algebra.nodes import Binder, Delta, Form, Inverse, LogDet, Masked, Over, Seen
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref
from emdsl.derive.definitions import Definition
from emdsl.derive.elimination.operations import PATTERNS
from emdsl.derive.elimination.remarks import MissingCells
from emdsl.typeset.equations import Equation, equal
from emdsl.typeset.forms import through_rows
from emdsl.typeset.formulas.shapes import Either


def by_row(expr: Expr) -> Expr:
    """Rewrites an expression with each row as its own pattern of missing cells."""
    return replaced(through_rows(expr, PATTERNS), {PATTERNS: ROW}) if PATTERNS in walk(expr) else expr


class Gaps:
    def __init__(self, cells: MissingCells) -> None:
        self.cells, self.axes = cells, cells.axes
        size, name = cells.axes[0].size if cells.axes else S.One, cells.precision.ref.array.name
        self.mis, self.obs = (
            [Index(f"#{kind} {name}" + "'" * primes, size, "plain", f"#{kind}") for primes in range(2)]
            for kind in ("missing", "seen")
        )
        self.is_hidden = self._with_cells(cells.is_hidden)
        count = Array(f"#unknown {name}", "posterior", 0, look=Look("M"))[ROW]
        self.count = Definition(count, total(self.is_hidden, *self.axes[:1]))

    def _with_cells(self, expr: Expr) -> Expr:
        for variable, lacks in self.cells.patterns.lacks:
            expr = substitute(by_row(expr), lacks.array, lambda ref, array=variable: 1 - Seen(array[ref.indices]))  # type: ignore[misc]
        return expr

    @cached_property
    def normal_law(self) -> tuple[Expr, Expr] | None:
        """The mean and the covariance, if the cells are those of one normal vector that nothing else uses."""
        (unknown, *others), precision = self.cells.unknowns, self.cells.precision.value
        terms = [term for term in Add.make_args(self.cells.quadratic) if holds(term, unknown.array)]
        form = -2 * terms[0]
        is_alone = not others and not self.cells.gains and len(terms) == 1
        if not (is_alone and isinstance(form, Form) and isinstance(precision, Inverse)):
            return None
        cell = rename(unknown.entry, {unknown.entry.indices[0]: form.bound[0]})
        mean = rename(cell - form.body, {form.bound[0]: self.axes[0]})
        covariance = rename(precision.body, dict(zip(precision.bound, self.axes)))
        return None if holds(mean, unknown.array) or not isinstance(covariance, Ref) else (mean, covariance)

    def _block(self, expr: Expr, *indices: Index) -> Expr:
        return rename(by_row(expr), dict(zip(self.axes, indices)))

    def _inverse(self, matrix: Expr, block: list[Index]) -> Expr:
        return Inverse(self._block(matrix, *block), *block, *block)

    def _cell(self, index: Index) -> Ref:
        return self.cells.unknowns[0].variable.array[index, ROW]

    def _mean_at(self, index: Index) -> Ref:
        return rename(self.cells.means[0].ref, {self.cells.means[0].ref.indices[-2]: index})

    def plain(self, expr: Expr) -> Expr:
        """Rewrites a later formula with blocks in place of masks."""
        if not self.axes:
            return self._with_cells(expr)
        expr, lacks = by_row(expr), [ref.array for _, ref in self.cells.patterns.lacks]

        def rule(node: Expr) -> Expr:
            if isinstance(node, LogDet):
                return self._log_det() if holds(node, *lacks) else self._on_cell_axes(node)
            if isinstance(node, Over) and node == by_row(total(self.cells.is_hidden, self.axes[0])):
                return self.count.ref
            if self.normal_law and isinstance(node, Form) and holds(node.body, self.cells.means[0].ref.array):
                mean, covariance = self.normal_law
                residual = self._cell(self.obs[0]) - self._block(mean, self.obs[0])
                return Form(residual, self._inverse(covariance, self.obs), *self.obs)
            return node

        return self._with_cells(rewrite(expr, rule))

    def _on_cell_axes(self, log_det: LogDet) -> Expr:
        """Gives a determinant the cells' indices, so that equal ones cancel."""
        if log_det.bound[0].size != self.axes[0].size or not free(log_det).isdisjoint(self.axes):
            return log_det
        return LogDet(rename(log_det.body, dict(zip(log_det.bound, self.axes))), *self.axes)

    def _log_det(self) -> Expr:
        if self.normal_law:
            covariance = self.normal_law[1]
            return LogDet(self._block(covariance, *self.obs), *self.obs) - LogDet(covariance, *self.axes)
        return LogDet(self._block(self.cells.precision.ref, *self.mis), *self.mis)

    @property
    def definitions(self) -> tuple[Definition, ...]:
        cells = self.cells
        definitions = (cells.precision, cells.shift, cells.variance, *cells.means)
        return (*(Definition(by_row(d.ref), self._with_cells(d.value)) for d in definitions), self.count)

    def equations(self) -> Iterator[Equation]:
        """Yields the equations for the mean and the covariance of what is missing."""
        cells, mis = self.cells, self.mis
        variance, mean = by_row(cells.variance.ref), cells.means[0].ref
        if not self.axes:
            cell = cells.unknowns[0].variable.entry
            yield equal(variance, Either(Seen(cell), S.Zero, 1 / cells.precision.ref))
            yield equal(mean, Either(Seen(cell), cell, cells.shift.ref / cells.precision.ref))
        elif self.normal_law:
            yield from self._regression(*self.normal_law)
        else:
            block = self._block(variance, *mis)
            yield equal(block, self._inverse(cells.precision.ref, mis), axes=mis)
            weighted = Over(block * self._block(cells.shift.ref, mis[1]), mis[1])
            yield equal(self._mean_at(mis[0]), weighted, axes=mis[:1])

    def _regression(self, mean: Expr, covariance: Expr) -> Iterator[Equation]:
        (m, other), (o, p) = self.mis, self.obs
        slopes = self._block(covariance, m, o) * self._inverse(covariance, self.obs)
        shift = Over(slopes * (self._cell(p) - self._block(mean, p)), o, p)
        yield equal(self._mean_at(m), self._block(mean, m) + shift, axes=[m])
        left = self._block(covariance, m, other) - Over(slopes * self._block(covariance, p, other), o, p)
        yield equal(self._block(self.cells.variance.ref, m, other), left, axes=self.mis)

    def mask(self, index: Index) -> Expr:
        """Returns an expression that is 1 where an index lies in its block."""
        if index.name.rstrip("'") not in (self.mis[0].name, self.obs[0].name):
            return S.One
        is_hidden = rename(self.is_hidden, {self.axes[0]: index})
        return is_hidden if index.of == "#missing" else 1 - is_hidden

    def masked(self, node: Expr) -> Expr:
        """Rewrites a sum or a matrix over blocks as one over all entries."""
        mask = Mul(*map(self.mask, node.bound)) if isinstance(node, Binder) else 1
        if mask == 1:
            return node
        if isinstance(node, Form | Over):
            over, body = unnest(opened(node)) if isinstance(node, Form) else (node.bound, node.body)
            return Over(Masked(mask, body), *over)
        i, j = node.bound
        return node.func(Masked(mask, node.body) + Delta(i, j) * (1 - mask), *node.args[1:])
