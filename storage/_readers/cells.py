"""Numbers and times as people write them, and what a column's first cells show."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from itertools import takewhile
from typing import Literal

import numpy as np
import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns import ISO_TIME, Array, Parse, iso_seconds

CellType = Literal["missing", "number", "time", "clock", "text"]
Look = Literal["whole", "fraction", "time", "text", "empty", "other"]

PADDING = " \t\r\n\u00a0\u200b\ufeff\x1a"
NULLS = (
    "",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "NaN",
    "nan",
    "-nan",
    "<NA>",
    "NULL",
    "null",
    "None",
    "\\N",
    "?",
    "-",
    ".",
)
MISSING = frozenset({*map(str.lower, NULLS), "nat", "n.a.", "--", "\u2013", "\u2014", "0000-00-00"})
_WORDS = {
    "true": 1.0,
    "false": 0.0,
    **{s + w: float(s + w) for s in ("", "+", "-") for w in ("inf", "infinity")},
}
_UNIT = re.compile("%|[$\u20ac\u00a3\u00a5\u20b9]")
_SPACES = " '\u00a0\u2009\u202f\u2019"
_MARKS = {".": ",", ",": "."}  # the decimal mark, and the one that sets off thousands beside it
_NUMERAL = {
    point: re.compile(
        rf"[+\-\u2212]?(([1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+|[1-9]\d?({re.escape(group)}\d\d)+"
        rf"[{group}]\d{{3}}|\d+)([{point}]\d*)?|[{point}]\d+)([eE][+-]?\d+)?",
        re.ASCII,
    )
    for point, group in _MARKS.items()
}
_PLAIN = {
    point: str.maketrans({**dict.fromkeys(group + _SPACES), point: ".", "\u2212": "-"})
    for point, group in _MARKS.items()
}
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:\s?[AaPp][Mm])?"
_DAY_AND_MONTH = r"(\d\d?)([/.-])(\d\d?)[/.-](?:\d{4}|(?<=/)\d\d|(?<=\d\d[.-]\d\d[.-])\d\d)"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?P<date>{_DAY_AND_MONTH}|\d{{4}}[/.-]\d\d?[/.-]\d\d?|\d\d?[ -]{_MONTH}[ -](?:\d\d){{1,2}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:,?[ T]+(?P<clock>{_CLOCK})(?: UTC)?)?"
)
_ISO_TIME = re.compile(ISO_TIME)


@dataclass(frozen=True)
class InferredColumn:
    """What a column's first values show. `values` are floats for numbers, and otherwise str.

    For cells of text, `parse` gives the value of each, and `plain` is a type that Arrow can read them as.
    """

    look: Look
    values: Array
    parse: Parse | None = None
    plain: pa.DataType | None = None
    remark: str | None = None


def number(cell: str, decimal: str = ".", unit: str = "") -> float:
    """A cell's value, which may carry `unit`: a currency's sign, or the percent sign, which it then needs."""
    cell = cell.strip(PADDING)
    bare = cell.replace(unit, "", 1).strip(PADDING) if unit else cell
    if _NUMERAL[decimal].fullmatch(bare) and (unit != "%" or bare != cell):
        return float(bare.translate(_PLAIN[decimal]) + "e-2" * (unit == "%"))
    return math.nan if cell.lower() in MISSING else float(_WORDS.get(cell.lower(), "no number"))


def is_number(cell: str) -> bool:
    """Whether a stripped cell is a number under either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMERAL.values()) or cell.lower() in _WORDS


@lru_cache(2**17)
def _seconds(text: str, forms: tuple[str, ...]) -> float:
    """Seconds since 1970 of a date, or since midnight of a time of day."""
    for form in forms:
        with suppress(ValueError):
            time = datetime.strptime(text, form)
            return (time - datetime(1900 if ":" in form else 1970, 1, 1)).total_seconds()
    raise ValueError(text)


def _clock(cell: str) -> float:
    cell = cell.strip(PADDING)
    forms = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S%p", "%I:%M%p")
    return math.nan if cell.lower() in MISSING else _seconds("".join(cell.split()), forms)


def time(cell: str, day_first: bool | None = None) -> float:
    """A cell's seconds since 1970. Without `day_first`, a date such as 01/02/2024 is no time."""
    cell = cell.strip(PADDING)
    if not (match := _DATE.fullmatch(cell)):
        return math.nan if cell.lower() in MISSING else iso_seconds(cell)
    forms: tuple[str, ...] = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y")
    if match[2]:
        order = {True: "%d %m", False: "%m %d", None: "unknown"}[day_first]
        forms = (f"{order} %Y", f"{order} %y")
    return _seconds(re.sub(r"\W+", " ", match["date"]), forms) + _clock(match["clock"] or "0:00")


def day_orders(cells: Iterable[str]) -> set[bool]:
    """The values of `day_first` that dates such as 01/02/2024 leave possible; none without such dates."""
    dates = [match for cell in cells if (match := _DATE.fullmatch(cell.strip(PADDING))) and match[2]]
    shown = Counter(int(date[2]) > 12 for date in dates if (int(date[2]) > 12) != (int(date[4]) > 12))
    if shown or not dates:
        return {order for order, _ in shown.most_common(1)}
    return {True} if dates[0][3] == "." else {True, False}  # no country writes month.day.year


