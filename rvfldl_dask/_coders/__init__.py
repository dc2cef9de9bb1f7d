"""Step 2: the coders, which turn a scaled sample y into its code x. Each has a folder of its own."""

from rvfldl_dask._coders.base import CoderSpec
from rvfldl_dask._coders.horseshoe import HorseshoeSpec
from rvfldl_dask._coders.patch import PatchSpec
from rvfldl_dask._coders.sparse import SparseSpec

CODERS: dict[str, type[CoderSpec]] = {"horseshoe": HorseshoeSpec, "sparse": SparseSpec, "patch": PatchSpec}
