"""Read `monotonic_cst`: the columns with which a model's outputs may only rise, or only fall."""

from collections.abc import Mapping, Sequence

import numpy as np

from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._stored import Array

Constraints = Mapping[str, int] | Sequence[int] | None


def monotone_signs(wanted: Constraints, source: Source) -> Array | None:
    """1, -1 or 0 for each column of the source; None if all are 0."""
    if wanted is None:
        return None
    schema, signs = source.schema, np.zeros(source.n_features, np.int8)
    if isinstance(wanted, Mapping):
        names = schema.feature_names or ()
        for name, sign in wanted.items():
            if name not in names:
                raise InputError(f"monotonic_cst names {name!r}, which is not among the data's features")
            signs[names.index(name)] = sign
    elif len(wanted) == (n_given := np.count_nonzero(schema.kinds != "derived")):
        signs[:n_given] = wanted
    else:
        raise InputError(f"monotonic_cst has {len(wanted)} entries, and the data {n_given} features")
    for column in np.flatnonzero((signs != 0) & (schema.kinds != "number")).tolist():
        raise InputError(
            f"monotonic_cst needs numbers, and {schema.column(column)} is a {schema.kinds[column]}"
        )
    if not signs.any():
        return None
    require_one_output(source)
    return signs


def require_one_output(source: Source) -> None:
    if source.n_outputs != (1 if source.classes is None else 2):
        found = f"{source.n_outputs} {'targets' if source.classes is None else 'classes'}"
        raise InputError(f"monotonic_cst needs one target or two classes, and the data has {found}")
