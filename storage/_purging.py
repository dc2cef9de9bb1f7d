"""Write a batch again without the rows that were erased. All that is derived from its rows is made anew."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from rvfldl_dask.storage._chunks import default_chunk_rows
from rvfldl_dask.storage._index import among
from rvfldl_dask.storage._location import Location
from rvfldl_dask.storage._manifest import Batch, Manifest
from rvfldl_dask.storage._masks import Rows
from rvfldl_dask.storage._readers.types import Table
from rvfldl_dask.storage._schema import Schema
from rvfldl_dask.storage._segment_writer import write_segments
from rvfldl_dask.storage._segments import Array
from rvfldl_dask.storage._slices import StoreSlice, segment_ranges

_CHUNKS_AT_ONCE = 16


def erased_hashes(manifest: Manifest) -> dict[tuple[str, ...], Array]:
    """For some ID columns, the hashes of the values whose rows may not come back."""
    return {
        tuple(json.loads(columns)): np.frombuffer(bytes.fromhex(hashes), "<u8")
        for columns, hashes in manifest.erased.items()
    }


def with_erased(manifest: Manifest, columns: tuple[str, ...], hashes: Array) -> Manifest:
    known = erased_hashes(manifest).get(columns, hashes[:0])
    joined = np.union1d(known, hashes[hashes != 0]).astype("<u8")
    return replace(manifest, erased=manifest.erased | {json.dumps(columns): joined.tobytes().hex()})


def is_erased(rows: StoreSlice, erased: Mapping[tuple[str, ...], Array]) -> Array:
    return np.any([among(rows.id_hashes(columns), hashes) for columns, hashes in erased.items()], axis=0)


def _with_texts(X: Array, categories: list[int], names: Mapping[float, str]) -> pa.Table:
    """The writer takes a batch's vocabulary from its columns of text."""
    columns = [pa.array(column) for column in X.T]
    for at in categories:
        keys, places = np.unique(X[:, at], return_inverse=True)
        texts = pa.array([names[key] for key in keys[~np.isnan(keys)].tolist()], pa.string())
        indices = pa.array(places.astype(np.int32), mask=np.isnan(X[:, at]))
        columns[at] = pa.DictionaryArray.from_arrays(indices, texts)
    return pa.table(columns, list(map(str, range(len(columns)))))


def _tables(store: Location, schema: Schema, batch: Batch, kept: Array) -> Iterator[Table]:
    """The kept rows, with their columns in the order in which they were stored."""
    places = np.arange(schema.n_features) if batch.columns is None else np.array(batch.columns)
    categories = [] if batch.only_labels else places[(schema.kinds == "category") & (places >= 0)].tolist()
    categories += [place for place, kind in batch.idle_columns.values() if kind == "category"]
    rows = Rows(replace(batch, columns=None), kept)
    whole = replace(StoreSlice.of(store, schema, rows), dtype=np.dtype(batch.dtype))
    step = _CHUNKS_AT_ONCE * default_chunk_rows(8 * schema.n_features)
    for start in range(0, len(kept), step):
        part = replace(whole, ranges=tuple(segment_ranges(rows, start, start + step)))
        features = X = np.concatenate([X for X, _ in replace(part, labelled=False).read()])
        labels = np.concatenate([*part.labels()]) if part.labelled else None
        if labels is not None and labels.ndim == 1:
            labels = np.ma.array(np.array([*part.classes, ""])[labels], mask=labels < 0)
        if categories:
            features = _with_texts(X, categories, part.category_names(np.unique(X[:, categories])))
        elif batch.sparse:
            from scipy.sparse import csr_array

            features = csr_array(X)
        names = np.array(part.names()) if batch.named else None
        yield Table(features, labels, names, (), part.ids(), part.weights() if schema.weight_column else None)


def purged(
    store: Location, manifest: Manifest, batches: Iterable[Batch], new_folder: Callable[[], str]
) -> Manifest:
    """The manifest with each of these batches that holds an erased row replaced.

    A batch keeps its digest and its stamp, so that its source is still recognised.
    """
    erased, rewritten = erased_hashes(manifest), []
    for batch in batches if erased else ():
        schema = batch.former_layout or manifest.layout
        kept = np.flatnonzero(~is_erased(StoreSlice.of(store, schema, Rows(batch)), erased))
        if n_erased := batch.n_samples - len(kept):
            tables, chunk_rows = _tables(store, schema, batch, kept), batch.segments[0].chunk_rows
            rows = write_segments(store, new_folder(), tables, chunk_rows)
            reason = batch.reason and "deleted by an erasure, since it may quote a row"
            left = replace(batch, mask=None, reason=reason, n_erased=batch.n_erased + n_erased)
            rewritten.append(left.holding(rows))
    return manifest.with_batches(rewritten)
