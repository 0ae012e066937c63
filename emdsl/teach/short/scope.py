"""The names in a short module, which are the lesson's, and the lines of the function that is being written."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sympy import Expr

from emdsl.algebra.plates import FIRST, LATER
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref
from emdsl.codegen.numpy.names import Identifiers
from emdsl.codegen.numpy.text import INDENT, Code, call, statement
from emdsl.teach.lessons.writer import Writer
from emdsl.typeset.formats.text import written
from emdsl.typeset.forms import is_slot_mask
from emdsl.typeset.formulas.letters import GREEK

IMPORTS = {
    "scipy.optimize": {"least_squares"},
    "scipy.special": {"digamma", "expit", "gammaln", "iv", "log_ndtr", "logsumexp", "polygamma", "xlogy"},
}
RESERVED = "np e_step m_step fit solve slopes data params max_iter tol iteration loglik objective before gain previous"
GREEK_NAMES = {letter: name for name, letter in GREEK.items()}
OF_GROUPS = {  # each from the rows' groups, which are numbered from 0 and in order
    "starts": "np.flatnonzero(np.diff({group}, prepend=-1))",
    "first": "np.diff({group}, prepend=-1) > 0",
}


class NotShort(Exception):
    """The model has no short form. The message says why, in words that can follow "because"."""


@dataclass
class Function:
    lines: list[str] = field(default_factory=list)
    reads: dict[str, None] = field(default_factory=dict)  # the names that it needs from outside, in order
    writes: set[str] = field(default_factory=set)
    depth: int = 1


class Scope:
    def __init__(self, writer: Writer) -> None:
        self.writer, self.model, self.missing = writer, writer.model, writer.derivation.missing
        self.lookups: dict[Index, Expr] = dict(writer.derivation.joint.lookups)
        reserved = [*RESERVED.split(), *(name for names in IMPORTS.values() for name in names)]
        self.identifiers = Identifiers(reserved, self.model.names)
        self.names: dict[Array | str, str] = {}
        self.logs: set[Array] = set()  # arrays of which the log is kept, as they may underflow
        self.function, self.parts = Function(), 0

    def name(self, key: Ref | str) -> str:
        """Returns the identifier of an array, or of a helper variable that would like this name."""
        owner = key if isinstance(key, str) else key.array
        if isinstance(owner, Array) and owner.name in self.identifiers.users and not owner.look:
            return self.identifiers.users[owner.name]
        if owner not in self.names:
            self.names[owner] = self.identifiers.fresh(key if isinstance(key, str) else self._as_in_lesson(key))
        return self.names[owner]

    def _as_in_lesson(self, ref: Ref) -> str:
        array, letters = ref.array, self.writer.show.letters
        expects = array.look and array.look.expects
        if isinstance(expects, Ref) and (look := expects.array.look) and not look.accent:
            return f"E_{self._as_in_lesson(expects)}"
        if array.role == "data" or expects is not None:
            return array.name
        script = letters.array(ref)
        base = getattr(script.base, "text", "")
        below = "".join(written(letters.index(i)) for i in ref.indices if isinstance(i, Index)) if base in "NT" else ""
        above = re.sub(r"[(),]", "", written(script.above))
        prefix, accent = "log" if array in self.logs else "", getattr(script.base, "accent", "")
        spelt = "_".join(filter(None, [prefix, base + written(script.below), accent, below, above])).replace("′", "")
        name = "".join(GREEK_NAMES.get(letter, letter) for letter in spelt)
        return f"{name}_" if keyword.iskeyword(name) else name

    def read(self, key: Ref | str) -> Code:
        name = self.name(key)
        if name not in self.function.writes:
            self.function.reads[name] = None
        return Code(name)

    def entry(self, ref: Ref, as_log: bool = False) -> tuple[Code, Sequence[Expr]]:
        """Returns the code for an entry's array, and its places in the order of that array's axes."""
        array, places = ref.array, ref.indices
        if is_slot_mask(self.model, array):
            return Code(f"(1.0 * ({self.read(self.model.param(array.name.removeprefix('slots_')).entry)} > 0))"), places
        if array in (FIRST.array, LATER.array):
            return self.read("first") if array == FIRST.array else Code(f"(~{self.read('first')})"), places
        is_by_unit = array.role in ("data", "posterior") and places and self._is_unit(places[-1])
        code = call("np.exp", self.read(ref)) if array in self.logs and not as_log else self.read(ref)
        if array.role == "data" and isinstance(places[-1], Index) and places[-1] != ROW:  # a covariate of a group
            code = code.then(f"[{self.read('starts')}]")
        return code, (places[-1], *places[:-1]) if is_by_unit else places

    def seen(self, cell: Ref) -> Ref:
        """Returns the entry of a mask that tells whether a cell is not missing."""
        return Array(f"{cell.array.name}_seen", "data", look=Look(tag="seen"))[cell.indices]

    def _is_unit(self, place: Expr) -> bool:
        return place.is_unit if isinstance(place, Index) else not place.is_Integer

    def named(self, wish: str, code: Code) -> Code:
        """Assigns a part of the formula that is being written to a new variable, and returns that."""
        self.parts += 1
        self._add(name := self.name(wish if self.parts == 1 else f"{wish}_{self.parts}"), code)
        return Code(name)

    def assign(self, target: str, code: Code, number: int | None = None) -> None:
        self._add(target, code, number)
        self.parts = 0

    def _add(self, target: str, code: Code, number: int | None = None) -> None:
        depth, note = self.function.depth, f"({number})" if number else ""
        lines = statement(f"{target} = ", code, depth, note)
        is_noted = not note or lines[-1].endswith(f"# {note}")
        self.function.lines += lines if is_noted else [f"{INDENT * depth}# {note}", *lines]
        self.function.writes |= set(target.strip("[]").split(", "))

    def line(self, text: str, number: int | None = None) -> None:
        self.function.lines.append(INDENT * self.function.depth + text + (f"  # ({number})" if number else ""))
