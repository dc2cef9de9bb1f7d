"""The pilot sample, and the axes and first atoms that come from it."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Block, Span
from rvfldl_dask._maths.sample import Lottery, Sample, lowest
from rvfldl_dask._maths.scaling import unit_rows


@dataclass(frozen=True)
class Survey:
    """A sample of each class, so that a rare one still gets atoms, and each class's total weight."""

    samples: dict[int, Sample]
    masses: Array

    def __add__(self, other: "Survey") -> "Survey":
        both = {
            label: self.samples[label] + other.samples[label]
            for label in self.samples.keys() & other.samples.keys()
        }
        return Survey({**self.samples, **other.samples, **both}, self.masses + other.masses)

    def pilot(self, class_weights: Array) -> Block:
        """The samples in seeded order, weighted so that the classes have the shares that they have in all."""
        kept = {label: part for label, part in sorted(self.samples.items()) if class_weights[label] > 0}
        drawn = {label: part.rows.weights.sum() for label, part in kept.items()}
        share = sum(drawn.values()) / self.masses[list(kept)].sum()
        wanted = share * self.masses * class_weights
        parts = [part.scaled(wanted[label] / drawn[label]) for label, part in kept.items()]
        return lowest(sum(map(len, parts)), parts).rows


def survey(lottery: Lottery, n_classes: int, per_class: int, span: Span) -> Survey:
    """Survey one span."""
    samples: dict[int, Sample] = {}
    masses = np.zeros(n_classes)
    for block in span.blocks():
        assert block.labels is not None
        masses += np.bincount(block.labels, block.weights, n_classes)
        tickets = lottery.tickets(block.X)
        for label in np.unique(block.labels[block.weights > 0]).tolist():
            earlier = [samples[label]] if label in samples else []
            drawn = (block.labels == label) & (block.weights > 0)
            if earlier and len(earlier[0]) == per_class:
                drawn &= tickets <= earlier[0].tickets[-1]
            samples[label] = lowest(per_class, [*earlier, Sample(per_class, tickets[drawn], block[drawn])])
    return Survey(samples, masses)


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


def first_atoms(pilot: Block, count: int, rng: np.random.Generator) -> Array:
    """Each class's leading principal directions, dealt out in turn; once they run out, blends of rows."""
    assert pilot.labels is not None
    found = [principal_directions(pilot[pilot.labels == label], count) for label in np.unique(pilot.labels)]
    ranks = np.concatenate([np.arange(len(directions)) for directions in found])
    atoms = np.concatenate(found)[np.sort(np.argsort(ranks, kind="stable")[:count])]
    blends = rng.standard_normal((count - len(atoms), len(pilot))) @ pilot.X
    return np.concatenate([atoms, unit_rows(blends)])
