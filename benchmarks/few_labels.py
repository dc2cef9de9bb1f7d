"""Ten labels per class, with and without the unlabelled rows, beside scikit-learn's two methods.

The peers get rows scaled to norm 1 in their 50 leading directions, which suits them better than pixels.
"""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import Data, load, parser, print_table
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from table_sets import TABLES, load_table

from rvfldl_dask import DataWarning, RVFLDLClassifier

SETS = ("MNIST", "USPS", "letter", "spambase", "Adult", "electricity", "Covertype")
PEERS = {
    "LabelSpreading": partial(LabelSpreading, kernel="knn", alpha=0.99, max_iter=300),
    "SelfTraining": lambda: SelfTrainingClassifier(LogisticRegression(C=10, max_iter=300)),
}


def open_set(folder: Path, name: str) -> Data:
    if name not in TABLES:
        return load(folder, name)
    split = load_table(folder, name)
    return Data(split.X_train, split.y_train, split.X_test, split.y_test, None)


def peer_rows(data: Data) -> list[np.ndarray]:
    steps = make_pipeline(PCA(50, random_state=0), Normalizer()).fit(data.X_train.astype(np.float32))
    return [steps.transform(X.astype(np.float32)) for X in (data.X_train, data.X_test)]


def accuracies(data: Data, draw: int, peers: list[np.ndarray] | None, image: bool) -> dict[str, float]:
    rng, y = np.random.default_rng(draw), np.full(len(data.y_train), -1)
    for label in np.unique(data.y_train):
        y[rng.permutation(np.flatnonzero(data.y_train == label))[:10]] = label
    found = {}
    for preset in ("default", "image")[: 1 + (image and data.image_shape is not None)]:
        shape = data.image_shape if preset == "image" else None
        make = partial(RVFLDLClassifier.from_preset, preset, image_shape=shape, random_state=draw)
        found[f"{preset}, labelled alone"] = (
            make().fit(data.X_train[y >= 0], y[y >= 0]).score(data.X_test, data.y_test)
        )
        found[preset] = make(unlabelled_value=-1).fit(data.X_train, y).score(data.X_test, data.y_test)
    for name, make in PEERS.items() if peers else ():
        found[name] = make().fit(peers[0], y).score(peers[1], data.y_test)
    return found


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    arguments.add_argument("--draws", type=int, default=5)
    arguments.add_argument("--no-peers", action="store_true")
    arguments.add_argument("--no-image", action="store_true", help="leave out the image preset")
    args = arguments.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    columns, rows = ["default, labelled alone", "default", "image, labelled alone", "image", *PEERS], []
    for name in args.sets:
        data = open_set(args.data, name)
        peers = peer_rows(data) if data.image_shape and not args.no_peers else None
        means = pd.DataFrame(
            accuracies(data, draw, peers, not args.no_image) for draw in range(args.draws)
        ).mean()
        rows.append([name, *(f"{100 * means[key]:.2f}" if key in means else "" for key in columns)])
    print_table(["Accuracy, %", *columns], rows)


if __name__ == "__main__":
    main()
