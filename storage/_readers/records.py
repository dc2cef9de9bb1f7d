"""Split lines of delimited text into cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")

_MOST_LINES = 1000  # that one quoted value may span
_PADDING = " \t\r\n\u00a0\u200b\ufeff\x1a"


@dataclass(frozen=True)
class Record:
    """The stripped cells of the lines from `start` up to `stop`, or why they have none."""

    start: int
    stop: int
    cells: list[str]
    fault: str | None = None


def spread(items: Sequence[Item], most: int) -> Sequence[Item]:
    """At most so many of the items, evenly spaced."""
    return items[:: -(-len(items) // most) or 1]


def strip(cell: str) -> str:
    return cell.strip(_PADDING)


def _quoted(lines: Sequence[bytes], start: int, delimiter: str) -> tuple[list[str], int]:
    def texts() -> Iterator[str]:
        for index in range(start, min(start + _MOST_LINES, len(lines))):
            text = lines[index].decode().removeprefix("\ufeff")
            yield text.replace("\t", " ").strip() + "\n" if delimiter == " " else text

    reader = csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        # Spaces after a closing quote are harmless, but strict reading refuses them.
        tidy = re.sub(r'" +(?=[^\w ]|$)', '"', next(texts()))
        return next(csv.reader([tidy], delimiter=delimiter, skipinitialspace=True, strict=True)), 1


def records(lines: Sequence[bytes], delimiter: str) -> Iterator[Record]:
    """The records that are not blank. A space as the delimiter stands for any run of spaces and tabs."""
    start = 0
    while start < len(lines):
        count, fault = 1, None
        cells: list[str] = []
        try:
            if b'"' in lines[start]:
                cells, count = _quoted(lines, start, delimiter)
            elif delimiter == " ":
                cells = re.split(r"[ \t]+", strip(lines[start].decode()))
            else:
                cells = lines[start].decode().split(delimiter)
        except UnicodeDecodeError:
            fault = "the text is not UTF-8 (--encoding names another encoding)"
        except csv.Error as error:
            fault = "a quoted value is too long" if "limit" in str(error) else "a quote is not closed"
        cells = [cell.strip(_PADDING) for cell in cells]
        if fault or any(cells):
            yield Record(start, start + count, cells, fault)
        start += count
