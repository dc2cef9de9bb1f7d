"""The time of `fit` on Cropped Yale B, beside dictlearn's LC-KSVD with the same 380 atoms and 10 rounds."""

from common import parser, print_table, timed
from dictlearn.classification import LCDLClassifier
from margin_protocol import PUBLISHED, YALE_ATOMS, models, yale


def main() -> None:
    data = yale(parser(__doc__).parse_args().data, 0)
    # dictlearn's defaults are slower and barely beat chance here; these were chosen on the training rows.
    peer = LCDLClassifier(
        10, alpha=1e-3, beta=1e-4, n_nonzero_coefs=10, init_method="trained", random_state=0
    )
    compared = {"LC-KSVD": peer, **models(**PUBLISHED, n_components=YALE_ATOMS, tol=0)}
    del compared["lambda2 = 0"]
    # The best of three, so that imports and compilation count for nobody.
    seconds = {
        name: min(timed(model.fit, data.X_train, data.y_train)[0] for _ in range(3))
        for name, model in compared.items()
    }
    rows = [
        [
            name,
            f"{model.score(data.X_test, data.y_test):.2%}",
            f"{seconds[name]:.2f}",
            f"{seconds['LC-KSVD'] / seconds[name]:.2f}",
        ]
        for name, model in compared.items()
    ]
    print_table(["Method", "Accuracy", "fit, s", "Speed-up (target > 1)"], rows)


if __name__ == "__main__":
    main()
