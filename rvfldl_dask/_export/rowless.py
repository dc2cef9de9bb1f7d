"""The model that a default export holds, which has no training row, and how well it does."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.hashing import row_hashes
from rvfldl_dask._data.partitions import ArrayRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._export.hyperplanes import Hyperplanes
from rvfldl_dask._export.imitation import (
    MOST_ROWS,
    masked_link,
    members_at_means,
    plain_imitation,
    table_imitation,
)
from rvfldl_dask._export.masking import masked_code, masked_scaler
from rvfldl_dask._export.means import FEWEST_ROWS
from rvfldl_dask._export.rows import HeldRows
from rvfldl_dask._export.scores import HeldOutScores
from rvfldl_dask._margin.model import MarginModel
from rvfldl_dask._method import Training
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.partly_labelled import supervised_part
from rvfldl_dask._model.validation import Recent
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.drawing import code_for_no_cells
from rvfldl_dask._tables.method import TableMethod
from rvfldl_dask._tables.network import TableNetwork
from rvfldl_dask._tables.settings import TableSettings
from rvfldl_dask._tables.state import TableState
from rvfldl_dask._tasks.base import Predictor, Supervised, Task
from rvfldl_dask._tasks.classification import Classification

_MOST_SOLVED_ROWS, _DRAWN_LABELS = 200_000, 20_000
_LITTLE = 0.01  # of the model's squared error. A file that strays by less keeps the model's calibration.


def without_rows(model: FittedModel) -> tuple[FittedModel, HeldOutScores]:
    """The same model gives the same result. Its noise is seeded by the rows, so no outsider can repeat it."""
    rows, network = HeldRows.of(model), supervised_part(model.predictor)
    if rows.n_learned < 3 * FEWEST_ROWS or (
        len(rows.X) < FEWEST_ROWS and not isinstance(network, MarginModel)
    ):
        raise InputError(
            f"the model cannot be exported without its training rows: it has learned {rows.n_learned:,} "
            f"distinct rows and holds {len(rows.X):,}, too few to take means of. Train it again, on more; or "
            "export the rows too, with --exact (exact=True in Python, onnx_exact = true in a config)"
        )
    rng, state = np.random.default_rng(row_hashes(rows.X[:64], exact=True)), rows.state
    if isinstance(model.predictor, TableNetwork) and state is not None:
        predictor, task, scores = _solved_again(model, model.predictor, state, rows, rng)
    else:
        predictor, task, scores = _imitated(model, rows, rng)
    if isinstance(predictor, TableNetwork):  # nodes at means overlap, and their weights cancel beyond float32
        predictor = replace(predictor, centres=predictor.centres[:0], dtype="float64")
    return replace(model, predictor=predictor, task=task, kept=None), scores


def _solved_again(
    model: FittedModel, network: TableNetwork, state: TableState, rows: HeldRows, rng: np.random.Generator
) -> tuple[Predictor, Task, HeldOutScores]:
    """From the rows and their targets, just as the model was solved and judged."""
    assert model.kept is not None
    feature_map, block = state.feature_map, state.sample.rows
    source = Source.of_rows(
        ArrayRows(block.X, block.labels, model.classes, block.weights), model.input_schema
    )
    training = Training(source, model.kept().task, LocalExecutor(), split=model.split)
    settings = TableSettings.of({**model.spec.params, "seed": model.record.seed, "fit_dictionary": False})

    def solved(state: TableState, n_runs: int) -> tuple[Predictor, Task, float]:
        trained = TableMethod(replace(settings, n_runs=n_runs)).solve_again(training, state)
        task, scored = trained.task, trained.scored
        assert scored is not None
        if (recent := Recent.of(scored, trained.backtest, task)).parts:
            task, scored = recent.calibrating(task)
        return trained.predictor, task, task.score(scored)

    stated = model.record.facts.held_out
    if model.record.n_updates and model.split.is_ordered:  # it states its latest batches' score
        stated = solved(state, len(network.runs))[2]
    code = masked_code(code_for_no_cells(feature_map, state.sample, training.task), rows.real)
    members = members_at_means(network, code, rows, rng)
    feature_map = replace(feature_map, code=code, members=members, link=masked_link(network, code, rows))
    state = replace(state, feature_map=feature_map, sample=state.sample.cut(_MOST_SOLVED_ROWS))
    predictor, task, score = solved(state, len(members))
    return predictor, task, HeldOutScores(task.held_out_metric, score, stated, f"on {model.split.words}")


def _imitated(
    model: FittedModel, rows: HeldRows, rng: np.random.Generator
) -> tuple[Predictor, Task, HeldOutScores]:
    """From the model's own outputs, since it keeps too few of its targets."""
    network, X = supervised_part(model.predictor), rows.X[:MOST_ROWS]
    graph = None
    if network is not model.predictor:  # an anchor graph's scores differ too little to be imitated
        assert isinstance(model.task, Classification)
        graph = partial(model.task.probabilities, model.predictor)
    predictor: Predictor
    if isinstance(network, MarginModel):
        planes = Hyperplanes.of(network).sketched(rows.n_learned // FEWEST_ROWS, rng)
        planes = replace(planes, scaler=masked_scaler(network.scaler, rows.real))
        predictor = cast(Predictor, planes)  # a file needs only its scores
        scores = predictor.scores(X)
    elif isinstance(network, TableNetwork):
        predictor, scores = table_imitation(network, graph, rows, rng).solve(X)
    else:
        assert isinstance(network, Network)
        predictor, scores = plain_imitation(network, graph or network.scores, rows, rng).solve(X)
    return predictor, *_judged(model, X, scores, rng)


def _judged(
    model: FittedModel, X: Array, scores: Array, rng: np.random.Generator
) -> tuple[Task, HeldOutScores]:
    """The task and the held-out score of a predictor that gave these scores for rows that it left out.

    The model has learned those rows, so their own labels would flatter whatever imitates it. New labels are
    drawn from what it predicts, and what the predictor loses on them is added to the model's held-out error.
    """
    task, stated = model.task, model.record.facts.held_out
    assert isinstance(task, Supervised)
    places = np.arange(max(_DRAWN_LABELS // task.n_outputs, len(X))) % len(X)
    taught = task.simulated(Block(model.predictor.scores(X), None, np.ones(len(X)))[places], rng)
    scored, calibrated = replace(taught, X=scores[places]), task
    errors = np.asarray(taught.X - task.targets(taught.labels))
    if np.square(scored.X - taught.X).sum() > _LITTLE * np.square(errors).sum():
        calibrated = task.calibrated(scored)
    score, power = None, 2 if task.held_out_metric == "rmse" else 1
    if stated is not None:
        loss = calibrated.score(scored) ** power - task.score(taught) ** power
        score = max(stated**power + loss, 0.0) ** (1 / power)
    how = (
        f"on {model.record.validation.split}; the file's is estimated from how it differs on {len(X):,} rows"
    )
    return calibrated, HeldOutScores(task.held_out_metric, score, stated, how)
