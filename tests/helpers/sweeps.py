"""The share of each sweep that the usual run takes. `pytest -m ""` takes the rest too."""

import pytest
from hypothesis import settings

# Between them these have every law, chain of eliminations, kind of update and tensor operation that any of the bundled
# models or the tests' own has. `test_compiler.py` holds the list to that.
STANDING = (
    *("coins", "gaussian_mixture", "t_mixture", "latent_class", "raters", "regression_mixture", "multivariate_normal"),
    *("factor_analysis", "random_slopes", "logistic_mixed", "graded_response", "normal_hmm", "local_level", "tobit"),
    *("zero_inflated_regression", "binned_mixture", "detection_limit", "multinomial_mixture", "bernoulli_mixture_map"),
    *("clusters_eve", "clusters_vee", "clusters_vev", "nested_latent_classes", "crossed_logistic"),
    *("probit", "poisson_signal"),
    # From zoo.txt
    *("truncated_normals", "source_mixture"),
    *("mixture_of_chains", "chain_of_mixtures", "sticky_t_chain", "chain_with_an_effect", "multilevel_classes"),
    *("integrated_densities", "inspected_exponentials", "top_coded_counts", "counts_and_lifetimes", "churn"),
    *("tails_and_angles", "p_values", "priors", "dirichlet_multinomial", "only_their_sum", "mean_is_sd"),
    *("panel_frontier", "skew_t_vectors", "variance_gamma", "gamma_as_a_deviation", "t_errors_in_groups"),
    *("deconvolution", "t_factors", "turned_loadings", "turned_shapes", "common_correlations"),
    *("ordinal_cuts_by_class", "detection_by_abundance", "bounded_number_of_sources", "uneven_visits"),
    # From layered.txt
    *("centred levels", "a class over normal levels", "centred counts in three levels", "weights in a link"),
    *("crossed groups that never meet", "states under a class", "a drift for all series", "hamilton"),
    *("a panel of mixed autoregressions", "a volatility that wanders", "round robin", "a random drift seen exactly"),
)


def examples(count):
    """Returns Hypothesis's settings for this many examples, or for the usual run's share of them."""
    return settings(max_examples=max(4, count * settings.default.max_examples // 100))


def only(usual, cases):
    """Returns the cases as parameters of a test, with those that are not `usual` marked as exhaustive."""
    return [
        pytest.param(*case if isinstance(case, tuple) else [case], marks=[pytest.mark.exhaustive] * (case not in usual))
        for case in cases
    ]


def standing(names, step=1):
    """Returns a sweep over these models, of which the usual run takes those that stand for the rest, or some."""
    return only([name for name in names if name in STANDING][::step], names)


def with_and_without_gaps(names):
    """Returns a sweep over pairs of a model and whether it has gaps. The usual run has each standing model once."""
    usual = [(name, len(name) % 4 < 2) for name in STANDING]
    return only(usual, [(name, gaps) for name in names for gaps in (False, True)])
