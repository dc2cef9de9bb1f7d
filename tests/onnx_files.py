"""A table with every kind of column, and its rows as an ONNX file takes them."""

import numpy as np
import pandas as pd


def shop(n_rows, seed=0):
    """A table with every kind of column and of gap, and a target that follows most of them."""
    rng = np.random.default_rng(seed)
    colour, town, hours = (rng.integers(size, size=n_rows) for size in (4, 110, 5000))
    size = np.where(rng.random(n_rows) < 0.2, np.nan, rng.lognormal(0, 2, n_rows))
    when = pd.Series(pd.Timestamp("1969-11-01") + pd.to_timedelta(hours, "h"))
    frame = pd.DataFrame(
        {
            "colour": np.array(["red", "vert pâle", "7", None])[colour],
            "size in m²": size,
            "town": [f"town {number}" for number in town],
            "when": when.where(rng.random(n_rows) < 0.9),
            "member": rng.random(n_rows) < 0.3,
            "ticket": [f"T{seed}-{number}" for number in range(n_rows)],
        }
    )
    y = colour + np.nan_to_num(np.log(size) / 2, nan=2) + (hours % 24 > 15) + town % 2 + frame["member"]
    return frame, y.to_numpy() + 0.3 * rng.standard_normal(n_rows)


def feed(X):
    if not isinstance(X, pd.DataFrame):
        return {"X": np.asarray(X, np.float32)}
    columns = {}
    for name, column in X.items():
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        values = column.astype(float) if column.dtype.kind in "biuf" else column.fillna("")
        columns[name if isinstance(name, str) else f"x{name}"] = values.to_numpy()[:, None]
    return columns
