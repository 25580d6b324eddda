"""What the cells of a CSV column mean: numbers in either notation, flags, dates or text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chunkstore.importers.tabular.arrow_arrays import pa, pc, raw_rows
from chunkstore.importers.textual import floats

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!")

_INTEGER = r"^(0|-?[1-9]\d*)$"
_ADDRESS = r"^[12]?\d\d?(\.[012]\d\d){3}$"  # an IP address, whose points look like thousands separators
_SHORT = r"0|[1-9]\d{0,14}"  # a whole number that every type of number holds
_MOST_SUSPECTS = 32  # numbers to check closely in each block. Where digits are lost, most cells show it.
_FIRST_CELLS = 64
_BARE = re.compile(rf"-?(?:0|[1-9]\d{{0,{floats.WHOLE_DIGITS - 1}}})(?:\.\d+)?(?:[eE][-+]?\d\d?)?")
_CLOCK = r"(?:[T ]\d{1,2}:\d\d(?::\d\d(?:\.\d{1,9})?)?)?"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPACES = " '\u00a0\u2019\u202f"


def all_match(cells: Any, pattern: str) -> bool:
    """`pattern` spans a cell, from ^ to $, and takes no line end.

    Most patterns fail at the first cell. Otherwise all cells are matched as one text, which is several times faster.
    """
    if not len(cells) or not re.match(pattern, cells[0].as_py()):
        return not len(cells)
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells), "\n")
    if np.count_nonzero(np.frombuffer(text[0].as_buffer(), np.uint8) == ord("\n")) >= len(cells):
        return False
    cell = pattern[1:-1]
    return bool(pc.match_substring_regex(text, rf"\A(?:{cell})(?:\n(?:{cell}))*\z")[0].as_py())


def any_match(cells: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


@dataclass(frozen=True)
class Numbers:
    """Numbers with this decimal mark. A leading zero makes a code, not a number."""

    mark: str
    thousands: str

    @property
    def pattern(self) -> str:
        grouped = "|".join(rf"[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+" for marks in (_SPACES, self.thousands))
        digits = rf"(?:0|[1-9]\d*|{grouped})(?:[{self.mark}]\d*)?|[{self.mark}]\d+"
        return f"^[-+\u2212]?(?:(?:{digits})(?:[eE][-+]?\\d+)?|(?i:inf|infinity|nan))$"

    def rewritten(self, cells: Any) -> Any:
        """The cells as Arrow's casts take them."""
        surplus = f"^[+]|[{_SPACES}{self.thousands}]"
        unusual = raw_rows(cells).values.tobytes().translate(None, f"0123456789-eE{self.mark}".encode())
        if unusual and any_match(cells, rf"{surplus}|\x{{2212}}"):
            cells = pc.replace_substring(pc.replace_substring_regex(cells, surplus, ""), "\u2212", "-")
        return cells if self.mark == "." else pc.replace_substring(cells, ",", ".")


@dataclass(frozen=True)
class Dates:
    """Dates in one order, with or without a time of day."""

    pattern: str
    #: The groups of `pattern` in ISO order; None for ISO itself.
    order: str | None = None

    def rewritten(self, cells: Any) -> Any:
        if self.order is None:
            return cells
        cells = pc.replace_substring_regex(cells, self.pattern, self.order)
        if "a-z" in self.pattern:
            for number, month in enumerate(_MONTHS, 1):
                cells = pc.replace_substring_regex(cells, f"(?i){month}[a-z]*", str(number))
        for pattern in (r"^(\d+-)(\d-)", r"^(\d+-\d+-)(\d(?:[T ]|$))", r"([T ])(\d:)"):
            cells = pc.replace_substring_regex(cells, pattern, r"\10\2")
        return cells


@dataclass(frozen=True)
class Flags:
    pattern = "^(?i:true|false)$"

    def rewritten(self, cells: Any) -> Any:
        return cells


Notation = Numbers | Dates | Flags

