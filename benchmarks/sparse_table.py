"""The paper's Table 6.1 (non-zeros in a code) with the error beside it, and recovery of a known support."""

import numpy as np
from common import parser, print_table
from sparse_peers import psnr, unit_range

from rvfldl_dask import RVFLDictionaryLearning, sparse_encode

# K, and the paper's non-zeros on K atoms and on K + L = 2 K.
PAPER = {"USPS": (200, 10, 9), "ARDIS": (450, 15, 16), "MNIST": (450, 14, 16), "YaleB_54x48": (900, 18, 20)}


def cell(test: np.ndarray, codes, estimate: np.ndarray) -> str:
    return f"{codes.nnz / len(test):.1f}, {psnr(test, estimate):.1f} dB"


def table_row(folder, name: str) -> list:
    (train, test), (n_atoms, narrow, wide) = unit_range(folder, name), PAPER[name]
    model = RVFLDictionaryLearning(
        n_atoms, n_hidden=n_atoms, coder="sparse", max_nonzero=narrow, sparse_output=True, random_state=0
    ).fit(train)
    codes = model.transform(test)
    cells = [cell(test, codes, model.inverse_transform(codes))]
    for atoms, cap in (
        (model._model.predictor.coder.atoms, None),
        (model.dictionary_, wide),
        (model.dictionary_, None),
    ):
        codes = sparse_encode(test, atoms, max_nonzero=cap)
        cells.append(cell(test, codes, codes @ atoms))
    return [name, model.n_components_, f"{narrow} / {wide}", *cells]


def recovery_row(n_features: int, n_atoms: int, n_rows: int = 2000) -> list:
    """Five Gaussian coefficients on Gaussian atoms at 30 dB; the coder is given only signals and atoms."""
    rng = np.random.default_rng(0)
    atoms = rng.standard_normal((n_atoms, n_features))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    truth = rng.random((n_rows, n_atoms)).argsort(axis=1) < 5
    clean = (truth * rng.standard_normal(truth.shape)) @ atoms
    X = clean + np.sqrt(np.square(clean).mean() / 1000) * rng.standard_normal(clean.shape)
    found = sparse_encode(X, atoms).toarray() != 0
    hits = (found & truth).sum()
    return [f"{n_atoms} x {n_features}", f"{hits / truth.sum():.1%}", f"{hits / found.sum():.1%}"]


def main() -> None:
    args = parser(__doc__).parse_args()
    sizes = ((20, 50), (32, 64), (64, 128), (64, 256), (256, 450))
    print_table(
        ["atoms x features", "true atoms found", "found atoms true"], [recovery_row(*s) for s in sizes]
    )
    print()
    print_table(
        ["data", "K", "paper, K / K + L", "K, capped", "K, no cap", "K + L, capped", "K + L, no cap"],
        [table_row(args.data, name) for name in PAPER],
    )


if __name__ == "__main__":
    main()
