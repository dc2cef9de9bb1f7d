"""Split delimited text into cells as they are written, whatever the widths of its rows."""

import csv
import io
import re
from dataclasses import dataclass

import numpy as np

from rvfldl_dask.storage._columns.values import PADDING
from rvfldl_dask.storage._limits import MAX_LINE_BYTES, check_columns

_UNCLOSED = "\uffff"  # a noncharacter, which stands for a quote that nothing closes


@dataclass(frozen=True)
class TextRow:
    """The cells that start on a line, counted from 0: as they are `written`, and stripped."""

    line: int
    written: tuple[str, ...]
    cells: tuple[str, ...]
    fault: str | None


def tidy(data: bytes, delimiter: str) -> bytes:
    """Drop the spaces before a quote, which would make it text. As a delimiter, a run of spaces is one."""
    mark = delimiter.encode()
    if b'"' not in data:
        data = data.replace(b"\t", b" ").replace(b"\r", b"") if delimiter == " " else data
        while delimiter == " " and b"  " in data:
            data = data.replace(b"  ", b" ")
        return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").lstrip(b" ") if delimiter == " " else data
    if delimiter == " ":
        return re.sub(
            rb'(?m)("[^"\n]*")|^[ \t]+|[ \t\r]+$|([ \t]+)', lambda at: at[1] or b" " * bool(at[2]), data
        )
    codes = np.frombuffer(data, np.uint8)  # `in` takes several times as long where quotes are common
    is_spaced = ((codes[:-1] == ord(" ")) & (codes[1:] == ord('"'))).any()
    if is_spaced and (data.startswith(b' "') or any(lead + b' "' in data for lead in (mark, b" ", b"\n"))):
        return re.sub(rb'(?m)(^|%s) *("(?:[^"]|"")*+")' % re.escape(mark), rb"\1\2", data)
    return data


def mark_unclosed(data: bytes, delimiter: str) -> bytes:
    """Replace each quote that opens a value and is not closed, as it would swallow the next lines."""
    mark = re.escape(delimiter.encode())
    quoted = rb'(?m)"(?<![^\n%s]")(?:(?:[^"\n]++|"")*+"|(?:[^"]++|"")*+" *(?=%s|\r?$)|())' % (mark, mark)
    return re.sub(quoted, lambda match: match[0] if match[1] is None else _UNCLOSED.encode(), data)


def split_rows(data: bytes, delimiter: str, name: str = "", gaps: int = 0) -> list[TextRow]:
    """The rows, whatever their widths. A blank one counts only if it has this many `gaps`."""
    text = data.decode(errors="replace")
    undecodable = "\ufffd" in text and text.encode() != data
    text = mark_unclosed(tidy(text.replace("\ufeff", "").encode(), delimiter), delimiter).decode()
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))  # by default a cell has 128 KiB
    rows, line = [], 0
    for cells in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter):
        written = tuple(cells) or ("",)
        check_columns(len(written), name)
        joined, fault = "".join(written), None
        if _UNCLOSED in joined:
            fault = "a quote is not closed"
        elif undecodable and "\ufffd" in joined:
            fault = "the text is not UTF-8 (--encoding names another encoding)"
        if joined.strip(PADDING) or len(written) == gaps:
            rows.append(TextRow(line, written, tuple(cell.strip(PADDING) for cell in written), fault))
        line += 1 + joined.count("\n")
    return rows
