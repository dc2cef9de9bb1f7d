"""The peers of the reproduction. Each takes a data set and a seed, and returns its test predictions."""

import numpy as np
from common import Data
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, ShuffleSplit, StratifiedShuffleSplit
from sklearn.preprocessing import normalize
from sklearn.svm import SVC


def svc(data: Data, seed: int) -> np.ndarray:
    """An rbf SVC on raw pixels. It has no use for the seed."""
    return SVC(C=10).fit(data.X_train, data.y_train).predict(data.X_test)


def nystroem(data: Data, seed: int) -> np.ndarray:
    """4000 rbf centres on rows of unit length, and a ridge whose penalty is validated on training rows."""
    train, test = (normalize(X.astype(np.float32)) for X in (data.X_train, data.X_test))
    gamma = 1 / float(train.var(axis=0).sum())
    mapping = Nystroem(gamma=gamma, n_components=min(4000, len(train)), random_state=seed).fit(train)
    features = mapping.transform(train)
    split = ShuffleSplit(1, test_size=0.2, train_size=min(8000, int(0.8 * len(train))), random_state=seed)
    search = GridSearchCV(RidgeClassifier(), {"alpha": [0.001, 0.01, 0.1]}, cv=split)
    return search.fit(features, data.y_train).predict(mapping.transform(test))


def kernel_ksvd(data: Data, seed: int) -> np.ndarray:
    """A dictionary for each class under a polynomial kernel of degree 4; the least residual wins."""
    from dictlearn import KernelDictionaryLearning

    train, test = (normalize(X.astype(np.float64)) for X in (data.X_train, data.X_test))
    classes, errors = np.unique(data.y_train), []
    for label in classes:
        rows = train[data.y_train == label]
        n_atoms = max(1, int(0.6 * len(rows)))
        options = {"kernel": "poly", "degree": 4, "gamma": 1, "coef0": 0, "max_iter": 10}
        model = KernelDictionaryLearning(
            n_atoms, n_nonzero_coefs=min(5, n_atoms), random_state=seed, **options
        )
        model.fit(rows)
        # dictlearn forms the kernel among all the rows that it is given, so they go in small parts.
        parts = np.array_split(test, -(-len(test) // 250))
        errors.append(np.concatenate([model.reconstruction_error(part) for part in parts]))
    return classes[np.argmin(errors, axis=0)]


def lc_ksvd(data: Data, seed: int) -> np.ndarray:
    """Label-consistent K-SVD from trained class dictionaries, with up to 45 atoms a class.

    It takes the better on training rows of a setting for digits and that of margin_speed.py, for faces.
    """
    from dictlearn.classification import LCDLClassifier

    train, test = (normalize(X.astype(np.float64)) for X in (data.X_train, data.X_test))
    n_atoms = int(np.clip(np.bincount(data.y_train).min() // 2, 1, 45))
    model = LCDLClassifier(n_atoms, init_method="trained", init_iter=5, max_iter=5, random_state=seed)
    settings = [
        {"alpha": [alpha], "beta": [beta], "n_nonzero_coefs": [min(nonzeros, n_atoms)]}
        for alpha, beta, nonzeros in ((0.1, 0.1, 5), (1e-3, 1e-4, 10))
    ]
    search = GridSearchCV(model, settings, cv=StratifiedShuffleSplit(1, test_size=0.2, random_state=seed))
    return search.fit(train, data.y_train).predict(test)


CONTROLS = {"svc": svc, "nystroem": nystroem, "kernel-ksvd": kernel_ksvd, "lc-ksvd": lc_ksvd}
