"""Genotypes, reads, crosses and gene expression."""

import numpy as np

from fields import Truth, case


@case(
    """
    # An unseen additive major gene in Hardy-Weinberg proportions; LDL cholesterol in mg/dL.
    param q      : probability
    param mean   : real
    param effect : positive
    param sd     : positive
    latent   genotype ~ Categorical([(1 - q)^2, 2 * q * (1 - q), q^2])
    observed ldl      ~ Normal(mean + effect * (genotype - 2), sd=sd)
    """,
    hard=True,
    moved={"ldl": (0, 0.02586)},
    rewritten=(
        """
        param q        : probability
        param lowest   : real
        param effect   : positive
        param variance : positive
        latent   copies ~ Binomial(2, q)
        observed ldl    ~ Normal(lowest + effect * copies, var=variance)
        """,
    ),
)
def major_gene(rng):
    sd = rng.uniform(10, 16)
    params = {"q": rng.uniform(0.15, 0.4), "mean": rng.uniform(150, 180), "effect": sd * rng.uniform(3, 4), "sd": sd}
    return Truth(params, 800)


@case(
    """
    # An F2 cross that segregates 1:2:1 at one locus with dominance; days to flowering.
    param midparent : real
    param additive  : positive
    param dominance : real
    param variance  : positive
    latent   genotype ~ Categorical([1/4, 1/2, 1/4])
    observed days     ~ Normal(midparent + [-additive, dominance, additive][genotype], var=variance)
    """,
    hard=True,
)
def f2_segregation(rng):
    additive = rng.uniform(7, 12)
    params = {
        "midparent": rng.uniform(60, 90),
        "additive": additive,
        "dominance": additive * rng.uniform(-0.4, 0.4),
        "variance": rng.uniform(3, 6),
    }
    return Truth(params, 400)


@case(
    """
    # A backcross with one marker, which recombines with an unseen trait locus; body weight in grams.
    param recombination : interval(0, 0.5)
    param mean          : real
    param effect        : real
    param sd            : positive
    data marker
    latent   locus  ~ Bernoulli(marker * (1 - recombination) + (1 - marker) * recombination)
    observed weight ~ Normal(mean + effect * locus, sd=sd)
    """,
    hard=True,
)
def backcross_marker(rng):
    params = {
        "recombination": rng.uniform(0.08, 0.3),
        "mean": rng.uniform(22, 30),
        "effect": rng.choice([-1, 1]) * rng.uniform(3.5, 6),
        "sd": rng.uniform(1.2, 1.8),
    }
    return Truth(params, data={"marker": rng.integers(0, 2, 300)})


@case(
    """
    # Genotypes called from shallow sequencing reads, with an error rate.
    param frequency : probability
    param error     : interval(0, 0.5)
    data depth
    latent   genotype  ~ Categorical([(1 - frequency)^2, 2 * frequency * (1 - frequency), frequency^2])
    observed alt_reads ~ Binomial(depth, [error, 1/2, 1 - error][genotype])
    """,
    hard=True,
    rewritten=(
        """
        param frequency : probability
        param error     : interval(0, 0.5)
        data depth
        latent   genotype  ~ Categorical([(1 - frequency)^2, 2 * frequency * (1 - frequency), frequency^2])
        observed alt_reads ~ Cases(genotype, Binomial(depth, error), Binomial(depth, 1/2), Binomial(depth, 1 - error))
        """,
    ),
)
def genotype_calls(rng):
    params = {"frequency": rng.uniform(0.1, 0.6), "error": rng.uniform(0.01, 0.04)}
    return Truth(params, data={"depth": 1 + rng.poisson(6, 600)})


@case(
    """
    # Variant reads in an impure tumour: clonal mutations, a subclone, and germline variants at one half.
    param share[3] : simplex
    param purity   : probability
    param subclone : probability
    data depth
    latent   origin    ~ Categorical(share)
    observed alt_reads ~ Binomial(depth, [purity / 2, purity * subclone / 2, 1/2][origin])
    """,
    hard=True,
)
def tumour_subclone(rng):
    params = {"share": rng.dirichlet([30, 20, 8]), "purity": rng.uniform(0.5, 0.75), "subclone": rng.uniform(0.2, 0.5)}
    return Truth(params, data={"depth": rng.poisson(rng.gamma(12, 12, 500))})


