"""The report's galleries: atoms, and samples beside their reconstructions."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._margin.model import MarginModel
from rvfldl_dask._report.examples import varied
from rvfldl_dask._report.pictures import Painter, Picture, image, signed_levels
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.reconstruction import reconstruct
from rvfldl_dask.storage._labels import label_text

_N_ATOMS = {"images": 36, "lines": 12, "cells": 12}
_N_EXAMPLES = {"images": 12, "lines": 12, "cells": 6}


@dataclass(frozen=True)
class Gallery:
    """Pictures under a heading. Each item has a caption, and one picture or an original and its copy."""

    title: str
    text: str
    items: list[tuple[str, list[Picture]]]


def atom_galleries(model: Network | MarginModel, painter: Painter) -> list[Gallery]:
    def gallery(title: str, atoms: Array, what: str) -> Gallery:
        shown = np.unique(np.linspace(0, len(atoms) - 1, _N_ATOMS[painter.style]).round().astype(int))
        items = [(f"atom {index}", [painter.atom(atoms[index])]) for index in shown]
        return Gallery(title, f"{len(shown)} of {len(atoms):,}. {what}", items)

    if isinstance(model, MarginModel):
        return [gallery("Atoms", model.atoms, "A sample is a weighted sum of these.")]
    galleries = []
    if (images := (coder := model.coder).images()) is not None:
        shown = enumerate(images[: _N_ATOMS["images"]])
        items = [(f"atom {n}", [image(signed_levels(atom), atom.shape, signed=True)]) for n, atom in shown]
        text = f"{len(items)} of {len(images):,}. A code holds an image's pooled responses to these."
        galleries.append(Gallery("Patch atoms", text, items))
    if model.dictionary is not None:
        linear, nonlinear = np.split(model.dictionary.weights, [coder.n_components])
        galleries.append(gallery("Linear atoms", linear, "Each is weighted by one entry of the code."))
        if len(nonlinear):
            text = "Each is weighted by one node's output, and adds what the linear atoms miss."
            galleries.append(gallery("Nonlinear atoms", nonlinear, text))
    return galleries


def _reconstruct(model: Network | MarginModel, X: Array) -> Array:
    copies = reconstruct(model, X).astype(np.float64)
    if model.scaler.kind == "unit":  # the code has lost the row's norm
        norms = [np.linalg.norm(rows, axis=1, keepdims=True) for rows in (X.astype(np.float64), copies)]
        copies *= norms[0] / np.where(norms[1] > 0, norms[1], 1)
    return copies


def reconstructions(
    model: Network | MarginModel, sample: Block, classes: Array | None, painter: Painter
) -> Gallery | None:
    if not isinstance(model, MarginModel) and model.dictionary is None:
        return None
    rows = varied(sample, _N_EXAMPLES[painter.style])
    if classes is None or rows.labels is None:
        captions = [f"sample {number + 1}" for number in range(len(rows))]
    else:
        captions = [label_text(label) for label in classes[rows.labels]]
    pairs = [painter.samples(*pair) for pair in zip(rows.X, _reconstruct(model, rows.X), strict=True)]
    text = {
        "images": "Above, a sample; below, what the dictionary makes of its code.",
        "lines": "In grey, a sample's features from first to last; in blue, what is made of its code.",
        "cells": "Each pair is a sample, and below it what the dictionary makes of its code. Red is above "
        "the column's mean and blue below; point at a cell for its value.",
    }[painter.style]
    if model.scaler.kind == "unit":
        text += " This model's codes drop a sample's norm, so it was put back."
    return Gallery("Originals and reconstructions", text, list(zip(captions, pairs, strict=True)))
