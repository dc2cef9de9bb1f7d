"""The default and image presets against scikit-learn's SVC(C=10) on MNIST, all in this process."""

import numpy as np
from cells import classifier
from commands import HEADER, compare
from common import load, parser, print_table, timed
from sklearn.svm import SVC


def main() -> None:
    mnist = load(parser(__doc__).parse_args().data, "MNIST")
    models = {name: classifier(mnist, name, 0) for name in ("default", "image")} | {"SVC": SVC(C=10)}
    fit, predict = {}, {}
    for name, model in models.items():
        fit[name], _ = timed(model.fit, mnist.X_train, mnist.y_train)
        predict[name], labels = timed(model.predict, mnist.X_test)
        print(f"{name}: fitted in {fit[name]:.1f} s, {np.mean(labels == mnist.y_test):.2%} right", flush=True)
    rows = [
        compare("default, predict", predict["default"], predict["SVC"], "s", ">= 50"),
        compare("image, fit", fit["image"], fit["SVC"], "s", ">= 4"),
        compare("image, predict", predict["image"], predict["SVC"], "s", ">= 10"),
    ]
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
