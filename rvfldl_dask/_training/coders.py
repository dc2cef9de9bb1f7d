"""Make the coder that the settings name."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._maths.coder import Coder
from rvfldl_dask._maths.horseshoe import draw_horseshoe, with_sampling
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import block_rows
from rvfldl_dask._maths.sample import Sample
from rvfldl_dask._maths.scaling import Scaler, unit_rows
from rvfldl_dask._maths.sparse import scaled_noise, sparse_coder
from rvfldl_dask._training.rounds import learn_coder
from rvfldl_dask._training.settings import Settings, Sizes
from rvfldl_dask._training.source import Portions


def draw_coder(
    sample: Sample,
    anchors: Array,
    scaler: Scaler,
    rows: Portions,
    settings: Settings,
    sizes: Sizes,
    dtype: str,
    rng: np.random.Generator,
    executor: Executor,
) -> tuple[Coder, tuple[float, ...]]:
    """Return the coder, and the reconstruction error after each round of refitting its atoms.

    The errors are in the input's units, unless the scaling gives each column a factor of its own.
    """
    if settings.coder == "patch":
        from rvfldl_dask._training.patches import draw_patch_coder, trial_rows

        pilot = trial_rows(sample.rows[:10_000])
        pilot = replace(pilot, X=scaler.apply(pilot.X))
        options = (settings.patch_size, settings.n_patch_atoms, settings.patch_threshold, settings.pool_grid)
        return draw_patch_coder(pilot, settings.image_shape, *options, rng), ()
    coder = first_coder(anchors, scaler, settings, sizes.n_components, dtype, rng)
    errors: tuple[float, ...] = ()
    if _needs_rounds(settings, coder.atoms):
        scale = partial(scaler.apply, dtype=dtype)
        spans = [span for span, _ in rows.spans(executor.slots)]
        scaled = scale(sample.rows.X[: max(1000, 2**23 // anchors.shape[1])])
        coder, errors = learn_coder(coder, scaled, spans, scale, executor, settings.n_rounds, rng)
        if scaler.factor.shape == (1,):
            errors = tuple(error / float(scaler.factor[0]) ** 2 for error in errors)
    if settings.sample_codes:
        coder = with_sampling(coder, settings.sigma2, settings.tau, settings.seed)
    return coder, errors


def first_coder(
    anchors: Array, scaler: Scaler, settings: Settings, n_atoms: int, dtype: str, rng: np.random.Generator
) -> Any:
    """The coder before any round has refitted its atoms."""
    if settings.atoms == "samples":
        atoms = scaler.apply(anchors[:n_atoms])
    else:
        atoms = rng.standard_normal((n_atoms, anchors.shape[1]))
    atoms = unit_rows(atoms).astype(dtype)
    if settings.coder == "sparse":
        noise = settings.noise if isinstance(settings.noise, str) else scaled_noise(scaler, settings.noise)
        return sparse_coder(atoms, settings.max_nonzero, noise)
    return draw_horseshoe(atoms, settings.sigma2, settings.tau, settings.first_eta, rng)


def encode(X: Array, scaler: Scaler, coder: Coder, dtype: str, embed: bool = False) -> Array:
    """Scale and code raw rows, and if asked embed the codes, in blocks that leave the heap small."""
    step, out = min(1024, block_rows(X.shape[1])), np.empty(0)
    for at in range(0, len(X), step):
        part = coder.encode(scaler.apply(X[at : at + step], dtype))
        part = coder.embed(part) if embed else part
        out = out if at else np.empty((len(X), part.shape[1]), part.dtype)
        out[at : at + step] = part
    return out


def _needs_rounds(settings: Settings, atoms: Array) -> bool:
    if settings.coder == "sparse":
        return True
    if settings.n_rounds == "auto":
        # A dense code loses something only if it is shorter than the row, and classifiers gain too little.
        return not settings.labelled and len(atoms) < atoms.shape[1]
    return settings.n_rounds != 0
