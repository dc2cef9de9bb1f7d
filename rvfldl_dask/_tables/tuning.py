"""Choose the table network's feature map on the sample: the code, then each view's metrics and penalty."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._data.split import period_starts, periods_of
from rvfldl_dask._execution.blas import single_threaded_blas
from rvfldl_dask._execution.jobs import Executor, Persisted, job
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.code import TableCode
from rvfldl_dask._tables.damping import fit_damping, for_more_rows
from rvfldl_dask._tables.feature_map import SharedNodes, TableMember, place_nodes
from rvfldl_dask._tables.kernel import Metric
from rvfldl_dask._tables.metric_learning import MetricLearner, Patch, held_out_gain
from rvfldl_dask._tables.points import Points
from rvfldl_dask._tables.settings import FEW_ROWS, View, shared_nodes
from rvfldl_dask._tables.shared_solve import SharedSystem, penalty_groups, solve_penalised, solve_shared

_MOST_VALUES = 2**24 + 2**23  # of the tuning sample's codes
_MOST_ROWS = 2**16
_PILOT_ROWS = 2**14
_WIDE_PATCH, _WIDE_STEPS = 500, 27  # a power of two would collide in the processor's cache
LEAST_GAIN = 0.007  # the share of the squared error for which further steps, or cells, are worth their cost
_NEAR_PATCH, _NEAR_STEPS = 384, 48
_TESTED_PATCHES = 64
_MOST_MIXED = 64
_POSITION_WIDTH = 32
_FIRST_SHAPES = {"plain": 1.0, "binned": 4.0, "even": 4.0}
_LATER_SHARE, _N_PERIODS = 0.5, 10  # of the rows, that an ordered split predicts from earlier ones
_FREE_FROM_ROWS = 5000
_LEAST_SHARE = 0.25  # of an even share of the draws, for each class


def tuning_rows(n_entries: int) -> int:
    return min(_MOST_ROWS, _MOST_VALUES // max(n_entries, 1))


def tune_members(
    code: TableCode, views: Sequence[View], rows_for: Callable[[View], Points], n_rows: int, seed: int,
    executor: Executor,
) -> tuple[TableMember, ...]:  # fmt: skip
    """A member for each of `views`, with a task for each distinct view."""
    shared, jobs = Persisted(code, "code"), {}
    for place, view in enumerate(dict.fromkeys(views)):
        args = (shared, Persisted(rows_for(view), "tuning-sample"), view, views.count(view), n_rows)
        jobs[view] = job("learn-metrics", _tune_view, *args, (seed, place), tags=(f"{view.name} view",))
    members = dict(
        zip(jobs, map(iter, executor.run([*jobs.values()], "Learning column weights")), strict=True)
    )
    return tuple(next(members[view]) for view in views)


def split_copies(points: Points, copy_weight: float, seed: int) -> Points:
    """Halve each point that has copies, with the halves' targets as far apart as chance would put them.

    Where new rows will be copies of known ones, leaving out a whole point would ask the wrong question.
    """
    n_copies = points.weights / copy_weight
    twice = np.flatnonzero(n_copies > 1.5)
    direction = np.random.default_rng(seed).standard_normal((len(twice), points.targets.shape[1]))
    error = np.sqrt(points.scatter[twice] / (n_copies[twice] - 1))
    shift = direction * (error / np.linalg.norm(direction, axis=1))[:, None]
    order = np.sort(np.concatenate([np.arange(len(points)), twice]))
    halves, firsts = points[order], np.searchsorted(order, twice)
    for places, sign in ((firsts, 1), (firsts + 1, -1)):
        halves.targets[places] += sign * shift
        halves.weights[places] /= 2
    return halves


@dataclass(frozen=True)
class _Patches:
    """Draws patches from the tuning sample."""

    rows: Patch
    rng: np.random.Generator
    chances: Array | None

    def at(self, places: Array) -> Patch:
        periods = self.rows.periods
        return self.rows[places if periods is None else places[np.argsort(periods[places], kind="stable")]]

    def wide(self, metric: Metric) -> Iterator[Patch]:
        """Rows from everywhere, which show the broad shape of the target."""
        n_rows = len(self.rows.codes)
        size = min(n_rows, _NEAR_PATCH if n_rows <= FEW_ROWS else _WIDE_PATCH)
        for _ in range(1 if n_rows <= 2 * size else 2):
            yield self.at(self.rng.choice(n_rows, size, replace=False, p=self.chances))


class _Neighbourhoods:
    """Draws the nearest rows to random ones, as a cell would hold them; more often where errors are large."""

    def __init__(self, patches: _Patches, per_step: int) -> None:
        self._patches, self._per_step = patches, per_step
        errors = np.linalg.norm(patches.rows.targets, axis=1) * patches.rows.weights
        chances = errors + errors.mean() + 1e-12
        if patches.rows.periods is not None:
            chances *= patches.rows.periods > 0
        self._chances = chances / chances.sum()
        self._ahead: list[Array] = []

    def __call__(self, metric: Metric) -> Iterator[Patch]:
        if not self._ahead:  # the search is the larger cost, so one serves several steps
            embedded = metric.embed(self._patches.rows.codes)
            middles = self._patches.rng.choice(len(embedded), 4 * self._per_step, p=self._chances)
            distances = np.einsum("ij,ij->i", embedded, embedded) - 2 * embedded[middles] @ embedded.T
            self._ahead = list(np.sort(np.argpartition(distances, _NEAR_PATCH, axis=1)[:, :_NEAR_PATCH]))
        return (self._patches.at(self._ahead.pop()) for _ in range(self._per_step))


@dataclass
class _Progress:
    """Whether the held-out error on some patches is still falling. They are drawn when it is first asked."""

    draw: Callable[[Metric], Iterator[Patch]]
    gain: float = -np.inf
    patches: Sequence[Patch] = ()

    def __call__(self, metric: Metric, penalty: float) -> bool:
        self.patches = self.patches or [*self.draw(metric)]
        before, self.gain = self.gain, held_out_gain(metric, penalty, self.patches)
        return 1 - self.gain < (1 - LEAST_GAIN) * (1 - before)


def _chances(points: Points) -> Array | None:
    """Each point's chance to be drawn, if even chances would miss a rare class or the heavy rows."""
    if not np.allclose(points.targets.sum(axis=1), 1) or points.targets.min() < 0:  # not classes
        if np.ptp(points.weights) == 0:
            return None
        boosts = points.weights.clip(0.25 * points.weights.mean(), 4 * points.weights.mean())
        return boosts / boosts.sum()
    classes = points.targets.argmax(axis=1)
    sizes = np.bincount(classes)
    boosts = (_LEAST_SHARE * len(points) / np.count_nonzero(sizes) / sizes[classes]).clip(min=1)
    return boosts / boosts.sum() if boosts.max() > 1 else None