POINT, COMMA = Numbers(".", ","), Numbers(",", ".")
DAY_FIRST = Dates(rf"^(\d\d?)[-/](\d\d?)[-/](\d{{4}})({_CLOCK})$", r"\3-\2-\1\4")
MONTH_FIRST = Dates(DAY_FIRST.pattern, r"\3-\1-\2\4")
ZONED = Dates(r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[-+]\d\d(?::?\d\d)?)$")
NOTATIONS: tuple[Notation, ...] = (
    POINT,
    COMMA,
    Flags(),
    Dates(rf"^\d{{4}}-\d\d-\d\d{_CLOCK}$"),
    ZONED,
    Dates(rf"^(\d{{4}})[-/](\d\d?)[-/](\d\d?)({_CLOCK})$", r"\1-\2-\3\4"),
    Dates(rf"^(\d\d?)\.(\d\d?)\.(\d{{4}})({_CLOCK})$", r"\3-\2-\1\4"),
    Dates(rf"^(\d\d?)[- ]([A-Za-z]{{3,9}})[- ](\d{{4}})({_CLOCK})$", r"\3-\2-\1\4"),
    Dates(rf"^([A-Za-z]{{3,9}}) (\d\d?), (\d{{4}})({_CLOCK})$", r"\3-\1-\2\4"),
    DAY_FIRST,
    MONTH_FIRST,
)


