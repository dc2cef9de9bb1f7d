"""What the reconstruction benchmarks share: data in [0, 1], PSNR, and the peers with samples as rows."""

import os
from pathlib import Path
from types import ModuleType

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the kernels are named for SPAMS)
from common import load
from threadpoolctl import threadpool_info

_WITH_AVX2 = {"Haswell", "Zen", "SkylakeX", "Cooperlake", "SapphireRapids"}


def _load_spams() -> ModuleType:
    """SPAMS's wheel has an old OpenBLAS, which takes kernels 3 times slower on a CPU that it doesn't know."""
    if any(library.get("architecture") in _WITH_AVX2 for library in threadpool_info()):
        os.environ.setdefault("OPENBLAS_CORETYPE", "Haswell")
    import spams

    return spams


spams = _load_spams()
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_BATCH = 512


def unit_range(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The training and test rows as float32, with the training rows spanning [0, 1]."""
    data = load(folder, name)
    low, high = float(data.X_train.min()), float(data.X_train.max())
    train, test = ((X.astype(np.float32) - low) / (high - low) for X in (data.X_train, data.X_test))
    return train, test


def psnr(truth: np.ndarray, estimate: np.ndarray) -> float:
    """Of the mean squared error over all rows, with a peak of 1."""
    return float(-10 * np.log10(np.square(truth - estimate, dtype=np.float64).mean()))


def linear_part(model, codes: np.ndarray) -> np.ndarray:
    """Reconstructions from the coder's K atoms alone, which is all that the peers' models hold."""
    network = model._model.predictor
    return network.scaler.undo(codes @ network.coder.atoms)


def columns(rows: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    return np.asfortranarray(rows.T, dtype=dtype)


def spams_atoms(X: np.ndarray, n_atoms: int, seed: int, epochs: int = 5, **objective: float) -> np.ndarray:
    """SPAMS's `trainDL`. It takes no seed, so the seed orders the rows and picks the first atoms."""
    X = X[np.random.default_rng(seed).permutation(len(X))]
    start = X[:n_atoms] / np.linalg.norm(X[:n_atoms], axis=1, keepdims=True)
    steps = -(-epochs * len(X) // _BATCH)
    atoms = spams.trainDL(
        columns(X),
        D=columns(start),
        iter=steps,
        batchsize=_BATCH,
        numThreads=THREADS,
        verbose=False,
        **objective,
    ).T
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def omp(X: np.ndarray, atoms: np.ndarray, n_nonzero: int) -> np.ndarray:
    """Reconstructions by SPAMS's `omp`, in float64: in float32 it sometimes returns empty codes."""
    codes = spams.omp(columns(X), columns(atoms), L=n_nonzero, numThreads=THREADS)
    return _checked(codes, n_nonzero).T @ atoms


def omp_mask(X: np.ndarray, missing: np.ndarray, atoms: np.ndarray, n_nonzero: int) -> np.ndarray:
    """X with the missing values taken from SPAMS's `ompMask`."""
    seen = columns(~missing, bool)
    codes = spams.ompMask(columns(X * ~missing), columns(atoms), seen, L=n_nonzero, numThreads=THREADS)
    return np.where(missing, _checked(codes, n_nonzero).T @ atoms, X)


def is_complete(codes, n_nonzero: int) -> bool:
    return codes.nnz >= 0.9 * n_nonzero * codes.shape[1]


def _checked(codes, n_nonzero: int):
    if not is_complete(codes, n_nonzero):
        raise SystemExit("SPAMS returned incomplete codes, so the comparison would be unfair; run it again")
    return codes
