"""Arrow's columns as a matrix of rows."""

import pyarrow as pa

from rvfldl_dask.storage._readers.types import Array


def _numeric(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_boolean(column.type):
        return column.cast(pa.uint8())
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    return column if _is_plain(column.type) else column.cast(pa.float64())


def _is_plain(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_float32(kind) or pa.types.is_float64(kind)


def matrix(batch: pa.RecordBatch) -> Array:
    """The batch in C order, in a dtype that holds every column. A null becomes NaN."""
    if not all(map(_is_plain, set(batch.schema.types))):
        batch = pa.RecordBatch.from_arrays([_numeric(column) for column in batch.columns], batch.schema.names)
    try:
        return batch.to_tensor().to_numpy()
    except pa.ArrowTypeError:
        # Allowing for nulls makes floats of integers, so it is not the first try.
        return batch.to_tensor(null_to_nan=True).to_numpy()
