"""The sparse coder on a dictionary that the caller already has."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array
from sklearn.utils.validation import check_array

from rvfldl_dask._coders.sparse.coder import SparseCoder, sparse_coder, with_fitted_cost
from rvfldl_dask._errors import InputError
from rvfldl_dask._model.applying import apply_to_matrix
from rvfldl_dask._model.parameters import check_parameters
from rvfldl_dask._stored import Array


def _encode(coder: SparseCoder, factors: Array, X: Array) -> csr_array:
    return coder.encode_sparse(X) @ diags_array(factors)


def sparse_encode(
    X: Any, dictionary: Any, *, max_nonzero: int | None = None, noise: float | str = "auto"
) -> csr_array:
    """Find sparse codes such that X is about codes @ dictionary.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    dictionary : array of shape (n_components, n_features)
        The atoms as rows, of any length.
    max_nonzero : int or None
        The most atoms in a code.
    noise : float or "auto"
        The noise's standard deviation, at which a code stops. "auto" estimates it for each row; with
        `max_nonzero` too, rows from all over X decide whether codes stop at the noise or use the cap.

    Returns
    -------
    CSR array of shape (n_samples, n_components)
    """
    check_parameters({"max_nonzero": max_nonzero, "noise": noise})
    X = check_array(X, dtype=[np.float64, np.float32], input_name="X")
    atoms = check_array(dictionary, dtype=np.float64, input_name="dictionary")
    if atoms.shape[1] != X.shape[1]:
        raise InputError(f"X has {X.shape[1]} features, the atoms {atoms.shape[1]}; atoms must be rows")
    lengths = np.linalg.norm(atoms, axis=1)
    factors = np.divide(1, lengths, out=np.zeros(len(atoms)), where=lengths > 0).astype(X.dtype)
    coder = sparse_coder(atoms, max_nonzero, noise)
    coder = with_fitted_cost(coder.with_atoms(coder.atoms.astype(X.dtype)), X[:: max(1, len(X) // 256)])
    return apply_to_matrix(partial(_encode, coder, factors), X)
