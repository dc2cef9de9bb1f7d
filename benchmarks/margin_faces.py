"""Accuracy of SVGDL and GEBDDL under the published protocols: Cropped Yale B (5 splits) and AR."""

from typing import Any

import numpy as np
from common import Data, parser, print_table
from margin_protocol import AR_ATOMS, PUBLISHED, YALE_ATOMS, ar, models, yale


def accuracy(model: Any, data: Data, n_atoms: int) -> float:
    model.set_params(n_components=n_atoms).fit(data.X_train, data.y_train)
    return 100 * model.score(data.X_test, data.y_test)


def main() -> None:
    folder = parser(__doc__).parse_args().data
    splits, ar_faces, rows = [yale(folder, split) for split in range(5)], ar(folder), []
    for refit in (True, False):
        for name, model in models(**PUBLISHED, refit=refit).items():
            if refit or model.lambda2:
                scores = [accuracy(model, split, YALE_ATOMS) for split in splits]
                on_yale = f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}"
                rows.append([name, refit, on_yale, f"{accuracy(model, ar_faces, AR_ATOMS):.2f}"])
    print_table(["Method", "refit", "Yale B, % (target 96.0)", "AR, % (target 92.8)"], rows)


if __name__ == "__main__":
    main()
