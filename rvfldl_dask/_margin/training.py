"""From a source of rows to a model: the pilot, the projection, the rounds and the last SVMs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.blas import single_threaded_blas
from rvfldl_dask._execution.jobs import Executor, Held, job, tree_sum
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._margin import search, start
from rvfldl_dask._margin.dictionary import Dictionary, ridge_codes
from rvfldl_dask._margin.model import MarginModel
from rvfldl_dask._margin.newton import EXACT, ROUGH, heights
from rvfldl_dask._margin.projection import Projection, project
from rvfldl_dask._margin.refit import refit
from rvfldl_dask._margin.rehearsal import Rehearsal, Trial
from rvfldl_dask._margin.solver import Solver, State
from rvfldl_dask._margin.svm import Machines, imitating, stretched
from rvfldl_dask._maths.calibration import fit_temperature
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Block
from rvfldl_dask._maths.sample import Lottery
from rvfldl_dask._maths.scaling import fit_scaler
from rvfldl_dask._training.classes import class_weights
from rvfldl_dask._training.plan import gigabytes
from rvfldl_dask._training.source import Source
from rvfldl_dask._training.stopwatch import Stopwatch

_USUAL_SIZE = 300  # atoms and axes; on faces, digits and objects, twice as many gain nothing
_SCALINGS = ("standard", "unit", "centred", "log")
_SURVEY_SPAN_ROWS = 2**19  # the work is light and the sample is not

_log = logging.getLogger("rvfldl_dask")


@dataclass(frozen=True)
class Settings:
    """The estimators' parameters. `radius` is None for SVGDL."""

    n_components: Any
    n_axes: Any
    scaling: str
    lambda1: float
    lambda2: float
    theta: float
    max_iter: int
    tol: float
    refit: bool
    unit_codes: Any
    class_weight: Any
    seed: int
    radius: str | None = None


