"""The sparse coder: an approximate MAP code under a horseshoe prior with scales of each sample's own.

Algorithm 1 draws the local scales lambda once, so its code is dense. Here each sample chooses them. The
prior's pole at zero makes most of them zero: an atom enters only if it raises the log likelihood by more
than the prior's cost. On the support, tau lambda_j is the size of the least-squares coefficient, and the
code is the posterior mean (eq. 2.5) under those scales.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from rvfldl_dask._coders.rounds import LinearCoder
from rvfldl_dask._data.scaling import Scaler, unit_rows
from rvfldl_dask._linalg.lapack import same_inner_products
from rvfldl_dask._stored import Array, stored

# The cost of an atom where what a code leaves is detail rather than noise: it keeps out only useless atoms.
_DETAIL_COST = 3.0
# Codes end in a gap if four times the cost of an atom still leaves most of them as they are.
_GAP = 4
_PROBE_ROWS = 256
_CACHED_VALUES = 2**19


@stored("sparse-coder")
@dataclass(frozen=True)
class SparseCoder(LinearCoder):
    """Codes with exact zeros.

    Attributes
    ----------
    atoms : (K, d) array of unit rows, the paper's D transposed
    max_nonzero : the most atoms in a code, or None
    noise : the noise's standard deviation, or None to estimate it from what each row's code leaves
    cost : twice the log odds against an atom, which stands for the global scale tau
    look_ahead : atoms tried beyond a code's end, so that pruning can undo early greedy mistakes
    shrinkage, damping : the prior's pull towards zero, in units of the noise variance and of the row's error
    slab : with masks, a ridge on the support (the regularised horseshoe's), in units of the noise's share
        of the row's energy
    """

    atoms: Array
    max_nonzero: int | None
    noise: float | None
    cost: float
    look_ahead: int = 4
    shrinkage: float = 1.0
    damping: float = 0.0
    slab: float = 0.0

    is_sparse = True

    def encode(self, rows: Array) -> Array:
        return self.encode_sparse(rows).toarray()

    def encode_sparse(self, rows: Array) -> csr_array:
        """Code float rows of shape (n, d) as a sparse array of shape (n, K)."""
        return self.solve(rows)[0]

    def embed(self, codes: Array) -> Array:
        return codes @ self._metric.astype(codes.dtype, copy=False)

    def with_atoms(self, atoms: Array) -> "SparseCoder":
        return replace(self, atoms=atoms)

    def solve(
        self, rows: Array, seen: Array | None = None, noise: Array | None = None
    ) -> tuple[csr_array, Array]:
        """Return the codes, and the noise level that each row was coded with.

        Parameters
        ----------
        rows : (n, d) float array
        seen : (n, d) bool array; features that are false are ignored, whatever they hold
        noise : (n,) array, a noise level for each row in place of the coder's
        """
        from rvfldl_dask._coders.sparse import kernel

        n_rows, (n_atoms, n_features) = len(rows), self.atoms.shape
        known = noise is not None or self.noise is not None
        if noise is None:
            noise = np.full(n_rows, -1.0 if self.noise is None else self.noise)
        # Past half the features, too little of a row is left to estimate its noise from.
        share = 1.0 if known or self.max_nonzero else 0.5
        cap = max(1, min(self.max_nonzero or n_atoms, n_atoms, int(n_features * share)))
        eps = float(np.finfo(rows.dtype).eps)
        settings = kernel.PursuitSettings(
            float(self.cost),
            cap,
            share,
            self.look_ahead,
            float(self.shrinkage),
            self.damping,
            8 * eps,
            eps**0.5,
        )
        work = kernel.workspace(settings, n_atoms, rows.dtype)
        out = kernel.Codes(
            np.empty((n_rows, cap), np.int32),
            np.empty((n_rows, cap), rows.dtype),
            np.zeros(n_rows, np.int32),
            np.zeros(n_rows),
        )
        atoms = self.atoms.astype(rows.dtype, copy=False)
        if seen is None:
            gram = self._gram.astype(rows.dtype, copy=False)
            lengths, mask = gram.diagonal()[None].copy(), np.zeros((1, 0), bool)
        else:
            gram = np.array(atoms.T, order="C")
            squares = gram * gram
        step = max(64, _CACHED_VALUES // n_atoms)
        for start in range(0, n_rows, step):
            at = slice(start, start + step)
            block = rows[at]
            counts = np.full(len(block), n_features)
            if seen is not None:
                mask = np.array(seen[at], order="C")
                block, counts = np.where(mask, block, 0), mask.sum(axis=1)
                lengths = mask.astype(rows.dtype) @ squares
            norms = _norms(block)
            units = np.where(norms > 0, norms, 1)
            if seen is not None:
                # An atom that lies mostly under the mask could otherwise take a huge coefficient.
                lengths += (self.slab * counts * (np.maximum(noise[at], 0) / units) ** 2)[:, None]
            overlaps = block @ atoms.T
            overlaps /= units.astype(rows.dtype)[:, None]
            part = kernel.Codes(*(column[at] for column in out))
            levels = noise[at].astype(np.float64)
            kernel.code_rows(overlaps, norms, levels, lengths, gram, mask, counts, settings, work, part)
        used = np.arange(cap) < out.sizes[:, None]
        offsets = np.concatenate([np.zeros(1, np.int32), out.sizes.cumsum(dtype=np.int32)])
        codes = csr_array((out.values[used], out.supports[used], offsets), shape=(n_rows, n_atoms))
        codes.sort_indices()
        return codes, out.noise

    @cached_property
    def _gram(self) -> Array:
        exact = self.atoms.astype(np.float64)
        return exact @ exact.T

    @cached_property
    def _metric(self) -> Array:
        return same_inner_products(self.atoms.astype(np.float64))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # The cached matrices are quicker to compute than to send.
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)


def _norms(rows: Array) -> Array:
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows), dtype=np.float64)
    # Squares may overflow or vanish where the values themselves do not.
    extreme = ~((norms > 1e-12) & (norms < 1e12))
    norms[extreme] = np.hypot.reduce(rows[extreme], axis=1, dtype=np.float64, initial=0)
    return norms


def noise_cost(n_atoms: int) -> float:
    """A cost that the best of `n_atoms` atoms seldom repays by fitting white noise."""
    return 2 * float(np.log(n_atoms)) + 2


def scaled_noise(scaler: Scaler, noise: float) -> float:
    """A noise level in the input's units as the coder sees it; an average if columns are scaled unequally."""
    slopes = scaler.factor if scaler.knee is None else scaler.factor / scaler.knee
    return noise * float(np.hypot.reduce(slopes, initial=0) / np.sqrt(len(slopes)))


def sparse_coder(atoms: Array, max_nonzero: int | None = None, noise: float | str = "auto") -> SparseCoder:
    """A coder on `atoms`, brought to unit length."""
    cap = None if max_nonzero is None else int(max_nonzero)
    level = None if isinstance(noise, str) else float(noise)
    return SparseCoder(np.ascontiguousarray(unit_rows(atoms)), cap, level, noise_cost(len(atoms)))


def at_typical_size(coder: SparseCoder, sample: Array) -> SparseCoder:
    """A coder that gives every row as many atoms as the median sample row needs.

    A row whose true atom is not yet learned would take many others instead, and then pull none of them
    towards it.
    """
    strict = replace(coder, noise=None, cost=noise_cost(coder.n_components))
    size = max(2, int(np.median(np.diff(strict.encode_sparse(sample[:_PROBE_ROWS]).indptr))))
    return replace(strict, max_nonzero=min(size, coder.max_nonzero or size), cost=_DETAIL_COST)


def with_fitted_cost(coder: SparseCoder, sample: Array) -> SparseCoder:
    """Decide from sample rows whether a capped code should stop at the noise, or use its cap.

    Signals that are sparse in the atoms show a gap between their weakest coefficient and the noise.
    Photographs and measurements mostly do not: what their codes leave is finer detail, which is worth
    coding as far as the cap allows.
    """
    if coder.max_nonzero is None or coder.noise is not None:
        return coder
    rows, cost = sample[:_PROBE_ROWS], noise_cost(coder.n_components)
    # The look-ahead spans the whole cap, or a high cost would end the search before the first atoms pay.
    strict, stricter = (
        np.diff(replace(coder, cost=value, look_ahead=coder.max_nonzero).encode_sparse(rows).indptr)
        for value in (cost, _GAP * cost)
    )
    gap = np.mean((strict == stricter) & (strict > 1) & (strict < coder.max_nonzero)) > 0.5
    return replace(coder, cost=cost if gap else _DETAIL_COST)
