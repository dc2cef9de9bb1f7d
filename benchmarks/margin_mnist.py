"""SVGDL and GEBDDL on all of MNIST, from a store on two Dask workers, beside LinearSVC on the pixels."""

from commands import add_work_flag, work_folder
from common import load, parser, print_table
from distributed import Client
from margin_protocol import models
from shifted_mnist import as_store
from sklearn.svm import LinearSVC


def main() -> None:
    command = parser(__doc__)
    add_work_flag(command)
    args = command.parse_args()
    mnist = load(args.data, "MNIST")
    peer = LinearSVC().fit(mnist.X_train / 255, mnist.y_train).score(mnist.X_test / 255, mnist.y_test)
    rows = [["LinearSVC", f"{peer:.2%}", ""]]
    cluster = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with work_folder(args.work) as work, Client(**cluster):
        store = as_store(mnist, len(mnist.X_train), work)
        for name, model in models().items():
            if model.lambda2:
                accuracy = model.fit(store).score(mnist.X_test, mnist.y_test)
                rows.append([name, f"{accuracy:.2%}", f"{100 * (accuracy - peer):+.2f}"])
    print_table(["Method", "Accuracy", "Points above LinearSVC (target >= -1)"], rows)


if __name__ == "__main__":
    main()
