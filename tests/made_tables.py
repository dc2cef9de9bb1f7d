"""Small generated tables, and limits under which they take each form of the table network."""

import numpy as np

from rvfldl_dask._tables.settings import TableLimits

_SMALL_CELLS = {
    "n_nodes": 200,
    "nodes_per_cell": 40,
    "cell_rows": 12,
    "nodes_per_task": 100,
    "held_out_rows": 100,
}
# For tables of some hundred rows: all rows are nodes; rows are kept and summed; only sums are kept.
FORMS = {
    "rows as nodes": TableLimits(**_SMALL_CELLS),
    "kept rows": TableLimits(node_rows=250, **_SMALL_CELLS),
    "kept sums": TableLimits(node_rows=250, kept_rows=300, **_SMALL_CELLS),
}
TABLE = {"method": "table", "n_runs": 2, "dtype": "float64", "random_state": 0}


def waves(n_rows, seed=0, noise=0.1):
    """Five columns, of which the last two don't matter, and a smooth target with a step."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 5))
    return X, np.sin(4 * X[:, 0] * X[:, 1]) + (X[:, 2] > 0.2) + noise * rng.standard_normal(n_rows)


def three_classes(n_rows, seed=0):
    X, y = waves(n_rows, seed)
    return X, np.digitize(y, [0.1, 0.9])