def _learner(code: TableCode, view: str, codes: Array) -> MetricLearner:
    entries = slice(code.n_smooth, code.n_frozen) if view == "binned" else slice(0, code.n_plain)
    n_rows, groups = len(codes), np.unique(code.groups()[entries], return_inverse=True)[1]
    varying = np.bincount(groups, np.ptp(codes[:, entries], axis=0))[groups] > 0
    if (signs := code.signs()) is not None:
        varying &= signs[entries] == 0
    mixable = [n for n in (code.n_plain, code.n_smooth) if n <= _MOST_MIXED and view == "plain"]
    freedom = 0.0 if view == "even" else min(1.0, float(np.sqrt(n_rows / _FREE_FROM_ROWS)))
    # The penalty stays for all later batches, and a few rows can't prove that there is no noise.
    least_penalty = max(1e-3, 0.3 / n_rows)
    return MetricLearner(entries.start, groups, max(mixable, default=0), freedom, least_penalty, varying)


def _tune_view(
    code: TableCode,
    points: Points,
    view: View,
    n_runs: int,
    n_all: int,
    seed: tuple[int, int],
) -> list[TableMember]:
    # Gradient steps magnify rounding, which must therefore not depend on the number of threads.
    with single_threaded_blas():
        rng, n_rows, n_shared = np.random.default_rng(seed), len(points), shared_nodes(n_all)
        codes = code.encode(points.X, np.float32, training=True)
        targets = points.targets - np.average(points.targets, axis=0, weights=points.weights)
        starts = period_starts(points.places, _LATER_SHARE, _N_PERIODS)
        periods = periods_of(points.places, starts) if len(starts) else None
        rows = Patch(codes, targets.astype(np.float32), points.weights.astype(np.float32), periods)
        chances = _chances(points)
        patches = _Patches(rows, rng, chances)
        learner = _learner(code, view.name, codes)
        first = learner.first_guess(codes, _FIRST_SHAPES[view.name])
        found = learner.learn(
            first, patches.wide, _WIDE_STEPS if learner.freedom else _WIDE_STEPS // 2, _Progress(patches.wide)
        )
        shared = [
            place_nodes(
                learner.metric(found), codes[rng.choice(n_rows, n_shared, n_rows < n_shared, chances)]
            )
            for _ in range(n_runs)
        ]
        damping, gain, has_cells = None, 1.0, n_rows > _WIDE_PATCH and n_all > FEW_ROWS
        if has_cells or periods is not None:
            damping, residuals = _pilot(code, shared[0], rows)
            damping = None if damping is None else for_more_rows(damping, n_all / min(n_rows, _PILOT_ROWS))
        if has_cells:
            # The cells fit what the shared nodes leave: finer detail, which may lie in other columns.
            left = replace(patches, rows=replace(rows, targets=residuals))
            # An effect leaves out its row's fold, so its difference from a neighbour's gives the target away.
            is_effect = code.of_effects()[learner.start :][: len(learner.groups)]
            learner = replace(learner, varying=learner.varying * ~is_effect)
            halfway = {"groups": found.groups / 2, "entries": found.entries / 2, "shape": first.shape}
            start = replace(found, scale=found.scale + 0.5, penalty=np.zeros(1), **halfway)
            tested = _Neighbourhoods(left, _TESTED_PATCHES)
            progress = _Progress(tested, 0.0 if periods is None else -np.inf)
            found = learner.learn(start, _Neighbourhoods(left, 4), _NEAR_STEPS, progress)
            metric = learner.metric(found)
            gain = held_out_gain(metric, float(np.exp(found.penalty[0])), tested(metric))
        elif n_rows > _WIDE_PATCH:
            found = learner.learn(found, _Neighbourhoods(patches, 2), _NEAR_STEPS // 4, lambda *_: True)
        local, penalty = learner.metric(found), float(np.exp(found.penalty[0]))
        return [
            TableMember(view, nodes, local, penalty, _projection(local, codes), damping, gain)
            for nodes in shared
        ]


def _pilot(code: TableCode, nodes: SharedNodes, rows: Patch) -> tuple[Array | None, Array]:
    """A model of the links and shared nodes alone: its damping, and what it leaves of the targets."""
    pilot, groups = rows[:_PILOT_ROWS], penalty_groups(code, len(nodes))
    design = nodes.design(pilot.codes, pilot.targets) * np.sqrt(pilot.weights)[:, None]
    periods = np.zeros(len(design)) if pilot.periods is None else pilot.periods
    if len(design) <= FEW_ROWS:  # each period costs a factor in each step
        periods = np.ceil(periods / 3.5)
    parts = [design[periods == number] for number in np.unique(periods)]
    grams = [(part.T @ part).astype(np.float64) for part in parts]
    gram = sum(grams[1:], grams[0])
    system = SharedSystem(gram, np.diagonal(gram), len(design))
    solution, damping = solve_shared(system, groups, "float32", None), None
    if grams[1:]:
        damping = fit_damping(grams, groups, solution.penalties)
        solution = solve_penalised(gram, solution.penalties * damping[groups], solution.penalties.min())
    links, hidden, intercept = (part.astype(np.float32) for part in nodes.unwhitened(solution.weights))
    blocks = np.array_split(rows.codes, -(-len(rows.codes) // 2048))
    fitted = np.concatenate([x @ links + nodes.activate(x) @ hidden + intercept for x in blocks])
    return damping, rows.targets - fitted


def _projection(metric: Metric, codes: Array) -> Array:
    """From the metric's entries of the code to the leading principal directions of their embedding."""
    embedding = metric.embed(np.eye(metric.stop)[metric.start :])
    if len(embedding) <= _POSITION_WIDTH:
        return embedding
    embedded = metric.embed(codes[:4096]).astype(np.float64)
    embedded -= embedded.mean(axis=0)
    return embedding @ np.linalg.eigh(embedded.T @ embedded)[1][:, -_POSITION_WIDTH:]
