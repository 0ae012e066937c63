"""What each array and index is called on paper. The user's letters come first, and ours step aside."""

import re
import unicodedata
from dataclasses import replace

from emdsl.algebra.symbols import ROW, Array, Index, Ref
from emdsl.explain.typesetting.symbols import COMMA, Mark, Math, Name, Number, Script, Symbol, fenced, join
from emdsl.model.ir import Model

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
    "λ": "κωζ",
    "Q": "FJ",
    "N": "nMC",
    "T": "UHB",
    "W": "HCB",
    "R": "EZ",
    "a": "αu",
    "b": "βv",
    "α": "fF",
    "β": "bB",
    "δ": "Δd",
    "θ": "ΘΦΩ",
    "G": "JM",
    "ψ": "Ψ",
}


def spelt(name: str) -> Script:
    """sigma2 is σ², beta0 is β₀, and mu_max is μ with a subscript."""
    stem, _, tail = name.partition("_")
    match = re.fullmatch(r"([^\W\d]+?)([0-9]*)", stem)
    if not match or match[1] not in GREEK and len(match[1]) > 1 or name.endswith("_"):
        return Script(Name(name))
    letter, digits = GREEK.get(match[1], match[1]), match[2]
    is_square = digits == "2" and letter in "στω"
    below: list[Math] = [(Number(digits),) if digits and not is_square else (), (_label(tail),) if tail else ()]
    return Script(Name(letter), join(below, COMMA), (Number("2"),) if is_square else ())


def _label(text: str) -> Symbol:
    return Number(text) if text.isascii() and text.isdigit() else Name(GREEK.get(text, text), "upright")


class Letters:
    def __init__(self, model: Model) -> None:
        self.users: dict[str, Script] = {}
        for name in model.names:  # mu and μ must not look alike
            self.users[name] = Script(Name(name)) if spelt(name) in self.users.values() else spelt(name)
        self.taken = {script.base.text for script in self.users.values() if isinstance(script.base, Name)}
        self.ours: dict[str, Name] = {}
        self.derived: dict[Array, Script] = {}
        self.seen: dict[tuple, int] = {}
        self.indices: dict[str, str] = {}
        self.counts = {unit.size.array: unit.name.upper() for unit in model.units}
        self.reserved = {"k", "j", "d", "c", *(variable.axis.name for variable in model.variables if variable.axis)}

    def own(self, letter: str) -> Name:
        """A letter of ours, or a stand-in if the model has it."""
        if letter not in self.ours:
            in_use = self.taken | {name.text for name in self.ours.values()} | set(self.indices.values()) - {letter}
            free = next((c for c in (letter, *STAND_INS.get(letter, "")) if c not in in_use), None)
            self.ours[letter] = Name(free) if free else Name(letter, accent="tilde")
        return self.ours[letter]

    def index(self, index: Index) -> Math:
        stem = index.name.rstrip("'")
        key = f"#{stem}{index.of}" if index.is_unit else stem
        if key not in self.indices:
            in_use = self.taken | set(self.indices.values()) | {name.text for name in self.ours.values()}
            others = [c for c in STAND_INS.get(stem, "") + "jlmisuvw" if c not in self.reserved]
            is_usable = not stem.startswith("#") and (key == stem or stem not in self.reserved)  # else a placeholder
            first = [stem] if is_usable else []
            self.indices[key] = next((c for c in (*first, *others) if c not in in_use), stem.replace("#", "i"))
        primes = len(index.name) - len(stem)
        return (Name(GREEK.get(self.indices[key], self.indices[key])), *[Mark("′")] * primes)

    def array(self, ref: Ref) -> Script:
        array, look = ref.array, ref.array.look
        if array in self.counts:
            return Script(self.own(self.counts[array]))
        if not look or not look.letter:
            return self.users.get(array.name) or Script(Name(array.name.lstrip("#")))
        if array not in self.derived:
            if look.accent:
                script = self.users.get(look.letter) or Script(self.own(look.letter))
                assert isinstance(script.base, Name)
                script = replace(script, base=replace(script.base, accent=look.accent))
            else:
                tag = tuple(self.users.get(name, Name(name)) for name in look.tag.split())
                script = Script(self.own(look.letter), (), tag)
            # N_k and N_jk differ by their subscripts; two arrays that would not get a number.
            key = (script, len(ref.indices), any(index == ROW for index in ref.indices))
            self.seen[key] = count = self.seen.get(key, 0) + 1
            self.derived[array] = (
                replace(script, above=(*script.above, *fenced((Number(str(count)),)))) if count > 1 else script
            )
        return self.derived[array]