def _types(notation: Notation) -> list[Any]:
    """From the narrowest."""
    if isinstance(notation, Numbers):
        return [pa.int64(), pa.uint64(), pa.float64()]
    if isinstance(notation, Flags):
        return [pa.bool_()]
    zone = "UTC" if notation == ZONED else None
    return [pa.date32()] * (not zone) + [pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns")]


@dataclass(frozen=True)
class ColumnFormat:
    """How one column is read. With no notation it is text."""

    notation: Notation | None
    type: Any
    #: Whether Arrow's reader can parse every cell as it is, an empty one being null.
    is_bare: bool = False

    def read(self, cells: Any, missing: Sequence[str], trim: bool) -> Any:
        if cells.type != pa.string():  # parsed as the file was cut up
            return cells
        trimmed = pc.utf8_trim_whitespace(cells)
        absent = pc.is_in(trimmed, pa.array(missing, pa.string()))
        cells = trimmed if trim or self.notation else cells
        if pc.any(absent).as_py():
            cells = pc.if_else(absent, pa.scalar(None, pa.string()), cells)
        return self.notation.rewritten(cells).cast(self.type) if self.notation else cells


AS_TEXT = ColumnFormat(None, pa.string())


@dataclass
class Evidence:
    """The types that a column may still have, given its cells so far."""

    allowed: Sequence[Notation]
    #: For each notation that fits every cell, the types that may still hold them all.
    fits: dict[Notation, list[Any]] = field(init=False)
    values: int = 0
    marks_of_missing: set[str] = field(default_factory=set)
    is_plain: bool = True
    has_long_integers: bool = False
    has_offsets: bool = False
    #: Whether every cell is empty, or a number with no space, plus sign or other mark than a decimal point.
    is_bare: bool = True
    #: For each notation, a number that float64 would change.
    changed: dict[Notation, str] = field(default_factory=dict)
    # The rest is about text, for warnings.
    numbers: int = 0
    near_numbers: int = 0
    has_codes: bool = False
    first_text: tuple[int, str] | None = None
    padded: str | None = None

    def __post_init__(self) -> None:
        self.fits = {notation: _types(notation) for notation in self.allowed}

    def add(self, cells: Any, missing: Sequence[str], rows_before: int) -> None:
        if not self.values and len(cells) > 16 * _FIRST_CELLS:  # these few settle most columns
            self._add(cells[:_FIRST_CELLS], missing, rows_before)
            cells, rows_before = cells[_FIRST_CELLS:], rows_before + _FIRST_CELLS
        if not self._add_if_settled(cells, missing):
            self._add(cells, missing, rows_before)

    def _add_if_settled(self, cells: Any, missing: Sequence[str]) -> bool:
        """A quick path: if all cells are plain numbers that cannot change the type, count them and return True."""
        if POINT not in self.fits or not self.values or any(map(_BARE.fullmatch, missing)):
            return False
        if self.fits == {POINT: [pa.float64()]}:
            number = _BARE.pattern
        else:
            number = _SHORT if any(pa.uint64() in types for types in self.fits.values()) else f"0|-?{_SHORT[2:]}"
        if not all_match(cells, f"^(?:{number}{'|' * ('' in missing)})$"):
            return False
        lengths = np.diff(np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset))
        if lengths.max() > floats.DIGITS + 1 and _changed(cells.filter(lengths > floats.DIGITS + 1)):
            return False
        count = int(np.count_nonzero(lengths))
        self.values, self.numbers = self.values + count, self.numbers + count
        return True

    def _add(self, cells: Any, missing: Sequence[str], rows_before: int) -> None:
        trimmed = pc.utf8_trim_whitespace(cells)
        absent = pc.is_in(trimmed, pa.array(missing, pa.string()))
        values = trimmed
        if pc.any(absent).as_py():
            self.marks_of_missing.update(trimmed.filter(absent).unique().to_pylist())
            values = trimmed.filter(pc.invert(absent))
        self.values += len(values)
        self.is_bare = self.is_bare and self.marks_of_missing <= {""} and all_match(cells, r"^(?:-?\d[-+\d.eE]*)?$")
        if not len(values):
            return
        were_numbers = self._holds_numbers
        self._narrow(values)
        self.has_offsets |= ZONED in self.fits and not all_match(values, r"^.*(Z|[+]00(:?00)?)$")
        if self._holds_numbers:
            self.numbers += len(values)
        elif were_numbers or self.numbers + self.near_numbers:
            self._count_numbers(trimmed, absent, rows_before)
        if not self.fits and self.padded is None and not trimmed.equals(cells):
            self.padded = next(
                iter(cells.filter(pc.and_not(pc.not_equal(cells, trimmed), absent))[:1].to_pylist()), None
            )

    @property
    def _holds_numbers(self) -> bool:
        return POINT in self.fits or COMMA in self.fits

    def _narrow(self, values: Any) -> None:
        are_integers = self._holds_numbers and all_match(values, _INTEGER)
        self.is_plain &= are_integers
        for notation, types in self.fits.items():
            is_number = isinstance(notation, Numbers)
            if not (is_number if are_integers else all_match(values, notation.pattern)):
                types.clear()
                continue
            if notation == COMMA and not are_integers and all_match(values, _ADDRESS):
                types.clear()
                continue
            rewritten = values if are_integers else notation.rewritten(values)
            if is_number and pc.max(pc.binary_length(rewritten)).as_py() > 15:
                self.has_long_integers |= _has_long_integers(rewritten)
            if is_number and not are_integers and notation not in self.changed and (cell := _changed(rewritten)):
                self.changed[notation] = cell
            # Only the narrowest type that fits is tried. A wider one holds the same, except for signs and nanoseconds'
            # range.
            while types and not _casts(rewritten, types[0]):
                types.pop(0)
            if pa.uint64() in types[1:] and pc.any(pc.starts_with(rewritten, "-")).as_py():
                types.remove(pa.uint64())
            if len(types) > 1 and getattr(types[-1], "unit", "") == "ns" and not _casts(rewritten, types[-1]):
                types.pop()
        self.fits = {notation: types for notation, types in self.fits.items() if types}

    def _count_numbers(self, cells: Any, absent: Any, rows_before: int) -> None:
        is_number = pc.match_substring_regex(cells, r"^[-+]?[\d.,]*\d([eE][-+]?\d+)?$")
        is_near = pc.match_substring_regex(
            cells, r"^(\p{Sc} ?-?[\d.,]+|\([\d.,]+\)|-?\d[\d.,]* ?(-|%|\p{Sc}|°?\pL{1,3}))$"
        )
        if not self.has_codes:
            numbers = cells.filter(is_number)
            self.has_codes = not all_match(numbers, f"^(?:{POINT.pattern[1:-1]}|{COMMA.pattern[1:-1]})$") or any_match(
                numbers, _ADDRESS
            )
        self.numbers += pc.sum(is_number).as_py()
        self.near_numbers += pc.sum(is_near).as_py()
        at = pc.index(pc.or_(is_number, absent), False).as_py()
        if at >= 0 and self.first_text is None:
            self.first_text = rows_before + at, cells[at].as_py()


def _casts(cells: Any, kind: Any) -> bool:
    try:
        for some in (cells[:16], cells):  # a cast that fails is slow
            some.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _changed(numbers: Any) -> str | None:
    """A number that float64 would change, other than a whole one."""
    suspects = numbers.filter(pc.match_substring_regex(numbers, f"^-?(?:{floats.SUSPECT})"))
    sizes = pc.abs(suspects.cast(pa.float64()))
    extremes = [pc.index(sizes, bound).as_py() for bound in pc.min_max(sizes).values()] if len(suspects) else []
    tried = [suspects[at].as_py() for at in extremes] + suspects[:_MOST_SUSPECTS].to_pylist()
    return next(filter(floats.is_changed, tried), None)


def _has_long_integers(numbers: Any) -> bool:
    """Whether some whole number is beyond those that float64 holds exactly."""
    long = numbers.filter(pc.match_substring_regex(numbers, r"^-?\d{16,}$"))
    return not _casts(long, pa.int64()) or not _casts(long.cast(pa.int64()), pa.float64())
