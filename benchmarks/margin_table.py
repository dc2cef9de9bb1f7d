"""SVGDL and GEBDDL at their defaults beside RVFLDL: test accuracy and the time of `fit`."""

from common import load, parser, print_table, timed
from margin_protocol import models

from rvfldl_dask import RVFLDLClassifier

DATA_SETS = ("YaleB_54x48", "AR_eigenfaces", "USPS", "COIL100")


def main() -> None:
    command = parser(__doc__)
    command.add_argument("--lambda2", type=float, help="in place of the default")
    args = command.parse_args()
    data_sets, rows = [load(args.data, name) for name in DATA_SETS], []
    compared = models() if args.lambda2 is None else models(lambda2=args.lambda2)
    for name, model in {**compared, "RVFLDL": RVFLDLClassifier(random_state=0)}.items():
        rows.append([name])
        for data in data_sets:
            seconds, _ = timed(model.fit, data.X_train, data.y_train)
            rows[-1].append(f"{model.score(data.X_test, data.y_test):.2%}, {seconds:.1f} s")
    print_table(["Method", *DATA_SETS], rows)


if __name__ == "__main__":
    main()
