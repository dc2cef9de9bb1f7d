"""Training from start to end, and learning more rows with the same random map."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvfldl_dask._execution.jobs import Executor, Held, Job, job
from rvfldl_dask._maths.network import Network
from rvfldl_dask._maths.parts import Array, stored
from rvfldl_dask._maths.sample import Sample
from rvfldl_dask._maths.sums import FoldSums
from rvfldl_dask._training import classes as class_rules
from rvfldl_dask._training.drawing import RandomMap, draw_map
from rvfldl_dask._training.listing import alternate
from rvfldl_dask._training.plan import Plan
from rvfldl_dask._training.scoring import HeldOut, keep_held_out
from rvfldl_dask._training.settings import Settings, Sizes, candidates, choose_sizes, first_dtype
from rvfldl_dask._training.solving import find_penalties, members, solve
from rvfldl_dask._training.source import Portions, Source, by_batch
from rvfldl_dask._training.stopwatch import Stopwatch
from rvfldl_dask._training.summing import Recipe, Resumable, sum_rows
from rvfldl_dask._training.survey import Survey, first_survey, held_out_size, survey
from rvfldl_dask._training.svc_head import add_svc_head
from rvfldl_dask._version import __version__

_MANY_COPIES = 8


@stored("training-state")
@dataclass(frozen=True)
class State:
    """What an update needs: the frozen map, each draw's sums, and a bounded sample of held-out rows."""

    random_map: RandomMap
    sums: tuple[FoldSums, ...]
    sample: Sample
    classes: Array | None
    class_weights: Array | None


@dataclass
class Trained:
    """A model, the state to update it from (if it can be), and facts for its record."""

    network: Network
    state: State | None
    facts: dict[str, Any]


def make_plan(
    source: Source, settings: Settings, sizes: Sizes | None = None, dtype: str | None = None
) -> Plan:
    """Without `sizes`, they are what they will be if all rows are distinct."""
    n, d = source.n_samples, source.n_features
    if sizes is None:
        sizes = choose_sizes(settings, d, candidates(n))
        if settings.coder == "patch":
            from rvfldl_dask._training.patches import code_length

            sizes = replace(sizes, n_components=code_length(settings))
    n_classes = len(source.classes) if settings.labelled and source.classes is not None else 0
    return Plan(settings, sizes, dtype or first_dtype(settings, sizes, n, d), n, d, n_classes)


