"""MNIST as ten appended batches: the accuracy, and in float64 the distance from summing all at once."""

import shutil
from pathlib import Path

import numpy as np
from commands import rvfldl, work_folder
from common import Data, load, parser, print_table
from sklearn.base import clone

from rvfldl_dask import RVFLDLClassifier
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._model.training import learn_more
from rvfldl_dask.storage import write_blocks


def with_defaults(mnist: Data, work: Path) -> list[list[str]]:
    store, models = work / "store", [work / f"model-{number}" for number in range(10)]
    for number, rows in enumerate(np.split(np.arange(len(mnist.y_train)), 10)):
        np.savez(batch := work / f"{number}.npz", X=mnist.X_train[rows], y=mnist.y_train[rows])
        rvfldl("ingest", batch, store, "--append")
        if number:
            rvfldl("update", models[number - 1], store, models[number])
            shutil.rmtree(models[number - 1])
        else:
            rvfldl("train", store, models[0])
    np.savez(work / "test.npz", X=mnist.X_test, y=mnist.y_test)
    accuracy = rvfldl("evaluate", models[-1], work / "test.npz", "--json").summary["accuracy"]
    return [["Accuracy with defaults", f"{accuracy:.2%}", ">= 97.8%"]]


def in_float64(mnist: Data, work: Path) -> list[list[str]]:
    """With L = 1000, and the rows ordered so that only the last batch has nines."""
    model = RVFLDLClassifier(n_hidden=1000, dtype="float64", random_state=0)
    for rows in np.split(np.argsort(mnist.y_train == 9, kind="stable"), 10):
        store = write_blocks(work / "nines-last", [(mnist.X_train[rows], mnist.y_train[rows])], append=True)
        model.partial_fit(store)
    whole = Source.of_store(store)
    once = clone(model)._adopt(learn_more(model._model, model._spec(), whole, 0.0, LocalExecutor()))
    distance = np.abs(model.decision_function(mnist.X_test) - once.decision_function(mnist.X_test)).max()
    recall = np.mean(model.predict(mnist.X_test[mnist.y_test == 9]) == 9)
    return [
        ["Largest difference of a test score from summing all rows at once", f"{distance:.1e}", "<= 1e-6"],
        ["Recall of the class that came last", f"{recall:.2%}", ""],
    ]


def main() -> None:
    mnist = load(parser(__doc__).parse_args().data, "MNIST")
    with work_folder(None) as work:
        print_table(["Measure", "Measured", "Target"], in_float64(mnist, work) + with_defaults(mnist, work))


if __name__ == "__main__":
    main()
