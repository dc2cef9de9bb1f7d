"""Weka's ARFF, and KEEL's dialect of it. liac-arff parses a narrower form, to which the text is brought."""

import re
from collections import Counter
from functools import lru_cache, partial

import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._limits import MAX_ARFF_BYTES, check_file_size, check_whole
from rvfldl_dask.storage._readers.screening import RawBlock, numbered
from rvfldl_dask.storage._readers.tables import TableFile, held_blocks
from rvfldl_dask.storage._readers.text import Extent, TextFile

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)")
_COMMENT = re.compile(rf"({_QUOTED})|\s+%.*")
_SEPARATOR = re.compile(rf"({_QUOTED})|\s*,\s*|\s+")
# The library lacks dates and ranges, and would cut the fraction off an "integer".
_TYPES = {r"(?i)^(integer|real|numeric)\b.*": "real", r"(?i)^date\b.*": "string"}


def _plain_line(line: str) -> str:
    line = line.strip()
    if " " not in line and "\t" not in line:
        return line
    line = _COMMENT.sub(r"\1", line)
    if attribute := _ATTRIBUTE.fullmatch(line):
        name, kind = attribute.groups()
        for pattern, plain_kind in _TYPES.items():
            kind = re.sub(pattern, plain_kind, kind)
        return f"@attribute {name} {kind}"
    if line.lower().startswith("@relation"):
        return "@relation unused"
    return line if line.startswith(("@", "%", "{")) else _SEPARATOR.sub(lambda match: match[1] or ",", line)


@lru_cache(1)
def load_arff(text: TextFile) -> tuple[TableFile, RawBlock]:
    """The labels are in the column that KEEL's @outputs names, or else in the last."""
    import arff

    name, content = text.file.name, bytearray()
    check_file_size(text.file.size, MAX_ARFF_BYTES, name, "an ARFF file")
    for block in text.blocks(Extent(), quoted=False):
        content += block.data
        check_file_size(len(content), MAX_ARFF_BYTES, name, "an unpacked ARFF file")
    lines = [_plain_line(line) for line in content.decode("utf-8-sig").replace("<null>", "?").split("\n")]
    starts = Counter(line[:1] for line in lines)
    check_whole(8 * starts["@"] * starts["{"], f"{name}, a sparse ARFF file,", "save it as LIBSVM")
    try:
        found = arff.load(lines)
    except arff.ArffException as error:
        raise InputError(f"{name} is not valid ARFF: {error}") from None
    kinds, rows = dict(found["attributes"]), found["data"]
    if not rows:
        raise InputError(f"{name} is empty: it has no rows")
    columns = []
    for kind, values in zip(kinds.values(), zip(*rows, strict=True), strict=True):
        column = pa.array(values, pa.float64() if kind == "REAL" else pa.string())
        columns.append(column.dictionary_encode() if isinstance(kind, list) else column)
    names = list(kinds)
    output = next((line.split()[-1] for line in lines if line.lower().startswith("@output")), None)
    label = names.index(output) if output in kinds else len(names) - 1
    head, parts = [column[:2000] for column in columns], [partial(held_blocks, partial(load_arff, text))]
    table = TableFile(name, "ARFF", names, head, parts, notes=text.notes, label_column=label)
    return table, RawBlock(pa.table(columns, names), place=numbered(name, 0))