@dataclass(frozen=True)
class _Sizes:
    atoms: int
    axes: int
    pilot: int

    @classmethod
    def of(cls, settings: Settings, source: Source, n_classes: int) -> "_Sizes":
        d, atoms, axes = source.n_features, settings.n_components, settings.n_axes
        if atoms == "auto":
            usual = np.clip(2 * n_classes, _USUAL_SIZE, 2 * _USUAL_SIZE)
            atoms = min(usual, max(2 * d, n_classes), source.n_samples)
        if axes == "auto":
            axes = max(atoms, _USUAL_SIZE)
        axes = d if axes is None else min(axes, d)
        # The axes come from the eigenvectors of a matrix whose side is the smaller of d and the pilot's rows.
        pilot = 4096 if d <= 2048 else min(2048, 2**26 // d)
        return cls(int(atoms), int(axes), int(max(pilot, atoms, axes if axes < d else 0)))


def _needed_bytes(sizes: _Sizes, source: Source) -> int:
    rows = source.n_samples * (sizes.axes + 2 * sizes.atoms)  # a round keeps the last one's codes
    return 8 * (rows + 4 * max(sizes.atoms * (sizes.atoms + sizes.axes), search.HESSIAN_VALUES))


def describe_plan(source: Source, settings: Settings, executor: Executor) -> Iterator[str]:
    """What training would need, line by line. A job that cannot fit ends in the refusal."""
    assert source.classes is not None
    n, n_classes = source.n_samples, len(source.classes)
    sizes = _Sizes.of(settings, source, n_classes)
    # Coding and summing, and the SVMs' Hessians as if every row violated every margin.
    operations = 2 * n * sizes.atoms * (3 * sizes.atoms + 2 * sizes.axes + n_classes * sizes.atoms / 2)
    yield f"data:    {n:,} rows of {source.n_features:,} features, {n_classes:,} classes"
    yield f"model:   K = {sizes.atoms} on {sizes.axes} axes; at most {settings.max_iter} rounds"
    yield f"work:    up to about {operations / 1e9:,.1f} GFLOP a round; cores: {executor.slots}"
    yield f"tasks:   {len(source.spans(executor.slots)):,} for each pass"
    yield f"memory:  {gigabytes(_needed_bytes(sizes, source))} in all, of {gigabytes(executor.memory)}"
    _require_room(sizes, source, executor)
    yield "fits:    yes"


def _require_room(sizes: _Sizes, source: Source, executor: Executor) -> None:
    if (needed := _needed_bytes(sizes, source)) > executor.memory:
        raise InputError(
            f"{source.n_samples:,} rows with {sizes.atoms} atoms and {sizes.axes} axes need about "
            f"{gigabytes(needed)}, and there are {gigabytes(executor.memory)}; "
            "lower n_components or n_axes, or add workers"
        )


def _draw_pilot(source: Source, sizes: _Sizes, settings: Settings, executor: Executor) -> tuple[Block, Array]:
    """Return the pilot and each class's weight."""
    assert source.classes is not None
    n_classes, lottery = len(source.classes), Lottery(settings.seed, exact=True)
    per_class = max(-(-sizes.pilot // n_classes), 4)
    spans = source.spans(executor.slots, _SURVEY_SPAN_ROWS)
    jobs = [job("sample-rows", start.survey, lottery, n_classes, per_class, span) for span in spans]
    [found] = executor.run([tree_sum("merge-samples", jobs)], "Sampling rows")
    weights = class_weights(settings.class_weight, source.classes, found.masses)
    if not (found.masses * weights).any():
        raise InputError("no rows are left to learn from: all are reserved for validation or weigh zero")
    return found.pilot(weights), weights


def _of_length_one(X: Array) -> bool:
    lengths = np.hypot.reduce(X[:256], axis=1, dtype=np.float64, initial=0)
    return bool(np.abs(lengths - 1).max() < 1e-4)


def _best_scaling(pilot: Block, rehearsal: Rehearsal, here: Executor) -> str:
    """The scaling whose trial does best. A few rows cannot tell, and get the safest."""
    pilot = pilot[: int(np.clip(2**23 // pilot.X.shape[1], 256, 2048))]
    if _of_length_one(pilot.X):  # whoever made them so has chosen
        return "unit"
    if len(pilot) < 20:
        return _SCALINGS[0]
    errors = here.run([job("try-scaling", rehearsal.error, kind, pilot) for kind in _SCALINGS])
    return _SCALINGS[np.argmin(np.round(errors, 10))]


def _fit_projection(pilot: Block, sizes: _Sizes, scaling: str) -> tuple[Projection, Block]:
    """Return the projection, and the pilot under it."""
    scaler = fit_scaler(scaling, pilot.X)
    pilot, axes = replace(pilot, X=scaler.apply(pilot.X)), None
    if max(pilot.X.max(), -pilot.X.min()) > 1e50:
        raise InputError(f"the values are too large for scaling={scaling!r}; use scaling='auto'")
    if sizes.axes < pilot.X.shape[1]:
        axes = start.principal_directions(pilot[: sizes.pilot], sizes.axes)
    projection = Projection(scaler, axes, pilot.X.shape[1] if axes is None else len(axes))
    return projection, replace(pilot, X=projection.coordinates(pilot.X))


def _with_svms(trial: Trial, here: Executor) -> Trial:
    seen = trial.codes[~trial.held]
    machines = search.fit_machines(stretched(trial.machines, seen), [Held(seen)], here, ROUGH)
    return replace(trial, machines=machines)


def _start(pilot: Block, rehearsal: Rehearsal, here: Executor) -> tuple[Dictionary, Machines, float]:
    """Return the first atoms and machines, and a temperature from held-out rows.

    Starting from the trial's scores saves the real SVMs the Newton steps in which most rows count.
    """
    trial = _with_svms(rehearsal.trial(pilot), here)
    dictionary = rehearsal.dictionary(pilot)
    codes = ridge_codes(dictionary.ridge_map(), pilot)
    machines = imitating(codes, trial.scores(), rehearsal.theta, 100 * rehearsal.theta)
    return dictionary, machines, trial.calibration()[0]


def _run_rounds(rounds: Iterator[State], settings: Settings) -> tuple[State, list[float]]:
    history: list[float] = []
    for state in islice(rounds, settings.max_iter + 1):
        _log.info("Round %d of at most %d: objective %.6g", len(history), settings.max_iter, state.value)
        history.append(state.value)
        if len(history) > 1 and history[-2] - history[-1] <= settings.tol * history[-2]:
            break
    return state, history


def train(source: Source, settings: Settings, executor: Executor) -> tuple[MarginModel, dict[str, Any]]:
    """Return the model, and facts about its training."""
    assert source.classes is not None
    clock, here = Stopwatch(), LocalExecutor()
    sizes = _Sizes.of(settings, source, len(source.classes))
    _require_room(sizes, source, executor)
    with clock("sample"):
        pilot, weights = _draw_pilot(source, sizes, settings, executor)
    if settings.n_components == "auto":
        sizes = replace(sizes, atoms=min(sizes.atoms, len(pilot)))
    rehearsal = Rehearsal(sizes.atoms, len(source.classes), settings.lambda1, settings.theta, settings.seed)

    with clock("project"):
        scaling = _best_scaling(pilot, rehearsal, here) if settings.scaling == "auto" else settings.scaling
        directions_only = scaling == "unit" or (scaling in ("none", "global") and _of_length_one(pilot.X))
        projection, pilot = _fit_projection(pilot, sizes, scaling)
        shared, spans = Held(projection, "projection"), source.spans(executor.slots)
        jobs = [job("project-rows", project, shared, weights, span) for span in spans]
        rows = executor.hold(jobs, "Reading rows")

    # The driver's matrices are small, and BLAS threads that spin after each would take the jobs' cores.
    with single_threaded_blas():
        with clock("start"):
            dictionary, machines, temperature = _start(pilot, rehearsal, here)
        with clock("rounds"):
            method = Solver(settings.lambda2, settings.radius, rows, executor)
            state, history = _run_rounds(method.rounds(dictionary, machines), settings)
        with clock("svm"):
            unit = settings.refit and settings.unit_codes
            unit = directions_only if unit == "auto" else bool(unit)
            if settings.refit:
                planes = refit(state, pilot, unit, rows, executor)
            else:
                planes = search.fit_machines(state.machines, state.codes, executor, EXACT).planes
        # With so many rows for each weight the SVMs hardly overfit, and the rehearsal would undersell them.
        if state.sums.n_rows >= 3 * planes.size:
            assert pilot.labels is not None
            scores = heights(planes, ridge_codes(state.dictionary.ridge_map(), pilot, unit).X).T
            temperature = fit_temperature(scores, pilot.labels, pilot.weights)
        elif unit:
            temperature = _with_svms(rehearsal.trial(pilot, unit), here).calibration()[0]

    atoms = projection.restore(state.dictionary.atoms)
    svms = planes[:, :-1].T.copy(), planes[:, -1].copy()
    model = MarginModel(projection.scaler, atoms, settings.lambda1, *svms, temperature, unit)
    facts = {
        "n_samples": state.sums.n_rows,
        "n_components": sizes.atoms,
        "n_axes": projection.width,
        "scaling": projection.scaler.kind,
        "unit_codes": unit,
        "objective_history": history,
        "stage_seconds": clock.seconds,
    }
    if settings.radius:
        facts.update(radius=state.factor**0.5, bound=state.factor * state.margin)
    return model, facts