@lru_cache(2**16)
def cell_type(cell: str) -> CellType:
    """Numbers that are dressed up as in accounts, (3), 3-, 3% or $3, count as numbers."""
    if cell.lower() in MISSING:
        return "missing"
    if _NUMERAL["."].fullmatch(cell) or is_number(
        _UNIT.sub("", cell, 1).strip("() \u00a0").removesuffix("-")
    ):
        return "number"
    if _DATE.fullmatch(cell) or _ISO_TIME.fullmatch(cell):
        return "time"
    return "clock" if re.fullmatch(_CLOCK, cell) and int(cell.partition(":")[0]) < 24 else "text"


def infer_cells(cells: Sequence[str], decimal: str = ".") -> InferredColumn:
    """Judge a column by its stripped cells. A stray word among numbers is a bad row, not a category."""
    counts, types = Counter(cells), Counter[CellType]()
    for cell, count in counts.items():
        types[cell_type(cell)] += count
    present = len(cells) - types.pop("missing", 0)
    typed = [item for item in types.most_common() if item[0] != "text"]
    kind, fitting = typed[0] if typed else ("text", 0)
    others = {cell for cell in counts if cell_type(cell) not in (kind, "missing")}
    if present and (not fitting or present - fitting > max(2, present / 4) or len(others) > 5):
        measured = sum(bool(re.fullmatch(r"[<>~]?-?[\d.,]+ ?\D{0,4}", cell)) for cell in counts)
        remark = None
        if measured > max(5, len(counts) / 2):
            remark = f"is read as categories, since it holds text such as {min(others or counts)[:40]!r}"
        elif spelled := sorted(
            counts.keys() & {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "\\N"}
        ):
            remark = f"has the category {spelled[0]!r}; in a column of text only an empty cell is missing"
        return InferredColumn("text", np.array([cell[:100] for cell in cells]), remark=remark)
    if kind == "time":
        return InferredColumn("time", np.array(cells))
    units = Counter(match[0] for cell in counts if (match := _UNIT.search(cell)))
    unit = units.most_common(1)[0][0] if 2 * units.total() > len(counts) - len(others) - 1 and units else ""
    parse: Parse = _clock if kind == "clock" else partial(number, decimal=decimal, unit=unit)
    values = dict.fromkeys(counts, math.nan)
    for cell in counts:
        with suppress(ValueError):
            values[cell] = parse(cell)
    numerals = " ".join(cell for cell in counts if cell not in NULLS)
    plain = None
    if re.fullmatch(rf"[-+\d{decimal}eE ]*", numerals) and not any(" " in cell for cell in counts):
        plain = pa.int32() if re.fullmatch(r"(-?\d{1,9}( |$))*", numerals) else pa.float64()
    remark = {"": None, "%": "holds percentages, so 50% is 0.5"}.get(unit, f"is read without its {unit}")
    if kind == "number" and (padded := re.search(r"(?<!\S)0\d+(?!\S)", numerals)) and plain:
        remark = f"is read as numbers, so {padded[0]} is {int(padded[0])} (see --categorical and --id-column)"
    found = np.array([values[cell] for cell in cells])
    return InferredColumn(look_of(found) if present else "empty", found, parse, plain, remark)


def look_of(numbers: Array) -> Look:
    return "fraction" if (numbers[np.isfinite(numbers)] % 1).any() else "whole"


def decimal_mark(columns: Iterable[Sequence[str]], delimiter: str, name: str) -> tuple[str, list[str]]:
    """Tell the decimal mark from the cells that only one of the two marks can explain. Notes come with it."""
    votes = Counter[str]()
    doubtful: dict[str, str] = {}
    beside_whole = False
    for column in takewhile(lambda _: votes.total() < 500, columns):
        numerals = [_UNIT.sub("", cell).strip(PADDING) for cell in column if cell_type(cell) == "number"]
        marked = [cell for cell in numerals if "." in cell or "," in cell]
        for cell in (
            marked if 2 * len(numerals) > sum(cell_type(cell) != "missing" for cell in column) else ()
        ):
            fits = [mark for mark, pattern in _NUMERAL.items() if pattern.fullmatch(cell)]
            if len(fits) == 1:
                votes[fits[0]] += 1
            elif fits:
                doubtful.setdefault("," if "," in cell else ".", cell)
                beside_whole |= len(marked) < len(numerals)
    if votes or not doubtful:
        return (",", ["the decimal mark is a comma"]) if votes[","] > votes["."] else (".", [])
    # All that is left looks like 1,234 or 1.234. A fixed three decimals never stand beside whole numbers.
    (mark, cell), *other = doubtful.items()
    if not other and delimiter == ";" and not beside_whole:
        return mark, [f"warning: the mark in {cell!r} is taken for a decimal mark (--decimal chooses)"]
    if not other and delimiter != ";" and mark == ".":
        return ".", []
    raise InputError(
        f"{name}: the mark in {cell!r} could set off decimals or thousands; "
        "give the decimal mark with --decimal . or --decimal ,"
    )
