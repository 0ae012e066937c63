"""What the posterior says about each latent by itself. Prediction reports these."""

from sympy import Expr

from emdsl.algebra.indices import free, rewrite, total
from emdsl.algebra.plates import columns_of, unit_of
from emdsl.algebra.symbols import Array, Index, ordered
from emdsl.derive.definitions import Definition
from emdsl.derive.joint import Class, Joint, unless_fixed
from emdsl.derive.posterior import Posterior
from emdsl.runtime.blocks import LOGLIK

Marginal = tuple[str, Definition]


def key(c: Class) -> str:
    """z, or z[2] where the entries of a vector are enumerated one by one."""
    position = c.entry.indices[0]
    return f"{c.variable.name}[{position}]" if position.is_Integer else c.variable.name


def marginals(joint: Joint, posterior: Posterior) -> tuple[Marginal, ...]:
    values = {c.entry: c.value for c in joint.classes}

    def averaged(name: str, value: Expr, axes: tuple[Index, ...]) -> Marginal:
        value = rewrite(value, lambda node: values.get(node, node))
        value *= posterior.weight({index for index in free(value) if index.kind == "class"} - set(axes))
        classes = ordered(index for index in free(value) if index.kind == "class" and index not in axes)
        return name, Definition(Array(name, "posterior")[axes], total(value, *classes))

    found = [(LOGLIK, Definition(posterior.loglik.ref, posterior.loglik.ref))]
    for c in joint.classes:
        axes = (c.index, *columns_of(c.plates), unit_of(c.plates))
        weight = posterior.weight({c.index})
        others = ordered(index for index in free(weight) if index.kind == "class" and index != c.index)
        found.append((key(c), Definition(Array(key(c), "posterior")[axes], total(weight, *others))))
    for step in posterior.steps:
        found += [averaged(*report) for report in step.reports()]
        for unknown in step.means:
            variable = unknown.variable
            if variable.kind == "latent" and variable.law:
                mean = unless_fixed(variable.law, posterior.means[unknown])
                found.append(averaged(variable.name, mean, variable.entry.indices))
    return tuple(found)
