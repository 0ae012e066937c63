"""Parameters whose entries are tied together: in order, as correlations, or as axes."""

import numpy as np
from scipy import stats

from fields import Truth, case


@case(
    """
    # Pain on a scale of four, from patients of whom some do not respond to the dose.
    param share[2] : simplex
    param cut[3]   : ordered
    param effect   : real
    data dose
    latent z ~ Categorical(share)
    let below[c in 3] = logistic(cut[c] - [0, 1][z] * effect * dose)
    observed pain ~ Categorical([below[1], below[2] - below[1], below[3] - below[2], 1 - below[3]])
    """,
    hard=True,
)
def graded_response(rng):
    params = {"share": [0.4, 0.6], "cut": np.cumsum(rng.uniform(0.7, 1.5, 3)) - 2, "effect": rng.uniform(1.5, 2.5)}
    return Truth(params, data={"dose": rng.uniform(-2, 2, 1500)})


@case(
    """
    # Cases each week, in quiet, raised and epidemic spells.
    param level[3] : ordered
    param A[3, 3]  : simplex
    latent   spell ~ Markov(stationary(A), A)
    observed cases ~ Poisson(exp(level[spell]))
    """,
    hard=True,
)
def ordered_spells(rng):
    return Truth({"level": np.cumsum(rng.uniform(0.8, 1.2, 3)), "A": 0.05 + 0.85 * np.eye(3)}, n=500)


@case(
    """
    # Three markets are calm or turbulent together, and keep their correlations.
    param share[2] : simplex
    param sd[2, 3] : positive
    param C[3, 3]  : correlation
    latent   z         ~ Categorical(share)
    observed change[3] ~ MvNormal(0, diag(sd[z]) @ C @ diag(sd[z]))
    """,
    hard=True,
    moved={"change": (0, 100)},
)
def constant_correlations(rng):
    correlations = np.corrcoef(rng.normal(size=(3, 8)))
    return Truth(
        {"share": [0.7, 0.3], "sd": [[0.01], [0.03]] * rng.uniform(0.7, 1.3, (2, 3)), "C": correlations}, n=600
    )


@case(
    """
    # Two species differ in size, and share their principal axes.
    param share[2] : simplex
    param mu[2, 3] : real
    param R[3, 3]  : orthogonal
    param v[2, 3]  : positive
    latent   z       ~ Categorical(share)
    observed bone[3] ~ MvNormal(mu[z], R @ diag(v[z]) @ transpose(R))
    """,
    hard=True,
    moved={"bone": (50, 10)},
)
def common_axes(rng):
    axes, variances = stats.ortho_group.rvs(3, random_state=rng), [4, 1, 0.2] * rng.uniform(0.7, 1.4, (2, 3))
    return Truth({"share": [0.5, 0.5], "mu": rng.normal(0, 2.5, (2, 3)), "R": axes, "v": variances}, n=400)


@case(
    """
    # Each trial reports two effects, with their known variances.
    param mu[2]   : real
    param T[2, 2] : covariance
    data v[2] from v1, v2
    observed effect[2] ~ MvNormal(mu, T + diag(v))
    """
)
def two_effects(rng):
    root = rng.normal(0, 0.3, (2, 2))
    data = {f"v{d}": rng.uniform(0.05, 0.4, 40) for d in (1, 2)}
    return Truth({"mu": rng.normal(0, 0.5, 2), "T": root @ root.T}, data=data)
