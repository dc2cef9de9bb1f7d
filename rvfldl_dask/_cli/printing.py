"""Plain text for a terminal."""

from collections.abc import Iterable, Sequence

from rvfldl_dask.storage._location import redact


def printable(value: object) -> str:
    """Escape control characters, so that a label or a file's name cannot break a line or move the cursor."""
    return "".join(c if c.isprintable() or c in "\u200c\u200d" else ascii(c)[1:-1] for c in str(value))


def print_written(out: str, what: str = "") -> None:
    print(printable(f"Wrote {what} to {redact(out)}" if what else f"Wrote {redact(out)}"))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(items: Sequence[object], most: int = 12) -> str:
    """The first items, and how many more there are."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Print rows in aligned columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())
