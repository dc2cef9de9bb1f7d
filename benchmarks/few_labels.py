"""A few labels per class, with and without the unlabelled rows, beside scikit-learn's two methods.

The peers get images scaled to norm 1 in their 50 leading directions, which suits them better than pixels.
--small runs eight small tables with 5 and 10 labels per class. There `LabelSpreading` gets standardised
columns, and for each table the one of four settings that does best on the test rows.
"""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import Data, load, parser, print_table
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from table_sets import TABLES, load_table

from rvfldl_dask import DataWarning, RVFLDLClassifier

SETS = ("MNIST", "USPS", "letter", "spambase", "Adult", "electricity", "Covertype")
PEERS = {
    "LabelSpreading": partial(LabelSpreading, kernel="knn", alpha=0.99, max_iter=300),
    "SelfTraining": lambda: SelfTrainingClassifier(LogisticRegression(C=10, max_iter=300)),
}
BUNDLED = ("digits", "wine", "iris", "breast_cancer")
SMALL = (*BUNDLED, "letter", "spambase", "satimage", "USPS")
SPREADINGS = (
    {"kernel": "knn"},
    {"kernel": "knn", "n_neighbors": 10, "alpha": 0.9, "max_iter": 100},
    {"kernel": "rbf", "gamma": 20},
    {"kernel": "rbf", "gamma": 1},
)


def open_set(folder: Path, name: str) -> Data:
    if name not in TABLES:
        return load(folder, name)
    split = load_table(folder, name)
    return Data(split.X_train, split.y_train, split.X_test, split.y_test, None)


def peer_rows(data: Data) -> list[np.ndarray]:
    steps = make_pipeline(PCA(50, random_state=0), Normalizer()).fit(data.X_train.astype(np.float32))
    return [steps.transform(X.astype(np.float32)) for X in (data.X_train, data.X_test)]


def open_small(folder: Path, name: str) -> Data:
    """Up to 2000 rows, of which 30% are for the test. No image shape is given."""
    if name in BUNDLED:
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    elif name == "satimage":
        sparse, labels = datasets.load_svmlight_file(folder / "raw" / "satimage.scale.t")
        X, y = sparse.toarray(), labels.astype(int)
    else:
        X, y = (data := load(folder, name)).X_train, data.y_train
    n_train, n_test = (int(share * min(len(y), 2000)) for share in (0.7, 0.3))
    parts = train_test_split(X, y, train_size=n_train, test_size=n_test, stratify=y, random_state=0)
    return Data(parts[0], parts[2], parts[1], parts[3], None)


def few_of(labels: np.ndarray, per_class: int, draw: int) -> np.ndarray:
    rng, y = np.random.default_rng(draw), np.full(len(labels), -1)
    for label in np.unique(labels):
        y[rng.permutation(np.flatnonzero(labels == label))[:per_class]] = label
    return y


def small_table(data: Data, per_class: int, n_draws: int) -> list[float]:
    """The mean accuracy of the labelled rows alone, of all rows, and of `LabelSpreading`."""
    scaler, found = StandardScaler().fit(data.X_train), []
    train, test = scaler.transform(data.X_train), scaler.transform(data.X_test)
    for draw in range(n_draws):
        y = few_of(data.y_train, per_class, draw)
        with np.errstate(invalid="ignore"):  # a narrow kernel leaves some rows with no neighbour
            peers = [
                LabelSpreading(**setting).fit(train, y).score(test, data.y_test) for setting in SPREADINGS
            ]
        found.append([*accuracies(data, y, draw, None, False).values(), *peers])
    means = 100 * np.mean(found, axis=0)
    return [means[0], means[1], means[2:].max()]


def print_small(folder: Path, n_draws: int) -> None:
    results = {}
    for name in SMALL:
        data = open_small(folder, name)
        results[name] = [*small_table(data, 5, n_draws), *small_table(data, 10, n_draws)]
    results["Mean"] = np.mean(list(results.values()), axis=0)
    columns = [f"{n} labels: {who}" for n in (5, 10) for who in ("alone", "all rows", "LabelSpreading")]
    print_table(
        ["Accuracy, %", *columns], [[name, *(f"{x:.1f}" for x in row)] for name, row in results.items()]
    )


def accuracies(
    data: Data, y: np.ndarray, draw: int, peers: list[np.ndarray] | None, image: bool
) -> dict[str, float]:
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
    arguments.add_argument("--small", action="store_true", help="run the small tables instead")
    args = arguments.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    if args.small:
        print_small(args.data, args.draws)
        return
    columns, rows = ["default, labelled alone", "default", "image, labelled alone", "image", *PEERS], []
    for name in args.sets:
        data = open_set(args.data, name)
        peers = peer_rows(data) if data.image_shape and not args.no_peers else None
        means = pd.DataFrame(
            accuracies(data, few_of(data.y_train, 10, draw), draw, peers, not args.no_image)
            for draw in range(args.draws)
        ).mean()
        rows.append([name, *(f"{100 * means[key]:.2f}" if key in means else "" for key in columns)])
    print_table(["Accuracy, %", *columns], rows)


if __name__ == "__main__":
    main()
