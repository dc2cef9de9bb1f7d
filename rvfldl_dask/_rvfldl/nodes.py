"""Step 3: random enhancement nodes g(x), functions of the code alone."""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._coders.base import Coder
from rvfldl_dask._data.scaling import unit_rows
from rvfldl_dask._stored import Array, stored

# exp() of anything lower is nothing, and subnormal numbers would slow the products down.
_LOWEST_EXPONENT = -40
DIRECTION_GAMMA = 3.0


@stored("sigmoid-nodes")
@dataclass(frozen=True)
class SigmoidNodes:
    """g(x) = sigmoid(x @ weights + biases), with weights of shape (K, L)."""

    weights: Array
    biases: Array

    def __len__(self) -> int:
        return len(self.biases)

    def inputs(self, coder: Coder, codes: Array) -> Array:
        """What `activate` takes; the same for every ensemble member."""
        return codes

    def activate(self, inputs: Array, out: Array | None = None) -> Array:
        out = np.matmul(inputs, self.weights.astype(inputs.dtype, copy=False), out=out)
        out += self.biases.astype(inputs.dtype)
        out *= 0.5
        np.tanh(out, out=out)
        out += 1
        out *= 0.5
        return out


@stored("rbf-nodes")
@dataclass(frozen=True)
class RbfNodes:
    """g(x) = height * exp(-gamma |e - c|^2), with e the embedded code.

    With `scale_by_norm`, a node sees only the direction e / |e| and is multiplied by |e|, so that it grows
    with the code as a linear atom does.

    `centres`, of shape (L, m), are kept relative to `origin`, so that the distances round little.
    """

    centres: Array
    origin: Array
    gamma: float
    scale_by_norm: bool = False
    height: float = 1.0

    def __len__(self) -> int:
        return len(self.centres)

    def inputs(self, coder: Coder, codes: Array) -> Array:
        """What `activate` takes; the same for every ensemble member."""
        return coder.embed(codes)

    def activate(self, inputs: Array, out: Array | None = None) -> Array:
        points = unit_rows(inputs) if self.scale_by_norm else inputs
        # One product gives the whole exponent, as two more columns carry the squared norms.
        left = _with_norms(points - self.origin.astype(inputs.dtype), 2 * self.gamma, -self.gamma, 1.0)
        right = _with_norms(self.centres.astype(inputs.dtype, copy=False), 1.0, -self.gamma, 1.0)
        right[:, -2:] = right[:, :-3:-1] + np.array([0, np.log(self.height)], inputs.dtype)
        out = np.matmul(left, right.T, out=out)
        for start in range(0, len(out), 32):  # a few rows stay in cache between the steps
            rows = out[start : start + 32]
            np.exp(np.fmax(rows, _LOWEST_EXPONENT, out=rows), out=rows)
        if self.scale_by_norm:
            out *= np.linalg.norm(inputs, axis=1, keepdims=True)
        return out


Nodes = SigmoidNodes | RbfNodes


def _with_norms(points: Array, factor: float, norm_factor: float, constant: float) -> Array:
    out = np.empty((len(points), points.shape[1] + 2), points.dtype)
    np.multiply(points, factor, out=out[:, :-2])
    out[:, -2] = norm_factor * np.einsum("ij,ij->i", points, points)
    out[:, -1] = constant
    return out


def draw_sigmoid_nodes(n_components: int, n_hidden: int, rng: np.random.Generator) -> SigmoidNodes:
    """Weights and biases from N(0, 1), as in the paper."""
    return SigmoidNodes(rng.standard_normal((n_components, n_hidden)), rng.standard_normal(n_hidden))


def direction_nodes(codes: Array, points: Array, centres: Array, gamma: float) -> RbfNodes:
    """Nodes for reconstructing from sparse codes, given some codes, their embeddings and embedded centres.

    They are made a tenth the size of the codes, so that the penalty that they need spares the linear atoms.
    """
    directions = unit_rows(points)
    origin = directions.mean(axis=0)
    nodes = RbfNodes(unit_rows(centres) - origin, origin, gamma / total_variance(directions), True)
    ratio = total_variance(codes) / codes.shape[1] / total_variance(nodes.activate(points[-512:]))
    return replace(nodes, height=0.1 * float(np.sqrt(ratio * len(nodes))))


def total_variance(points: Array) -> float:
    """The mean squared distance to the centroid, in which gamma is measured; 1 if all points coincide."""
    variance = float(points.var(axis=0, dtype=np.float64).sum())
    return variance if variance > 1e-12 * float(np.square(points[0]).sum()) else 1.0
