"""A strategy for Hypothesis that writes mixtures."""

from hypothesis import strategies as st

# Each law with the domains of its arguments. Where there is an h, a gamma latent can multiply that argument.
LAWS = [
    ("Normal({}, precision={} h)", "real", "positive"),
    ("Normal({}, sd={})", "real", "positive"),
    ("LogNormal({}, var={})", "real", "positive"),
    ("Poisson({} h)", "positive"),
    ("Exponential(rate={} h)", "positive"),
    ("Gamma({}, scale={})", "positive", "positive"),
    ("Binomial(7, {})", "probability"),
    ("Geometric({})", "probability"),
    ("Cases(z, Poisson({0} h), Poisson({0} / 4))", "positive"),
    ("Cases(z, Geometric({0}), Binomial(7, {0}))", "probability"),
]
LINKS = {"real": "{}", "positive": "exp({})", "probability": "logistic({})"}
CLASSES = {
    "latent z ~ Categorical(pi)": "param pi[2] : simplex",
    "latent z ~ Categorical([pi^2, 1 - pi^2])": "param pi : probability",
    "latent z ~ Categorical(softmax([0, pi * w]))": "param pi : real",
    "latent z per unit ~ Categorical(pi)": "param pi[2] : simplex",
    "latent z per unit ~ Markov([0.4, 0.6], A)": "param A[2, 2] : simplex",
}


@st.composite
def models(draw):
    latent = draw(st.sampled_from(list(CLASSES)))
    params, lines = [CLASSES[latent]], ["data w", latent]
    has_gamma = draw(st.booleans())
    for number in range(draw(st.integers(1, 3))):
        law, *domains = draw(st.sampled_from(LAWS))
        columns, arguments = draw(st.booleans()), []
        for letter, domain in zip("ab", domains):
            name, size, index = f"{letter}{number}", "2, 2" if columns else "2", "z, d" if columns else "z"
            ways = [(f"[{size}] : {domain}", f"{name}[{index}]"), (f"[2] : {domain}", f"{name}[z]")]
            ways += [
                ("[2] : real", LINKS[domain].format(f"{name}[z] * w")),
                (" : real", LINKS[domain].format(f"[-1, 1][z] * {name}")),
            ]
            declared, used = draw(st.sampled_from(ways + [(f" : {domain}", name)] * (letter == "b")))
            params.append(f"param {name}{declared}")
            arguments.append(used)
        law = law.replace(" h)", " * h)" if has_gamma else ")").format(*arguments)
        lines.append(f"observed x{number}{'[d in 2]' * columns} ~ {law}")
    if any("* h" in line for line in lines):
        params.append("param r : positive")
        lines.insert(2, "latent h ~ Gamma(r + 2, rate=r + 2)")
    return "\n".join(params + lines)
