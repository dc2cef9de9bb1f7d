"""The training rows that a model holds, as they are or in a form from which they can be decoded."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._coders.horseshoe.coder import HorseshoeCoder
from rvfldl_dask._data.hashing import ranks_in_class, row_hashes
from rvfldl_dask._export.means import FEWEST_ROWS
from rvfldl_dask._margin.model import MarginModel
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.partly_labelled import GraphClassifier, GraphState, supervised_part, supervised_state
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._rvfldl.nodes import RbfNodes
from rvfldl_dask._rvfldl.recoding import Recoder
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.network import TableNetwork
from rvfldl_dask._tables.state import TableState
from rvfldl_dask._tasks.base import Predictor


@dataclass(frozen=True)
class HeldRows:
    """Distinct rows, shuffled. Up to ten equal ones count, if their targets differ or the split `repeats`.

    Attributes
    ----------
    state : a table network's, if it has every row with its target
    real : rows as they were learned, which alone can show that a level is common
    X : those; or the decoded rows, or an anchor graph's sample, if they are more
    n_learned : about how many such rows the model has learned
    """

    state: TableState | None
    real: Array
    X: Array
    n_learned: int

    @classmethod
    def of(cls, model: FittedModel) -> "HeldRows":
        kept = model.kept().state if model.kept else None
        state = kept and supervised_state(kept)
        network, background = supervised_part(model.predictor), model.profile.background
        found = [sample.rows.weighing().X for sample in (state and state.sample, background) if sample]
        found += [network.centres] if isinstance(network, TableNetwork) else []
        real = np.concatenate(found or [np.zeros((0, model.input_schema.n_features))])
        real = _distinct(real, model.schema.n_features)
        n_learned, sample = (
            model.record.n_samples,
            state.sample if isinstance(state, TableState) else background,
        )
        if sample and len(sample) < sample.size:  # it has every row, with the weight of its copies
            real, weights = sample.rows.X, sample.rows.weights
            if model.split.repeats:
                copies = np.rint(weights * n_learned / weights.sum())
                real = real.repeat(copies.clip(1, FEWEST_ROWS).astype(np.intp), axis=0)
            real = _distinct(real, model.schema.n_features, FEWEST_ROWS)
            n_learned = len(real)
        unlabelled = [kept.all_rows.rows.X] if isinstance(kept, GraphState) and kept.all_rows else []
        X = max([real, *unlabelled, *decoded_rows(model.predictor)], key=len)
        whole = state if isinstance(state, TableState) and state.frozen is None else None
        return cls(whole, real, X, n_learned + model.record.facts.n_unlabelled)


def _distinct(X: Array, n_columns: int | None = None, most_copies: int = 1) -> Array:
    """By their first columns. Those derived from texts may differ between copies."""
    hashes = row_hashes(X[:, :n_columns], exact=True)
    order = np.argsort(hashes, kind="stable")
    return X[order[ranks_in_class(hashes[order]) < most_copies]]


def decoded_rows(predictor: Predictor) -> list[Array]:
    """The rows that atoms, centres and anchors stand for, as far as their coding can be undone."""
    if isinstance(predictor, GraphClassifier):
        graph, found = predictor.anchors, decoded_rows(predictor.supervised)
        if graph.coder is None:
            # Anchors may all have length 1, and nodes that are solved on them must meet other lengths too.
            lengths = np.random.default_rng(0).lognormal(0, 0.2, (len(graph), 1))
            found.append(graph.scaler.undo(graph.mean + lengths * graph.anchors @ graph.directions.T))
        return found
    if isinstance(predictor, MarginModel):
        return [predictor.scaler.undo(predictor.atoms)]
    if not isinstance(predictor, Network) or not isinstance(
        coder := predictor.coder, HorseshoeCoder | Recoder
    ):
        return []
    found = [coder.restoring_atoms(predictor.dictionary).astype(np.float64)]
    centres = [nodes.centres + nodes.origin for nodes in predictor.nodes if isinstance(nodes, RbfNodes)]
    if centres and isinstance(coder, HorseshoeCoder):
        embedding = coder.projection.astype(np.float64) @ coder.metric
        found.append(_distinct(np.concatenate(centres)) @ np.linalg.pinv(embedding, 1e-4))
    return [predictor.scaler.undo(rows) for rows in reversed(found)]
