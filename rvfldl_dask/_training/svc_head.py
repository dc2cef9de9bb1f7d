"""Train the svc head on every row's code against the averaged dictionary."""

from dataclasses import replace
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Held, job
from rvfldl_dask._maths.network import Network
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.recoding import recoder
from rvfldl_dask._maths.rows import Block, Span, join
from rvfldl_dask._maths.svc import SupportVectors, fit_svc
from rvfldl_dask._training.scoring import HeldOut
from rvfldl_dask._training.settings import Settings
from rvfldl_dask._training.source import Portions

_CALIBRATION_ROWS = 3000


def _recode(rows: Block, network: Network, class_weights: Array, settings: Settings) -> Block:
    assert network.recoder is not None
    rows = replace(rows, weights=rows.weights * class_weights[rows.labels])
    rows = rows[rows.weights > 0]
    labels = rows.labels if settings.svc_label_codes else None
    return replace(rows, X=network.recoder.encode(network.scaler.apply(rows.X), labels))


def _recode_span(
    span: Span, factor: float, network: Network, weights: Array, settings: Settings
) -> list[Block]:
    return [_recode(block, network, weights * factor, settings) for block in span.blocks()]


def _fit(n_classes: int, settings: Settings, *parts: list[Block]) -> SupportVectors | None:
    codes = join(block for part in parts for block in part)
    if codes.labels is None or len(np.unique(codes.labels)) < 2:
        return None
    options = (settings.svc_C, settings.svc_degree, settings.svc_coef0)
    return fit_svc(codes.X, codes.labels, codes.weights, n_classes, *options)


def _cross_validate(rows: Block, part: int, network: Network, weights: Array, settings: Settings) -> Array:
    scored = np.arange(len(rows)) % 3 == part
    svc = _fit(len(weights), settings, [_recode(rows[~scored], network, weights, settings)])
    if svc is None or not scored.any():
        return np.zeros((scored.sum(), len(weights)))
    return replace(network, svc=svc).scores(rows.X[scored])


def add_svc_head(
    network: Network,
    rows: Portions,
    held_out: HeldOut,
    class_weights: Array,
    settings: Settings,
    executor: Executor,
) -> tuple[Network, dict[str, Any]]:
    """Return the model with its SVC.

    That SVC has seen every row, so the temperature and the held-out accuracy come from smaller ones,
    cross-validated on a sample. On large data both err on the side of caution.
    """
    assert network.dictionary is not None
    coder = recoder(network.dictionary, network.classifier, settings.mu3, settings.first_eta).shortened()
    network = replace(network, recoder=coder)
    shared = Held(replace(network, nodes=(), dictionary=None, classifier=None), "recoder")
    spans = rows.spans(executor.slots)
    codes = [job("recode-rows", _recode_span, *span, shared, class_weights, settings) for span in spans]
    sample = join(held_out.rows)[:_CALIBRATION_ROWS]
    checks = [
        job("calibrate-svc", _cross_validate, sample, part, shared, class_weights, settings)
        for part in range(3)
    ]
    svc, *scores = executor.run(
        [job("fit-svc", _fit, len(class_weights), settings, *codes), *checks], "Fitting the SVC"
    )
    if svc is None:
        raise InputError("the svc head needs rows of positive weight in more than one class")
    outputs, sample = np.concatenate(scores), join(sample[part::3] for part in range(3))
    report = {"held_out_accuracy": held_out.score(outputs, sample), "held_out_samples": len(sample)}
    return replace(network, svc=svc, temperature=held_out.temperature(outputs, sample)), report
