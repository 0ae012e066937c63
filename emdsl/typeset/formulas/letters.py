"""What each array and index is called on paper. The user's letters come first, and ours step aside."""

import re
import unicodedata
from collections.abc import Container
from dataclasses import replace

from sympy import pi

from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref
from emdsl.language.model.ir import Model
from emdsl.language.model.limits import MAX_GROUPINGS
from emdsl.typeset.formulas.symbols import COMMA, Mark, Math, Name, Number, Operator, Script, Symbol, fenced, join, word

GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega"
)
GREEK = {
    name: unicodedata.lookup(f"greek small letter {name.replace('lambda', 'lamda')}") for name in GREEK_NAMES.split()
}
GREEK |= {
    name.title(): letter.upper() for name, letter in GREEK.items() if name[:2] in "ga de th la xi pi si up ph ps om"
}
STAND_INS = {
    "r": "γτρ",
    "n": "itm",
    "g": "jus",
    "p": "fP",
    "q": "uρ",
    "s": "wφ",
    "λ": "κωζ",
    "Q": "FJ",
    "N": "MC",
    "T": "UHB",
    "W": "HCB",
    "X": "YO",
    "Z": "HU",
    "a": "u",
    "b": "v",
    "α": "fF",
    "β": "bB",
    "δ": "Δ",
    "θ": "ΘΦΩ",
    "G": "JM",
    "ψ": "Ψ",
}
SPARE_SMALL, SPARE_CAPITALS = "uvwωκζρχτγφεyzabfht", "BCHJMOYFΩΨΞΔΘUAP"
SPARE_INDICES = "jlmisuvwtabefhoyz"
UNITS = dict(zip((f"g{place}" for place in range(2, MAX_GROUPINGS + 1)), "hfebaoz"))  # for further groupings
OLD = "old"
GLOSSARY: dict[Symbol, tuple[Math, str]] = {
    Name("tr", "upright"): (word("tr"), "the trace"),
    Name("diag", "upright"): (word("diag"), "the matrix with a vector on its diagonal"),
    Name("softmax", "upright"): (word("softmax"), "the exponentials of a vector's entries, over their sum"),
    Name("Point", "upright"): (word("Point"), "the distribution with only one value: the variable equals its argument"),
    Name("Markov", "upright"): (
        word("Markov"),
        "a chain. Its first argument gives the distribution of the first state, "
        "and its second that of each later state, given the past",
    ),
    Operator("∘"): ((Mark("∘"),), "the product entry by entry"),
}


def spelt(name: str, beside: Container[str]) -> Script:
    """Writes a name: sigma2 is σ² unless there is a sigma1, beta0 is β₀, and mu_max is μ with a subscript."""
    stem, _, tail = name.partition("_")
    match = re.fullmatch(r"([^\W\d]+?)([0-9]*)", stem)
    if not match or match[1] not in GREEK and len(match[1]) > 1 or name.endswith("_"):
        return Script(Name(name))
    letter, digits = GREEK.get(match[1], match[1]), match[2]
    is_square = digits == "2" and letter in "στωs" and name.replace("2", "1", 1) not in beside
    below: list[Math] = [(Number(digits),) if digits and not is_square else (), (_label(tail),) if tail else ()]
    return Script(Name(letter), join(below, COMMA), (Number("2"),) if is_square else ())


def _label(text: str) -> Symbol:
    return Number(text) if text.isascii() and text.isdigit() else Name(GREEK.get(text, text), "upright")


def tagged(script: Script, tag: str) -> Script:
    """Adds a word as a superscript, or as a subscript if a square is in the way."""
    if not tag or not script.above:
        return replace(script, above=word(tag) if tag else script.above)
    return replace(script, below=join([script.below, word(tag)], Mark(",")))


def _has_the_constant_pi(model: Model) -> bool:
    variables = (each for variable in model.variables for each in (variable, *variable.behind) if not each.states)
    return any(law.log_density(variable.draw).has(pi) for variable in variables for law in variable.branches)


