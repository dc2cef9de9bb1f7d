"""What a table network's training chose and found, for its record."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rvfldl_dask._data.hashing import mix
from rvfldl_dask._method import Facts
from rvfldl_dask._stored import stored
from rvfldl_dask._tables.blending import HeldOutOutputs
from rvfldl_dask._tables.network import TableNetwork
from rvfldl_dask._tables.solving import SolvedRun
from rvfldl_dask._tasks.base import Task


@stored("table-facts")
@dataclass(frozen=True)
class TableFacts(Facts):
    """Sizes are those of one run; `gamma`, `eta` and `mu2` are those of the run with the largest share.

    Attributes
    ----------
    scaling : "log" if a heavy-tailed column was bent, and otherwise "standard"
    n_hidden, gamma, mu2 : the shared nodes' number, sharpness (in units of 1 / their variance) and penalty
    n_local_nodes, eta : the number and the penalty of the cells' nodes
    fold_scores : each run's score on the held-out rows that its metrics spared, cut into folds
    """

    n_hidden: int
    n_runs: int
    n_cells: int
    n_local_nodes: int
    views: Sequence[str]
    shares: Sequence[float]
    gamma: float
    eta: float
    dtype: str
    mu1: float | None
    mu2: float
    fold_scores: Sequence[Sequence[float | None]]
    held_out_samples: int
    round_errors: Sequence[float] = ()
    method: str = "table"


def table_facts(
    network: TableNetwork, solved: Sequence[SolvedRun], held_out: HeldOutOutputs, score: float, task: Task,
    n_folds: int,
) -> TableFacts:  # fmt: skip
    runs, leader = network.runs, int(np.argmax([run.share for run in network.runs]))
    member, folds = runs[leader].member, mix(held_out.hashes) % np.uint64(n_folds)
    fold_scores = []
    for run, outputs in zip(runs, held_out.outputs, strict=True):
        spared, scored = run.member.view.spares(held_out.hashes), held_out.scored(outputs)
        parts = (scored[spared & (folds == fold)] for fold in range(n_folds))
        fold_scores.append([task.score(part if len(part) else scored) for part in parts])
    variance = float(member.shared.centres.var(axis=0).sum())
    return TableFacts(
        n_components=network.n_components,
        scaling="log" if network.code.smooth.is_bent.any() else "standard",
        n_hidden=len(member.shared),
        n_runs=len(runs),
        n_cells=len(runs[0].cells),
        n_local_nodes=len(runs[0].cells.members),
        views=[run.member.view.name for run in runs],
        shares=[run.share for run in runs],
        gamma=variance / (1 + 2 * member.shared.metric.shape) or 1.0,
        eta=member.penalty,
        dtype=network.dtype,
        mu1=None if network.restorer is None else network.restorer.penalty,
        mu2=float(solved[leader].penalties[-1]),
        fold_scores=fold_scores,
        held_out_samples=len(held_out.rows),
        held_out=score,
    )
