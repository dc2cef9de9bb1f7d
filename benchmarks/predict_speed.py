"""`predict` on MNIST's 10,000 test rows: the default preset against scikit-learn's SVC(C=10).

The SVC takes minutes to fit, so it is kept in the --work folder; only `predict` is timed.
"""

import joblib
import numpy as np
from commands import HEADER, add_work_flag, compare, work_folder
from common import load, parser, print_table, timed
from sklearn.svm import SVC

from rvfldl_dask import RVFLDLClassifier


def main() -> None:
    arguments = parser(__doc__)
    add_work_flag(arguments)
    args = arguments.parse_args()
    mnist = load(args.data, "MNIST")
    with work_folder(args.work) as work:
        kept = work / "svc.joblib"
        if not kept.exists():
            joblib.dump(SVC(C=10, cache_size=2000).fit(mnist.X_train / 255, mnist.y_train), kept)
        peer = joblib.load(kept)
    fit_seconds, model = timed(RVFLDLClassifier(random_state=0).fit, mnist.X_train, mnist.y_train)
    seconds, ours = timed(model.predict, mnist.X_test)
    peer_seconds, theirs = timed(peer.predict, mnist.X_test / 255)
    accuracy, peer_accuracy = (np.mean(labels == mnist.y_test) for labels in (ours, theirs))
    print(f"The default preset took {fit_seconds:.1f} s to fit.")
    measure = f"predict ({accuracy:.2%}) / SVC(C=10) ({peer_accuracy:.2%})"
    print_table(HEADER, [compare(measure, seconds, peer_seconds, "s", ">= 50")])


if __name__ == "__main__":
    main()
