"""Inverse Cholesky factors and products with them, without the GIL. All arrays here are C-ordered.

Where a factor meets hundreds of columns, multiplying by its inverse is faster than solving, and the inverse
also gives the leverages.
"""

import numpy as np

from rvfldl_dask._linalg.lapack import call
from rvfldl_dask._stored import Array


def inverse_factor(matrix: Array) -> Array:
    """The lower triangular T with T' T = matrix^-1. Reads the lower triangle, and may overwrite it."""
    matrix, size = np.ascontiguousarray(matrix), len(matrix)
    if not size:
        return matrix
    # Fortran sees the transpose, and so an upper triangle.
    if call("potrf", matrix.dtype, b"U", size, matrix.T, size, 0):
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    call("trtri", matrix.dtype, b"U", b"N", size, matrix.T, size, 0)
    if size > 1:
        call("laset", matrix.dtype, b"L", size - 1, size - 1, 0.0, 0.0, matrix.reshape(-1)[1:], size)
    return matrix


def multiply_in_place(lower: Array, right: Array, transposed: bool = False) -> Array:
    """Overwrite `right` with lower @ right, or with lower' @ right."""
    size, columns = right.shape
    if right.size:
        form = b"T" if transposed else b"N"
        call("trmm", right.dtype, b"R", b"U", form, b"N", columns, size, 1.0, lower.T, size, right.T, columns)
    return right


def whiten_in_place(rows: Array, lower: Array) -> Array:
    """Overwrite `rows` with rows @ lower'."""
    n_rows, size = rows.shape
    if rows.size:
        call("trmm", rows.dtype, b"L", b"U", b"T", b"N", size, n_rows, 1.0, lower.T, size, rows.T, size)
    return rows
