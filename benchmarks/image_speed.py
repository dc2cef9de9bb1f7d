"""Time the image preset and scikit-learn's SVC(C=10) on the same images, in one run."""

import numpy as np
from cells import classifier
from common import load, parser, print_table, timed
from sklearn.svm import SVC


def main() -> None:
    command = parser(__doc__)
    command.add_argument("--set", default="MNIST", help="the data set (default: MNIST)")
    args = command.parse_args()
    data = load(args.data, args.set)
    rows, times = [], []
    for name, model in (("image", classifier(data, "image", 0)), ("SVC(C=10)", SVC(C=10))):
        fit, _ = timed(model.fit, data.X_train, data.y_train)
        predict, labels = timed(model.predict, data.X_test)
        times.append(np.array([fit, predict]))
        rows.append((name, f"{fit:.1f} s", f"{predict:.2f} s", f"{100 * np.mean(labels == data.y_test):.2f}"))
    rows.append(("ratio", *(f"{ratio:.1f} x" for ratio in times[1] / times[0]), ""))
    print_table((args.set, "fit", "predict", "accuracy"), rows)


if __name__ == "__main__":
    main()
