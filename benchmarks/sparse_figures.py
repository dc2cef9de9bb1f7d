"""The paper's Figs. 6.7 and 6.8 beside K-SVD, and pictures of denoising, inpainting and novelty scores."""

import io
from pathlib import Path

import numpy as np
from common import parser, print_table
from dictlearn import DictionaryLearning
from matplotlib.figure import Figure
from PIL import Image
from sparse_peers import linear_part, omp, psnr, unit_range

from rvfldl_dask import RVFLDictionaryLearning
from rvfldl_dask._tasks.reconstruction.scores import structural_similarities

N_ATOMS, N_NONZERO, N_SHOWN, KSVD_ROUNDS = 450, 15, 10, 10


def save_strips(path: Path, strips: dict[str, np.ndarray]) -> None:
    """Draw a labelled strip of square images for each entry, as a small grey PNG."""
    figure = Figure(figsize=(8.2, 0.64 * len(strips)), layout="constrained")
    for axes, (label, rows) in zip(figure.subplots(len(strips)), strips.items(), strict=True):
        side = round(rows.shape[1] ** 0.5)
        strip = np.hstack(list(rows[:N_SHOWN].reshape(-1, side, side)))
        axes.imshow(strip, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=9)
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=100, bbox_inches="tight")
    Image.open(buffer).convert("L").quantize(64).save(path, optimize=True)


def compare(
    name: str, train: np.ndarray, test: np.ndarray, path: Path
) -> tuple[RVFLDictionaryLearning, list]:
    model = RVFLDictionaryLearning(N_ATOMS, coder="sparse", max_nonzero=N_NONZERO, random_state=0).fit(train)
    start = train[:N_ATOMS] / np.linalg.norm(train[:N_ATOMS], axis=1, keepdims=True)
    peer = DictionaryLearning(
        N_ATOMS, n_nonzero_coefs=N_NONZERO, max_iter=KSVD_ROUNDS, dict_init=start, random_state=0
    ).fit(train)
    size, side = f"{N_NONZERO} of {N_ATOMS} atoms", round(test.shape[1] ** 0.5)
    results = {
        f"approximate K-SVD, {size}": omp(test, peer.components_, N_NONZERO),
        f"RVFLDL, {size}": model.inverse_transform(model.transform(test)),
    }
    save_strips(path, {"original": test, **{key.replace(", ", "\n"): rows for key, rows in results.items()}})
    results[f"RVFLDL's linear part, {size}"] = linear_part(model, model.transform(test))
    scores = [
        [
            name,
            method,
            f"{psnr(test, rows):.2f}",
            f"{structural_similarities(test, rows, (side, side), 1).mean():.3f}",
        ]
        for method, rows in results.items()
    ]
    return model, scores


def draw_uses(model: RVFLDictionaryLearning, test: np.ndarray, out: Path) -> None:
    rng, shown = np.random.default_rng(0), test[:N_SHOWN]
    noisy, missing = shown + 0.2 * rng.standard_normal(shown.shape), rng.random(shown.shape) < 0.5
    strips = {"original": shown, "noise of 0.2": noisy, "denoised": model.denoise(noisy, 0.2)}
    save_strips(out / "sparse-denoise.png", strips)
    strips = {"original": shown, "half missing": shown * ~missing, "inpainted": model.inpaint(shown, missing)}
    save_strips(out / "sparse-inpaint.png", strips)
    order = np.argsort(model.score_samples(test))
    save_strips(
        out / "sparse-novelty.png", {"highest scores": test[order[::-1]], "lowest scores": test[order]}
    )


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--out", type=Path, default=Path("docs/images"), help="folder for the pictures")
    args = flags.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    # About the paper's split of each object's views: 62 to learn from, 10 to test on.
    coil = np.random.default_rng(0).permutation(np.vstack(unit_range(args.data, "COIL100")))
    _, scores = compare("COIL-100", coil[:6200], coil[6200:], args.out / "sparse-coil.png")
    train, test = unit_range(args.data, "Fashion")
    model, more = compare("Fashion-MNIST", train[:10_000], test, args.out / "sparse-fashion.png")
    draw_uses(model, test, args.out)
    print_table(["data", "method", "PSNR, dB", "SSIM"], scores + more)


if __name__ == "__main__":
    main()
