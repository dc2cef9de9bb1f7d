"""`rvfldl ingest` and `rvfldl withdraw`."""

import argparse
import shlex
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import add

from rvfldl_dask import storage
from rvfldl_dask._cli.cluster_flags import open_executor
from rvfldl_dask._cli.info import print_store
from rvfldl_dask._cli.printing import counted, print_table, printable, some
from rvfldl_dask._cli.read_flags import read_options
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import mapping_on
from rvfldl_dask.storage import IngestReport, Store
from rvfldl_dask.storage._ingest import Added
from rvfldl_dask.storage._readers.files import shown

_LISTED, _EXAMPLES = 50, 5
_DESCRIBED_BATCHES = 20  # more are summed up together
_WARNING = "warning: "


def ingest(args: argparse.Namespace) -> None:
    options = read_options(args)
    with open_executor(args) as executor:
        report = storage.ingest(
            args.source,
            args.store,
            options,
            append=args.append,
            chunk_rows=args.chunk_rows,
            again=args.again,
            run=mapping_on(executor),
        )
    store = Store.open(args.store, report.version or None)
    _print_report(report, store)
    if report.changed:
        raise InputError(_changed(report, store))


def _print_lines(lines: Sequence[str], total: int, rest: str, indent: str = "") -> None:
    """All the lines, or if there are many a few as examples."""
    n_shown = total if total <= _LISTED else _EXAMPLES
    for line in lines[:n_shown]:
        print(indent + printable(line))
    if total > n_shown:
        print(indent + printable(f"and {total - n_shown:,} more {rest}"))


def _print_batches(added: Sequence[Added]) -> None:
    """What one new batch was understood to hold, or many together."""
    batches, formats = [item.batch for item in added], some([*dict.fromkeys(item.format for item in added)])
    first, last = batches[0], batches[-1]
    title = f"Batch {first.number}: {shown(first.source)}"
    if len(batches) > 1:
        title = f"Batches {first.number} to {last.number}: {shown(first.source)} to {shown(last.source)}"
    print(printable(f"{title} ({formats})"))
    origins = some(sorted({item.labels_from or "nowhere" for item in added} - {"nowhere"}), 3)
    classes = {text for batch in batches for text in batch.class_counts}
    kind = counted(len(classes), "class", "classes") if classes else "numbers for regression"
    n_gaps, n_skipped = (sum(getattr(batch, name) for batch in batches) for name in ("n_gaps", "n_skipped"))
    facts = [
        ("rows", f"{sum(batch.n_samples for batch in batches):,}"),
        ("features", f"{added[0].n_features:,}"),
        ("labels", f"{origins}, {kind}" if origins else "none"),
        *([("gaps", counted(n_gaps, "missing value"))] if n_gaps else []),
        *([("of those", counts)] if (counts := str(reduce(add, (item.counts for item in added)))) else []),
        *_notes(added),
        *([("skipped", counted(n_skipped, "row"))] if n_skipped else []),
    ]
    print_table(facts, "  ")
    lists = some([item.skipped_list for item in added if item.skipped_list], 2)
    skipped = [row for item in added for row in item.skipped_rows]
    _print_lines(skipped, n_skipped, f"rows, all listed in {lists}", "    ")


def _notes(added: Sequence[Added]) -> list[tuple[str, str]]:
    """Each note once, warnings first."""
    counts = Counter(note for item in added for note in item.notes)
    firsts = {note: item.batch.number for item in reversed(added) for note in item.notes}
    lines = []
    for note in sorted(counts, key=lambda note: (not note.startswith(_WARNING), -counts[note]))[:_LISTED]:
        others = f" and {counts[note] - 1:,} more" if counts[note] > 1 else ""
        where = f" (batch {firsts[note]}{others})" if len(added) > 1 else ""
        lines.append(
            ("warning" if note.startswith(_WARNING) else "note", note.removeprefix(_WARNING) + where)
        )
    return lines + ([("note", f"and {len(counts) - _LISTED:,} more notes")] if len(counts) > _LISTED else [])


def _print_report(report: IngestReport, store: Store) -> None:
    for added in [report.added] if len(report.added) > _DESCRIBED_BATCHES else zip(report.added, strict=True):
        _print_batches(added)
    known = [
        f"{'Withdrawn' if batch.withdrawn else 'Already ingested'} as batch {batch.number}, "
        f"not added again: {shown(name)}"
        for name, batch in report.known.items()
    ]
    _print_lines(known, len(known), "sources that the store already has")
    files = [f"Skipped {file}" for file in report.skipped_files]
    _print_lines(files, len(files), "skipped files")
    print(printable(f"Store {shown(store.url)}, version {store.version}"))
    print_store(store)


def _changed(report: IngestReport, store: Store) -> str:
    lines = (
        f"{shown(name)} has changed since it was ingested as batch {batch.number}, or is now read with other "
        "flags, and was not added. To replace the batch, run "
        f"`rvfldl withdraw {shlex.quote(shown(store.url))} {batch.number}` and ingest again; "
        "to keep both, pass --again"
        for name, batch in [*report.changed.items()][:_LISTED]
    )
    more = len(report.changed) - _LISTED
    return "\n".join([*map(printable, lines), *[f"and {more:,} more sources have changed"] * (more > 0)])


def withdraw(args: argparse.Namespace) -> None:
    if args.undo:
        store = storage.restore(args.store, args.batch)
    else:
        store = storage.withdraw(args.store, args.batch, args.reason)
    (batch,) = store.select([args.batch]).batches
    what = f"Batch {batch.number} ({batch.source}, {counted(batch.n_samples, 'row')})"
    print(printable(f"{what} is {'back' if args.undo else 'withdrawn'}."))
    print(f"Version {store.version} of the store has {counted(store.n_samples, 'row')}.")
