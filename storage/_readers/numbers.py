"""Numbers as people write them."""

import re
from collections.abc import Iterable, Sequence

from rvfldl_dask._errors import InputError

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "-nan", "<na>", "null", "none", "?", "-", "."})
BOOLEANS = {"true": 1.0, "false": 0.0}
_INFINITE = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)


def _pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{group} '\u00a0\u2009\u202f\u2019]\d{{3}})+|\d+"
    return re.compile(
        rf"[+\-\u2212]?(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?", re.ASCII
    )


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {
    point: str.maketrans({**dict.fromkeys(group + " '\u00a0\u2009\u202f\u2019"), point: ".", "\u2212": "-"})
    for point, group in (".,", ",.")
}


def parse(cell: str, decimal: str) -> float | None:
    """The value of a stripped cell, or None if it is not a number."""
    if _NUMBER[decimal].fullmatch(cell):
        return float(cell.translate(_PLAIN[decimal]))
    return float(cell) if _INFINITE.fullmatch(cell) else BOOLEANS.get(cell.lower())


def is_number(cell: str) -> bool:
    """Whether a stripped cell is a number under either decimal mark."""
    return parse(cell, ".") is not None or parse(cell, ",") is not None


def is_meant_as_number(cell: str) -> bool:
    """Whether a cell is a number, or one dressed up as accounts and reports do: (3), 3-, 3% or $3."""
    return is_number(cell) or is_number(cell.strip("()%$\u20ac\u00a3 ").removesuffix("-"))


def decimal_mark(columns: Iterable[Sequence[str]], delimiter: str, name: str) -> str:
    """Tell the decimal mark from the cells that only one of the two marks can explain."""
    votes = {".": 0, ",": 0}
    doubtful: dict[str, str] = {}
    beside_whole = False
    for column in columns:
        marked = [cell for cell in column if "." in cell or "," in cell]
        for cell in marked:
            fits = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
            if len(fits) == 1:
                votes[fits[0]] += 1
            elif fits:
                doubtful.setdefault("," if "," in cell else ".", cell)
                beside_whole |= len(marked) < len(column)
    if votes["."] or votes[","] or not doubtful:
        return "," if votes[","] > votes["."] else "."
    # All that is left looks like 1,234 or 1.234. A fixed three decimals never stand beside whole numbers.
    if list(doubtful) == ["."] and not (delimiter == ";" and beside_whole):
        return "."
    if list(doubtful) == [","] and delimiter == ";" and not beside_whole:
        return ","
    raise InputError(
        f"{name}: the mark in {next(iter(doubtful.values()))!r} could set off decimals or thousands; "
        "give the decimal mark with --decimal . or --decimal ,"
    )
