"""Append to a table's rows some numbers for each of its texts, so that no method needs to know of words."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rvfldl_dask._data.blocks import Block, CategoryNames, Partition, block_rows, join
from rvfldl_dask._data.terms import Terms
from rvfldl_dask._stored import Array, stored
from rvfldl_dask.storage._hashes import row_hashes
from rvfldl_dask.storage._schema import Schema


def names_among(vocabulary: Mapping[float, str], keys: Iterable[float]) -> dict[float, str]:
    return {key: vocabulary[key] for key in keys if key in vocabulary}


@stored("text-column")
@dataclass(frozen=True)
class TextColumn:
    """One category whose texts are read. A row's numbers are its tf-idf vector times `weights`.

    The first of them are a ridge's scores, and the others lie along leading directions. A row that is being
    learned must not see its own target, so it gets other scores.

    Attributes
    ----------
    hashes, scores : the sorted hashes of the rows that the ridge has learned, and their cross-fitted scores.
        A row goes by its text alone if no other has that, so that a correction elsewhere keeps its score.
    spared_weights : give all other rows their scores. They have not learned the split's held-out rows.
    """

    column: int
    terms: Terms
    weights: Array
    hashes: Array
    scores: Array
    spared_weights: Array

    def numbers(self, X: Array, names: Mapping[float, str], training: bool) -> Array:
        weights, n_scores = self.weights, self.scores.shape[1]
        if training:
            weights = np.hstack([self.spared_weights, weights[:, n_scores:]])
        keys, places = np.unique(X[:, self.column], return_inverse=True)
        vectors = self.terms.vectors([names.get(key, "") for key in keys.tolist()])
        # Rounded, so that another machine or an exported file gets the very same numbers.
        numbers = np.concatenate([weights[:0], *(block @ weights for block in vectors)], dtype=np.float32)[
            places
        ]
        for values in (X[:, [self.column]], X) if training else ():
            hashes = row_hashes(values, exact=True)
            at = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
            is_learned = self.hashes[at] == hashes
            numbers[is_learned, :n_scores] = self.scores[at[is_learned]]
        return numbers


@stored("text-encoder")
@dataclass(frozen=True)
class TextEncoder:
    """The derived columns have the kind "derived", and the name of the column that they come from."""

    columns: tuple[TextColumn, ...]

    @property
    def origins(self) -> list[int]:
        """The source column of each derived one."""
        return [text.column for text in self.columns for _ in range(text.weights.shape[1])]

    def keys(self, X: Array) -> list[float]:
        """Those of the texts in these rows."""
        keys = np.unique(X[:, [text.column for text in self.columns]])
        return keys[~np.isnan(keys)].tolist()

    def extended(self, X: Array, names: CategoryNames, training: bool = False) -> Array:
        """The rows with the derived columns after their own."""
        texts = names(self.keys(X))
        return np.hstack([X, *(text.numbers(X, texts, training) for text in self.columns)], dtype=np.float64)

    def of_partition(self, partition: Partition, names: CategoryNames, training: bool) -> Partition:
        """Its texts are looked up together, so its rows are in memory together."""
        return Partition(partial(self._blocks, partition, names, training))

    def _blocks(self, partition: Partition, names: CategoryNames, training: bool) -> Iterator[Block]:
        if blocks := list(partition.blocks()):
            X = self.extended((rows := join(blocks)).X, names, training)
            yield from replace(rows, X=X).split(block_rows(X.shape[1]))

    def widened(self, schema: Schema) -> Schema:
        names, origins = schema.feature_names, self.origins
        return replace(
            schema,
            n_features=schema.n_features + len(origins),
            feature_names=names and (*names, *(names[column] for column in origins)),
            column_kinds=(*schema.kinds.tolist(), *["derived"] * len(origins)),
        )

    def narrowed(self, schema: Schema) -> Schema:
        """Undo `widened`."""
        width = schema.n_features - len(self.origins)
        names, kinds = schema.feature_names, schema.kinds.tolist()
        return replace(
            schema, n_features=width, feature_names=names and names[:width], column_kinds=tuple(kinds[:width])
        )
