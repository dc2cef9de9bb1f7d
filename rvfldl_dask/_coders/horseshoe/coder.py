"""Algorithm 1, the code of a sample under a horseshoe prior whose scales are drawn once."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from rvfldl_dask._coders.rounds import LinearCoder
from rvfldl_dask._data.hashing import mix, row_hashes, uniform
from rvfldl_dask._linalg.lapack import same_inner_products, solve_positive
from rvfldl_dask._stored import Array, stored


@stored("horseshoe-coder")
@dataclass(frozen=True)
class HorseshoeCoder(LinearCoder):
    """The linear map x = y @ projection, plus noise if the posterior is sampled.

    Attributes
    ----------
    atoms : (K, d) array, the paper's D transposed
    scales : (K,) array, the local scales lambda
    projection : (d, K) array
    metric : (K, m) array, such that x @ metric has the distances of x @ atoms
    prior : (K,) array, the diagonal of eta I + (sigma^2 / tau^2) Lambda^-1
    noise : (K, K) array with noise' @ noise = Sigma, or None for the posterior mean
    """

    atoms: Array
    scales: Array
    projection: Array
    metric: Array
    prior: Array
    noise: Array | None = None
    seed: int = 0

    def encode(self, rows: Array) -> Array:
        codes = rows @ self.projection.astype(rows.dtype, copy=False)
        if self.noise is not None:
            # Drawn from the seed and the row's hash, so that a row has one code wherever it appears.
            streams = mix(np.arange(self.n_components, dtype=np.uint64), self.seed)
            normal = ndtri(uniform(mix(row_hashes(rows)[:, None] + streams)))
            codes += (normal @ self.noise).astype(rows.dtype)
        return codes

    def embed(self, codes: Array) -> Array:
        return codes @ self.metric.astype(codes.dtype, copy=False)

    def with_atoms(self, atoms: Array) -> "HorseshoeCoder":
        """The same prior on other atoms."""
        return _posterior_mean(atoms, self.scales, self.prior)

    def with_more_eta(self, more: float) -> "HorseshoeCoder":
        """The same atoms and scales under a stronger ridge, which fades the data's faint directions."""
        return _posterior_mean(self.atoms, self.scales, self.prior + more)


def _posterior_mean(atoms: Array, scales: Array, prior: Array) -> HorseshoeCoder:
    """x = (D'D + eta I + (sigma^2 / tau^2) Lambda^-1)^-1 D'y, kept in the atoms' dtype."""
    exact = atoms.astype(np.float64)
    projection = solve_positive(exact @ exact.T, exact, prior).T.astype(atoms.dtype)
    return HorseshoeCoder(atoms, scales, projection, same_inner_products(exact).astype(atoms.dtype), prior)


def draw_horseshoe(
    atoms: Array, sigma2: float, tau: float, eta: float, rng: np.random.Generator
) -> HorseshoeCoder:
    """Draw half-Cauchy local scales for atoms of shape (K, d)."""
    scales = np.abs(rng.standard_cauchy(len(atoms)))
    return _posterior_mean(atoms, scales, eta + sigma2 / (tau * scales) ** 2)


def with_sampling(coder: HorseshoeCoder, sigma2: float, tau: float, seed: int) -> HorseshoeCoder:
    """Sample around the mean with Sigma = (Lambda^-1 / tau^2 + D'D / sigma^2)^-1."""
    atoms = coder.atoms.astype(np.float64)
    covariance = solve_positive(atoms @ atoms.T / sigma2, np.eye(len(atoms)), 1 / (tau * coder.scales) ** 2)
    return replace(coder, noise=np.linalg.cholesky(covariance).T, seed=seed)
