"""Numbers in text that float64 would change: too large, too near zero, or with more digits than it keeps."""

import math
from decimal import Decimal, InvalidOperation

DIGITS = 17  # what programs write for a float64
WHOLE_DIGITS = 13  # with more, the cents of an amount are at risk
_SPLITS = [(whole - 1, DIGITS - whole) for whole in range(1, WHOLE_DIGITS + 1)]

#: Matches the start of an unsigned number that float64 may change.
SUSPECT = "|".join(
    [
        r"[\d.]+[eE][-+]?0*[1-9]\d\d",
        rf"0?\.(?:0*[1-9]\d{{{DIGITS}}}|0{{200}})",
        rf"\d{{{WHOLE_DIGITS + 1},}}[.eE]",
        *(rf"[1-9]\d{{{a}}}\.\d{{{b + 1}}}" for a, b in _SPLITS),
    ]
)


def is_changed(text: str) -> bool:
    """Whether a number changes in float64: neither its nearest float's shortest text nor one as long equals it."""
    number = float(text)
    try:
        written = Decimal(text)
    except InvalidOperation:  # an exponent of some twenty digits
        return True
    if not math.isfinite(number):
        return written.is_finite()
    if written == Decimal(repr(number)):
        return False
    return not number or written != Decimal(f"{number:.{len(written.as_tuple().digits) - 1}e}")


def changed_note(where: str, text: str, exact: bool) -> str:
    if exact:
        return f"float64 cannot hold {text[:40]} in {where}, so it is kept as text."
    return f"float64 cannot hold {text[:40]} in {where}, which becomes {float(text)!r}. To keep it, pass exact=True."