@case(
    """
    # Test statistics of many genes: a standard normal null, and a few that are up or down.
    param share[3] : simplex
    param up       : positive
    param down     : positive
    param spread   : positive
    latent   kind   ~ Categorical(share)
    observed zscore ~ Cases(kind, Normal(0, sd=1), Normal(up, sd=spread), Normal(-down, sd=spread))
    """,
    hard=True,
)
def differential_expression(rng):
    up, down = rng.uniform(0.04, 0.1, 2)
    params = {
        "share": [1 - up - down, up, down],
        "up": rng.uniform(3, 4.5),
        "down": rng.uniform(3, 4.5),
        "spread": rng.uniform(0.8, 1.3),
    }
    return Truth(params, 2000)


@case(
    """
    # P-values of a screen: uniform under the null, and piled near zero otherwise.
    param null : probability
    param a    : interval(0, 1)
    param b    : interval(1, inf)
    latent   z ~ Categorical([null, 1 - null])
    observed p ~ Cases(z, Uniform(0, 1), Beta(a, b))
    """,
    hard=True,
)
def screen_p_values(rng):
    return Truth({"null": rng.uniform(0.6, 0.85), "a": rng.uniform(0.2, 0.5), "b": rng.uniform(6, 20)}, 2000)


@case(
    """
    # Read depth along a chromosome, in proportion to a copy number of 1, 2 or 3.
    param stay     : probability
    param per_copy : positive
    data mappability
    let move = (1 - stay) / 2
    latent   copies ~ Markov([0.1, 0.8, 0.1], [[stay, move, move], [move, stay, move], [move, move, stay]])
    observed reads  ~ Poisson(per_copy * copies * mappability)
    """,
    hard=True,
)
def copy_number(rng):
    params = {"stay": rng.uniform(0.95, 0.985), "per_copy": rng.uniform(12, 40)}
    return Truth(params, data={"mappability": rng.uniform(0.7, 1, 800)})


@case(
    """
    # DNA content of cells by flow cytometry: a G1 peak, a G2 peak at twice its place, and debris.
    param share[3] : simplex
    param g1       : positive
    param cv       : positive
    param debris   : positive
    latent   phase   ~ Categorical(share)
    observed channel ~ Cases(phase, Normal(g1, sd=cv * g1), Normal(2 * g1, sd=2 * cv * g1), Exponential(scale=debris))
    """,
    hard=True,
    moved={"channel": (0, 256)},
)
def dna_content(rng):
    params = {
        "share": rng.dirichlet([60, 20, 15]),
        "g1": rng.uniform(180, 300),
        "cv": rng.uniform(0.03, 0.06),
        "debris": rng.uniform(80, 200),
    }
    return Truth(params, 1000)


@case(
    """
    # Allele-specific expression: most genes are balanced, and the rest have a ratio of their own.
    param imbalanced : probability
    param tight      : positive
    param loose      : positive
    data total
    latent   z     ~ Categorical([1 - imbalanced, imbalanced])
    latent   ratio ~ Beta([tight, loose][z], [tight, loose][z])
    observed maternal ~ Binomial(total, ratio)
    """,
)
def allelic_imbalance(rng):
    params = {"imbalanced": rng.uniform(0.15, 0.35), "tight": rng.uniform(30, 80), "loose": rng.uniform(0.7, 1.8)}
    return Truth(params, data={"total": 20 + rng.poisson(rng.gamma(2, 50, 800))})


@case(
    """
    # Individuals from two populations, typed at eight biallelic loci, some of which failed.
    param ancestry[2]     : simplex
    param frequency[2, 8] : probability ~ Beta(1.5, 1.5)
    latent   population       ~ Categorical(ancestry)
    observed dosage[l in 8] ~ Binomial(2, frequency[population, l])
    """,
    gaps=0.08,
)
def population_assignment(rng):
    frequency = rng.permuted([rng.uniform(0.1, 0.35, 8), rng.uniform(0.5, 0.9, 8)], axis=0)
    return Truth({"ancestry": rng.dirichlet([12, 12]), "frequency": frequency}, 300)


@case(
    """
    # Heights of twin pairs in cm, with additive genes, a shared home and the rest; kinship is 1 or 1/2.
    param mean : real
    param A    : positive
    param C    : positive
    param E    : positive
    data kinship
    latent   shared ~ Normal(0, var=kinship * A + C)
    observed height[t in 2] ~ Normal(mean + shared, var=(1 - kinship) * A + E)
    """,
)
def twin_heritability(rng):
    params = {"mean": rng.uniform(163, 178), "A": rng.uniform(25, 38), "C": rng.uniform(1, 5), "E": rng.uniform(4, 9)}
    return Truth(params, data={"kinship": np.repeat([1, 0.5], 200)})
