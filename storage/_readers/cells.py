"""Numbers and times as people write them, and what a column's first cells show."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from itertools import takewhile
from typing import Literal

import numpy as np
import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns import ISO_TIME, TIME, Array, ColumnKind, Parse, iso_seconds

CellType = Literal["missing", "number", "time", "clock", "text"]
Look = Literal["whole", "fraction", "time", "text", "empty", "other"]

PADDING = " \t\r\n\u00a0\u200b\ufeff\x1a"
# Arrow is told of these spellings of a gap. The rest of `MISSING`, in any case, take the slower way.
NULLS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "null", "None", "\\N", "?", "-", ".")
MISSING = frozenset({*map(str.lower, NULLS), "-nan", "nat", "n.a.", "--", "\u2013", "\u2014", "0000-00-00"})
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
_PLAIN_NUMBERS = re.compile(r"(-?(0|[1-9][0-9]{0,8})(\.[0-9]+)?(e[-+][0-9]+)?\0)++")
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

    For cells of text, `parse` gives the value of each, and `stored` is a type that Arrow can read them as.
    """

    look: Look
    values: Array
    parse: Parse | None = None
    stored: pa.DataType | None = None
    remark: str | None = None

    @property
    def kind(self) -> ColumnKind:
        return "category" if self.look == "text" else "time" if self.look == "time" else "number"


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


def _text_column(cells: Sequence[str], words: set[str]) -> InferredColumn:
    distinct, remark = set(cells), None
    measured = sum(bool(re.fullmatch(r"[<>~]?-?[\d.,]+ ?\D{0,4}", cell)) for cell in distinct)
    if measured > max(5, len(distinct) / 2):
        remark = f"is read as categories, since it holds text such as {min(words)[:40]!r}"
    elif spelled := distinct & set(NULLS) - {"", "None", "?", "-", "."}:
        remark = f"has the category {min(spelled)!r}; in a column of text only an empty cell is missing"
    return InferredColumn("text", np.array([cell[:100] for cell in cells]), remark=remark)


def _arrow_type(cells: Collection[str], decimal: str) -> pa.DataType | None:
    """The type as which Arrow reads all of these cells to the same values as `number` or `time` would."""
    date, clock = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
    patterns = {
        pa.int32(): r"-?\d{1,9}",
        pa.float64(): rf"[-+]?\d*[{decimal}]?\d*([eE][-+]?\d+)?",
        pa.bool_(): "true|false|True|False|TRUE|FALSE",
        TIME: f"{date}({clock})?",
        pa.timestamp("us", "UTC"): rf"{date}{clock}(Z|[+-]\d\d:\d\d)",
    }
    present = [cell for cell in cells if cell not in NULLS]
    return next(
        (of for of, pattern in patterns.items() if all(map(re.compile(pattern).fullmatch, present))), None
    )


def _number_column(cells: Sequence[str], decimal: str, clock: bool) -> InferredColumn:
    values = dict.fromkeys(cells, math.nan)
    units = Counter(match[0] if (match := _UNIT.search(cell)) else "" for cell in values if cell not in NULLS)
    unit = max(units, key=lambda unit: (units[unit], unit), default="")
    parse: Parse = _clock if clock else partial(number, decimal=decimal, unit=unit)
    for cell in values:
        with suppress(ValueError):
            values[cell] = parse(cell)
    remark = {"": None, "%": "holds percentages, so 50% is 0.5"}.get(unit, f"is read without its {unit}")
    if padded := next((cell for cell in values if cell[:1] == "0" != cell and cell.isdecimal()), None):
        remark = f"is read as numbers, so {padded} is {int(padded)} (see --categorical and --id-column)"
    found, stored = np.array([values[cell] for cell in cells]), _arrow_type(values, decimal)
    return InferredColumn(look_of(found), found, parse, stored, remark)


def infer_cells(cells: Sequence[str], decimal: str = ".") -> InferredColumn:
    """Judge a column by its stripped cells. A stray word among numbers is a bad row, not a category."""
    if _PLAIN_NUMBERS.fullmatch(joined := "\0".join([*cells, ""])) and (decimal == "." or "." not in joined):
        values = np.array(cells, dtype=np.float64)  # the commonest case, and in wide tables the costly one
        stored = pa.float64() if "." in joined or "e" in joined else pa.int32()
        return InferredColumn(look_of(values), values, partial(number, decimal=decimal), stored)
    types = Counter(map(cell_type, cells))
    if not (present := len(cells) - types.pop("missing", 0)):
        return InferredColumn("empty", np.full(len(cells), math.nan), stored=pa.float64())
    usual, fitting = next((item for item in types.most_common() if item[0] != "text"), (None, 0))
    others = {cell for cell in cells if cell_type(cell) not in (usual, "missing")}
    if not fitting or present - fitting > max(2, present / 4) or len(others) > 5:
        return _text_column(cells, others)
    if usual == "time":
        return InferredColumn("time", np.array(cells), stored=_arrow_type(cells, decimal))
    return _number_column(cells, decimal, clock=usual == "clock")


def look_of(numbers: Array) -> Look:
    return "fraction" if (numbers[np.isfinite(numbers)] % 1).any() else "whole"


def decimal_mark(columns: Iterable[Sequence[str]], delimiter: str, name: str) -> tuple[str, list[str]]:
    """Tell the decimal mark from the cells that only one of the two marks can explain. Notes come with it."""
    votes = Counter[str]()
    doubtful: dict[str, str] = {}
    beside_whole = False
    for column in takewhile(lambda _: votes.total() < 500, columns):
        if "".join(column).isdecimal():
            continue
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
