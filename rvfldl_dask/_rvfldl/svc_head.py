"""Train the svc head on every row's code against the averaged dictionary."""

from dataclasses import replace
from typing import Any

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition, join
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import job
from rvfldl_dask._method import Training
from rvfldl_dask._rvfldl.held_out import HeldOut
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._rvfldl.recoding import recoder
from rvfldl_dask._rvfldl.settings import NetworkSettings
from rvfldl_dask._rvfldl.svc import SupportVectors, fit_svc
from rvfldl_dask._tasks.base import Task

_CALIBRATION_ROWS = 3000


def _recode(rows: Block, network: Network, task: Task, settings: NetworkSettings) -> Block:
    assert network.recoder is not None
    rows = task.weighted(rows).weighing()
    labels = rows.labels if settings.svc_label_codes else None
    return replace(rows, X=network.recoder.encode(network.scaler.apply(rows.X), labels))


def _recode_partition(partition: Partition, *how: Any) -> list[Block]:
    return [_recode(block, *how) for block in partition.blocks()]


def _fit(n_classes: int, settings: NetworkSettings, *parts: list[Block]) -> SupportVectors | None:
    codes = join(block for part in parts for block in part)
    if codes.labels is None or len(np.unique(codes.labels)) < 2:
        return None
    options = (settings.svc_C, settings.svc_degree, settings.svc_coef0)
    return fit_svc(codes.X, codes.labels, codes.weights, n_classes, *options)


def _cross_validate(rows: Block, part: int, network: Network, task: Task, settings: NetworkSettings) -> Block:
    scored = np.arange(len(rows)) % 3 == part
    svc = _fit(task.n_outputs, settings, [_recode(rows[~scored], network, task, settings)])
    if svc is None or not scored.any():
        return replace(rows[scored], X=np.zeros((scored.sum(), task.n_outputs)))
    return replace(rows[scored], X=replace(network, svc=svc).scores(rows.X[scored]))


def add_svc_head(
    network: Network, training: Training, held_out: HeldOut, settings: NetworkSettings
) -> tuple[Network, Block]:
    """Return the model with its SVC, and scores for held-out rows.

    That SVC has seen every row, so the scores come from smaller ones, cross-validated on a sample. On large
    data they err on the side of caution.
    """
    assert network.dictionary is not None
    coder = recoder(network.dictionary, network.head, settings.mu3, settings.first_eta).shortened()
    network, task, executor = replace(network, recoder=coder), training.task, training.executor
    bare = replace(network, nodes=(), dictionary=None, head=None)
    sample = join(held_out.rows)[:_CALIBRATION_ROWS]
    codes = training.source.jobs("recode-rows", _recode_partition, executor, bare, task, settings)
    checks = [job("calibrate-svc", _cross_validate, sample, part, bare, task, settings) for part in range(3)]
    svc, *scored = executor.run(
        [job("fit-svc", _fit, task.n_outputs, settings, *codes), *checks], "Fitting the SVC"
    )
    if svc is None:
        raise InputError("the svc head needs rows of positive weight in more than one class")
    return replace(network, svc=svc), join(scored)
