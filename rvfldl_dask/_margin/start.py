"""What comes from the sample before the rounds: the projection on principal axes, and the first atoms."""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition, join
from rvfldl_dask._data.sampling import SampledRows, ranks_in_class
from rvfldl_dask._data.scaling import Scaler, unit_rows
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Task


@dataclass(frozen=True)
class Projection:
    """`axes` has orthonormal rows, of shape (p, d); None keeps every feature. `width` is p, or d."""

    scaler: Scaler
    axes: Array | None
    width: int

    def coordinates(self, scaled: Array) -> Array:
        return scaled if self.axes is None else scaled @ self.axes.T

    def restore(self, coordinates: Array) -> Array:
        return coordinates if self.axes is None else coordinates @ self.axes


def project(partition: Partition, projection: Projection, task: Task) -> Block:
    """A partition's rows of positive weight as the rounds see them, in one block, which may be empty."""
    parts = [Block(np.empty((0, projection.width)), np.empty(0, np.intp), np.empty(0))]
    for block in partition.blocks():
        block = task.weighted(block).weighing()
        parts.append(replace(block, X=projection.coordinates(projection.scaler.apply(block.X))))
    return join(parts)


def reweighted(sampled: SampledRows, task: Task) -> Block:
    """A sample of each class, weighted so that the classes have the shares that they have in all rows."""
    rows, totals = task.weighted(sampled.sample.rows).weighing(), sampled.class_totals
    assert rows.labels is not None and sampled.sample.rows.labels is not None
    drawn = np.bincount(sampled.sample.rows.labels, sampled.sample.rows.weights, len(totals))
    kept = np.unique(rows.labels)
    return rows.weighted(drawn[kept].sum() / totals[kept].sum() * totals[rows.labels] / drawn[rows.labels])


def of_each_class(sample: Block, count: int) -> Block:
    """So many rows, from each class in turn, with the classes' shares of the weight as they were.

    The sample is in the order of its hashes, in which all rows of a rare class come last.
    """
    if len(sample) <= count:
        return sample
    labels = sample.class_indices
    rows = sample[np.sort(np.argsort(ranks_in_class(labels), kind="stable")[:count])]
    before, after = (
        np.bincount(own.class_indices, own.weights)[rows.class_indices] for own in (sample, rows)
    )
    return rows.weighted(before / after * rows.weights.sum() / sample.weights.sum())


def principal_directions(rows: Block, count: int) -> Array:
    """Up to `count` orthonormal rows that hold most of the rows' energy, the strongest first. No centring."""
    X = rows.X * np.sqrt(rows.weights / rows.weights.max())[:, None]
    wide = X.shape[1] > len(X)
    gram = X @ X.T if wide else X.T @ X
    energies, vectors = np.linalg.eigh(gram)
    if not energies[-1] > 0:
        return np.eye(1, X.shape[1])
    found = vectors.T[energies > 1e-10 * energies[-1]][::-1][:count]
    found = found @ X if wide else found
    # An eigenvector's sign is arbitrary, and would otherwise follow the rounding.
    signs = np.where(found @ (np.linspace(1, 2, len(X)) @ X) < 0, -1.0, 1.0)
    return found * (signs / np.linalg.norm(found, axis=1))[:, None]


def first_atoms(sample: Block, count: int, rng: np.random.Generator) -> Array:
    """Each class's leading principal directions, dealt out in turn; once they run out, blends of rows."""
    assert sample.labels is not None
    found = [
        principal_directions(sample[sample.labels == label], count) for label in np.unique(sample.labels)
    ]
    ranks = np.concatenate([np.arange(len(directions)) for directions in found])
    atoms = np.concatenate(found)[np.sort(np.argsort(ranks, kind="stable")[:count])]
    blends = rng.standard_normal((count - len(atoms), len(sample))) @ sample.X
    return np.concatenate([atoms, unit_rows(blends)])