class Letters:
    """The letters of one lesson. None has two meanings: whatever asks first has it."""

    def __init__(self, model: Model) -> None:
        self.model, self.users = model, dict[str, Script]()
        for name in model.names:  # mu and μ must not look alike
            script = spelt(name, model.names)
            is_like_pi = script == Script(Name("π")) and not any(p.shape for p in model.params if p.name == name)
            if is_like_pi and _has_the_constant_pi(model):  # with no subscript it would pass for that
                script = Script(Name("pi", "upright"))
            self.users[name] = Script(Name(name)) if script in self.users.values() else script
        self.taken = {script.base.text for script in self.users.values() if isinstance(script.base, Name)}
        self.has_pi = "π" in self.taken  # books too let mixing weights share their letter with the constant
        self.ours: dict[str, Name] = {}
        self.derived: dict[Array, Script] = {}
        self.seen: dict[tuple, int] = {}
        self.indices: dict[str, str] = {}
        self.glossary = dict(GLOSSARY)  # a symbol as it is used, and what a reader is told that it is
        units = (*(grouping.plate for grouping in model.groupings), ROW)
        self.counts = {unit.size.array: UNITS.get(unit.name, unit.name[0]).upper() for unit in units}
        self.reserved = {"k", "j", *(v.axis.name for v in model.variables if v.axis and v.independent)}
        for unit in units:
            self.index(unit)
        for letter in (*self.counts.values(), "p"):
            self.symbol(letter)
        if any(latent.states for latent in model.latents):
            self.symbol("r")

    def symbol(self, letter: str, meaning: str = "") -> Name:
        """Returns the letter, or a stand-in if it is in use. A second `meaning` of one letter gets another."""
        if (key := letter + meaning) not in self.ours:
            choices = (letter, *STAND_INS.get(letter, ""), *(SPARE_CAPITALS if letter.isupper() else SPARE_SMALL))
            free = next((c for c in choices if c not in self.taken | self.reserved), None)
            self.ours[key] = Name(free) if free else Name(letter, accent="tilde")
            self.taken.add(free or letter)
        return self.ours[key]

    def glossed(self, name: Name, about: str, *use: Symbol) -> Name:
        if about:
            self.glossary[name] = (name, *use), about
        return name

    @property
    def observed(self) -> Name:
        """The letter for all the outcomes, which is not X where x is a covariate."""
        names = {variable.name.lower() for variable in self.model.observed}
        return self.symbol("Y" if "x" not in names and ("y" in names or "x" in self.users) else "X", "observed")

    def parameters(self, tag: str = "") -> Script:
        params = self.model.params
        return tagged(self.users[params[0].name] if len(params) == 1 else Script(self.symbol("θ")), tag)

    def index(self, index: Index) -> Math:
        stem: str = UNITS.get(index.name, str(index.name)) if index.is_unit else index.name.rstrip("'")
        if stem.isupper() and index.kind == "class":
            return (self.symbol(stem),)
        key = f"#{stem}{index.of}" if index.is_unit else stem
        if key not in self.indices:
            spare = STAND_INS.get(stem, "") + SPARE_INDICES if index.is_unit else SPARE_INDICES
            others = [letter for letter in spare if letter not in self.reserved]
            is_usable = not stem.startswith("#") and (key == stem or stem not in self.reserved)  # else a placeholder
            choices = (GREEK.get(c, c) for c in ([stem, *others] if is_usable else others))
            self.indices[key] = next((c for c in choices if c not in self.taken), f"i{len(self.indices)}")
            self.taken.add(self.indices[key])
        return (Name(self.indices[key]), *[Mark("′")] * index.name.count("'"))

    def array(self, ref: Ref) -> Script:
        array, look = ref.array, ref.array.look
        if array in self.counts:
            return Script(self.symbol(self.counts[array]))
        if not look or not look.letter:
            return self.users.get(array.name) or Script(Name(array.name.lstrip("#")))
        if array not in self.derived:
            script = self._script(look)
            # Counts differ by their subscripts, as N_k and N_jk do. Other arrays that would look alike get a number.
            key = (script, look.letter == "N" and (len(ref.indices), ROW in ref.indices))
            is_like_size = look.letter == "N" and not script.above and not ref.indices
            self.seen[key] = count = self.seen.get(key, int(is_like_size)) + 1
            if count > 1:
                script = replace(script, above=(*script.above, *fenced((Number(str(count)),))))
            self.derived[array] = script
        return self.derived[array]

    def _script(self, look: Look) -> Script:
        if look.accent == "star":
            script = self.users[look.letter]
            return replace(script, above=(*script.above, Mark("*")))
        if look.accent:
            script = self.users.get(look.letter) or Script(self.symbol(look.letter))
            assert isinstance(script.base, Name)
            return replace(script, base=replace(script.base, accent=look.accent))
        tags = [(self.users.get(name) or self._tag(name),) for name in look.tag.split()]
        is_spelt_out = any(len(name) > 1 and name not in GREEK for name in look.tag.split())
        return Script(self.symbol(look.letter), (), join(tags, Mark(",")) if is_spelt_out else join(tags))

    def _tag(self, text: str) -> Name:
        return self.symbol(text) if len(text) == 1 else Name(text.lstrip("#"), "upright")
