"""What the posterior says about each latent by itself. Prediction reports these."""

from collections.abc import Iterator

from sympy import Expr

from emdsl.algebra.indices import free, rewrite, total
from emdsl.algebra.plates import columns_of, unit_of
from emdsl.algebra.symbols import Array, Index, ordered
from emdsl.derive.definitions import Definition
from emdsl.derive.e_step import EStep
from emdsl.derive.elimination.normal.blocks import Blocks
from emdsl.derive.elimination.protocol import SQUARED, WITHIN, Elimination
from emdsl.derive.joint import Class, Joint, unless_fixed
from emdsl.language.model.ir import Model
from emdsl.rows.blocks import LOGLIK

Marginal = tuple[str, Definition]
Report = tuple[str, Expr, tuple[Index, ...]]  # a key, a value given the classes, and its axes


def key(c: Class) -> str:
    """Returns a class's name: z, or z[2] where the entries of a vector are enumerated one by one."""
    position = c.entry.indices[0]
    return f"{c.variable.name}[{position}]" if position.is_Integer else c.variable.name


def averaged(joint: Joint, e_step: EStep, name: str, value: Expr, axes: tuple[Index, ...]) -> Marginal:
    """Defines the mean of a value over the classes that are not among the axes."""
    values = {c.entry: c.value for c in joint.classes}
    value = rewrite(value, lambda node: values.get(node, node))
    value *= e_step.weight({index for index in free(value) if index.kind == "class"} - set(axes))
    classes = ordered(index for index in free(value) if index.kind == "class" and index not in axes)
    return name, Definition(Array(name, "posterior")[axes], total(value, *classes))


def marginals(model: Model, joint: Joint, e_step: EStep) -> tuple[Marginal, ...]:
    reports = [(LOGLIK, Definition(e_step.loglik.ref, e_step.loglik.ref))]
    for c in joint.classes:
        axes = (c.index, *columns_of(c.plates), unit_of(c.plates))
        weight = e_step.weight({c.index})
        others = ordered(index for index in free(weight) if index.kind == "class" and index != c.index)
        reports.append((key(c), Definition(Array(key(c), "posterior")[axes], total(weight, *others))))
    for step in e_step.steps:
        reports += [averaged(joint, e_step, *report) for report in (*step.reports(), *_moments(model, e_step, step))]
    return tuple(reports)


def _moments(model: Model, e_step: EStep, step: Elimination) -> Iterator[Report]:
    """Defines each latent's mean, and for a normal one at several levels or in time what its deviation needs."""
    has_levels = model.group_columns[1:] or any(isinstance(other, Blocks) and other.gains for other in e_step.steps)
    for unknown in step.means:
        variable, axes = unknown.variable, unknown.entry.indices
        if variable.kind != "latent" or not variable.law:
            continue
        mean, value = (unless_fixed(variable.law, formula) for formula in (e_step.means[unknown], unknown.entry))
        yield variable.name, mean, axes
        is_scaled = isinstance(step, Blocks) and step.scale != 1
        if step.linear and not is_scaled and (has_levels or model.is_series):
            yield WITHIN.format(variable.name), e_step.spread.covariance(value, value), axes
            yield SQUARED.format(variable.name), mean**2, axes