def train(source: Source, settings: Settings, executor: Executor, checkpoint: str | None = None) -> Trained:
    """Draw a random map, sum all rows and solve."""
    plan, clock = make_plan(source, settings), Stopwatch()
    plan.lanes(executor)
    rows, d, classes = by_batch(source, settings.decay), source.n_features, source.classes
    with clock("sample"):
        wanted = choose_sizes(settings, d)
        size = wanted.n_anchors + max(held_out_size(d), wanted.n_anchors // 2)
        lottery, found, sample = first_survey(rows, settings.seed, size, plan.n_classes, executor)
    with clock("draw"):
        n_distinct = len(np.unique(sample.tickets))
        # Where a few distinct rows make up all the data, new rows will be copies too: none is held out.
        all_seen = (
            n_distinct <= min(wanted.n_anchors, wanted.width) and found.n_rows >= _MANY_COPIES * n_distinct
        )
        sizes = choose_sizes(settings, d, n_distinct if all_seen else candidates(n_distinct))
        weights, total = None, float(found.class_totals.sum())
        if settings.labelled and classes is not None:
            weights = class_rules.class_weights(settings.class_weight, classes, found.class_totals)
            total = float(found.class_totals @ weights)
        dtype = first_dtype(settings, plan.sizes if settings.coder == "patch" else sizes, found.n_rows, d)
        random_map, errors = draw_map(sample, lottery, total, weights, rows, settings, sizes, dtype, executor)
    sizes = replace(sizes, n_components=random_map.coder.n_components)
    lanes = make_plan(source, settings, sizes, random_map.dtype).lanes(executor)
    sample = keep_held_out(sample, random_map.folds, held_out_size(d))
    state = State(random_map, (), sample, classes if settings.labelled else None, weights)
    n_rows = found.n_rows
    del found  # its sample is large, and the pass needs the room
    with clock("sum"):
        sums = sum_rows(
            rows, _recipes(state, settings), executor, lanes, _resumable(checkpoint, rows, state, settings)
        )
    trained = _finish(state, sums, rows, settings, sizes.n_runs, executor, lanes, clock)
    trained.facts.update(n_samples=n_rows, round_errors=errors)
    return trained


def learn_more(
    state: State, source: Source, rows: Portions, keep: float, settings: Settings, executor: Executor,
    checkpoint: str | None = None,
) -> Trained:  # fmt: skip
    """Add `rows`, which are portions of `source`, to the state's sums times `keep`, and solve again.

    With `keep` = 0 only the map remains, and the classes are the source's.
    """
    clock, random_map = Stopwatch(), state.random_map
    old_sums: list[Job | Held] = [Held(sums, "earlier-sums") for sums in state.sums if keep]
    old_sample, classes, weights = state.sample.scaled(keep), state.classes, state.class_weights
    moved = None
    if classes is not None and weights is not None:
        assert source.classes is not None
        known, classes = classes, class_rules.united(classes, source.classes) if keep else source.classes
        moved = class_rules.positions(known, classes)
        old_weights, weights = weights, class_rules.named_weights(settings.class_weight, classes)
        weights[moved[moved >= 0]] = old_weights[moved >= 0]
        old_sample = old_sample.relabelled(moved)
        rows = Portions(tuple((class_rules.Relabelled(part, classes), factor) for part, factor in rows.parts))
    n_classes = 0 if classes is None else len(classes)
    nodes = random_map.nodes
    n_runs = members(settings, len(nodes))[-1].run + 1
    sizes = Sizes(random_map.coder.n_components, len(nodes[0] or ()), n_runs, len(nodes), 0)
    lanes = make_plan(source, settings, sizes, random_map.dtype).lanes(executor)

    with clock("sample"):
        size, folds = held_out_size(source.n_features), random_map.folds
        # Rows outside the folds take up room in the sample until they are dropped from it.
        room = (size if folds.n_folds > 1 else 2 * size) + len(folds.anchors)
        found = survey(rows, folds.lottery, room, n_classes, executor)
        merged = found + Survey(0, 0 * found.class_totals, replace(old_sample, size=room) if keep else None)
        assert merged.sample is not None
        state = State(random_map, (), keep_held_out(merged.sample, folds, size), classes, weights)
    with clock("sum"):
        sums = sum_rows(
            rows, _recipes(state, settings), executor, lanes, _resumable(checkpoint, rows, state, settings)
        )
        if old_sums:
            pairs = zip(old_sums, sums, strict=True)
            sums = executor.hold(
                [job("add-earlier-sums", _add_earlier, *p, keep, moved, n_classes) for p in pairs]
            )
    trained = _finish(state, sums, rows, settings, n_runs, executor, lanes, clock)
    trained.facts.update(n_new_samples=found.n_rows)
    return trained


def solve_again(state: State, settings: Settings, executor: Executor) -> Trained:
    """Solve the kept sums with other penalties. No row is read."""
    sums = [Held(sums, "sums") for sums in state.sums]
    n_runs = members(settings, len(sums))[-1].run + 1
    return _finish(state, sums, Portions(()), settings, n_runs, executor, None, Stopwatch())


def _add_earlier(
    earlier: FoldSums, new: FoldSums, keep: float, moved: Array | None, n_classes: int
) -> FoldSums:
    return (earlier if moved is None else earlier.with_classes(moved, n_classes)).scaled(keep) + new


def _recipes(state: State, settings: Settings) -> list[Recipe]:
    m, shape = state.random_map, None if settings.image_shape is None else tuple(settings.image_shape)
    tags = {
        own.draw: own.tags[: 2 if settings.redraw == "fold" else 1] for own in members(settings, len(m.nodes))
    }
    shared = (m.folds, m.dtype, settings.fit_dictionary, state.class_weights, settings.augment, shape)
    return [Recipe(m.scaler, m.features(draw), *shared, tags[draw]) for draw in range(len(m.nodes))]


def _resumable(url: str | None, rows: Portions, state: State, settings: Settings) -> Resumable | None:
    if url is None or rows.version is None:
        return None
    m = state.random_map
    # Besides the settings, what was chosen from the data: near a tie, another machine may choose otherwise.
    choices = (m.scaler.kind, m.gamma, m.eta, m.dtype, m.coder.n_components, m.folds.anchors.tobytes())
    classes = [None if values is None else values.tolist() for values in (state.classes, state.class_weights)]
    return Resumable(url, __version__, rows.version, settings, choices, classes)


def _finish(
    state: State, sums: Sequence[Held], rows: Portions, settings: Settings, n_runs: int, executor: Executor,
    lanes: int | None, clock: Stopwatch,
) -> Trained:  # fmt: skip
    random_map = state.random_map
    held_out = HeldOut(state.sample, random_map.folds, state.class_weights)
    with clock("penalties"):
        penalties = find_penalties(sums[0], random_map, held_out, settings, executor)
    with clock("solve"):
        if settings.algorithm == "listing":
            recipe, again = (
                _recipes(state, settings)[0],
                lambda recipes: sum_rows(rows, recipes, executor, lanes),
            )
            network, scores = alternate(
                recipe, sums[0], again, held_out, penalties, settings, n_runs, executor
            )
        else:
            network, scores = solve(random_map, sums, held_out, penalties, settings, executor, lanes)
    if settings.head == "svc" and state.class_weights is not None:
        with clock("svc"):
            network, svc_scores = add_svc_head(
                network, rows, held_out, state.class_weights, settings, executor
            )
        scores.update(svc_scores)
    kept = None
    if settings.why_not_updatable() is None:
        kept = replace(state, sums=tuple(executor.run([own])[0] for own in sums))
    facts = {
        "n_components": network.coder.n_components,
        "n_hidden": len(random_map.nodes[0] or ()),
        "n_runs": n_runs,
        "scaling": random_map.scaler.kind,
        "gamma": random_map.gamma,
        "eta": random_map.eta,
        "dtype": random_map.dtype,
        "mu1": penalties.mu1 if settings.fit_dictionary else None,
        "mu2": penalties.mu2 if settings.labelled else None,
        "penalty_curve": penalties.curve,
        "stage_seconds": clock.seconds,
        **scores,
    }
    return Trained(network, kept, facts)
