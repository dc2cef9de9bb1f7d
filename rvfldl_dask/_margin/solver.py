"""The rounds of SVGDL and GEBDDL, as jobs over spans of rows whose codes stay where they are made."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._execution.jobs import Executor, Held, Job, job, tree_sum
from rvfldl_dask._margin import newton
from rvfldl_dask._margin.codes import CodeStep, Terms, step_codes
from rvfldl_dask._margin.dictionary import CodeSums, Dictionary, code_sums, ridge_codes
from rvfldl_dask._margin.radius import EnclosingBall, MeanBall
from rvfldl_dask._margin.svm import Machines
from rvfldl_dask._maths.parts import Array

# A search ends with the step that promised less than this share of the value; far less is left after it.
# Within a round the machines need only improve, and one step nearly always keeps up with the codes,
# whereas the radius has to be the true one.
_KEEPING_UP, ROUGH, _TRUE_RADIUS, EXACT = 0.5, 1e-2, 1e-6, 1e-10
HESSIAN_VALUES = 2**23  # in one job's result
_MOST_NEWTON_STEPS = 500
_CODE_STEP_LENGTHS = (1, 1 / 4, 1 / 16, 1 / 64)

_log = logging.getLogger("rvfldl_dask")


class Search:
    """Newton's method on a set of problems. Each leaves the search as soon as it is solved."""

    def __init__(self, name: str, start: Machines | EnclosingBall, tolerance: float) -> None:
        self.name, self.start, self.tolerance = name, start, tolerance
        self.planes = start.planes.copy()
        self.values = np.zeros(len(self.planes))
        self.unsolved = np.ones(len(self.planes), bool)

    def groups(self, slots: int) -> list[np.ndarray]:
        """The unsolved problems, in groups whose Hessians fit in a job, and enough to share the solves."""
        waiting = np.flatnonzero(self.unsolved)
        size = max(1, HESSIAN_VALUES // self.planes.shape[1] ** 2)
        count = max(-(-len(waiting) // size), min(slots, len(waiting) // 16))
        return np.array_split(waiting, count) if count else []

    def step(self, group: np.ndarray, codes: Sequence[Held]) -> Job:
        """Both passes of a step as one graph: the Hessians and the line's kinks never leave the workers."""
        name = self.name
        shared = Held(replace(self.start, planes=self.planes)[group], name)
        parts = [job(f"{name}-curvature", newton.curvature, shared, span) for span in codes]
        steps = job(f"{name}-direction", newton.directions, shared, tree_sum(f"add-{name}", parts, fan_in=4))
        parts = [job(f"{name}-line", newton.profile, shared, steps, span) for span in codes]
        return job(f"{name}-step", newton.advance, shared, steps, tree_sum(f"add-{name}", parts, fan_in=8))

    def note(self, group: np.ndarray, found: newton.Advance) -> None:
        self.planes[group], self.values[group] = found.planes, found.values
        self.unsolved[group] = found.gaps > self.tolerance * found.values + 1e-20


def finish(searches: Sequence[Search], codes: Sequence[Held], executor: Executor) -> None:
    """Run the searches side by side, so that they share each trip to the scheduler."""
    for _ in range(_MOST_NEWTON_STEPS):
        work = [(search, group) for search in searches for group in search.groups(executor.slots)]
        if not work:
            return
        results = executor.run([search.step(group, codes) for search, group in work])
        for (search, group), found in zip(work, results, strict=True):
            search.note(group, found)
    _log.warning("Newton's method has not converged; lower theta, or choose another scaling")


def fit_machines(start: Machines, codes: Sequence[Held], executor: Executor, tolerance: float) -> Machines:
    """Minimise F3 on fixed codes."""
    search = Search("svm", start, tolerance)
    finish([search], codes, executor)
    return replace(start, planes=search.planes)


def hold_ridge_codes(
    ridge_map: Array, rows: Sequence[Held], executor: Executor, unit: bool = False
) -> list[Held]:
    """Code the rows as new samples would be."""
    shared = Held(ridge_map, "dictionary")
    return executor.hold([job("ridge-codes", ridge_codes, shared, span, unit) for span in rows])


@dataclass(frozen=True)
class State:
    """The variables after a round, and the objective's `value`.

    `margin` is F3. `factor` is what multiplies it beside lambda2: F2 for GEBDDL, and 2 for SVGDL.
    """

    dictionary: Dictionary
    codes: Sequence[Held]
    sums: CodeSums
    machines: Machines
    ball: EnclosingBall | MeanBall | None
    margin: float
    factor: float
    value: float


@dataclass(frozen=True)
class Solver:
    """Minimises F1 + lambda2 F2 F3, or F1 + 2 lambda2 F3 if `radius` is None.

    Each of `rows` holds a block of scaled rows.
    """

    lambda2: float
    radius: str | None
    rows: Sequence[Held]
    executor: Executor

    def rounds(self, dictionary: Dictionary, machines: Machines) -> Iterator[State]:
        """Yield the state on ridge codes, then after each round, for as long as a round can lower it."""
        codes = hold_ridge_codes(dictionary.ridge_map(), self.rows, self.executor)
        state: State | None = self._settle(dictionary, codes, machines, None, ROUGH)
        del codes
        while state is not None:
            yield state
            state = self._round(state)

    def _round(self, state: State) -> State | None:
        dictionary = state.dictionary.refitted(state.sums)
        prices = self.lambda2 * state.factor, self.lambda2 * state.margin
        step = CodeStep.of(Terms(dictionary, state.machines, state.ball, *prices))
        # The step lowers the linearised product, which may overshoot the product itself.
        for length in _CODE_STEP_LENGTHS:
            shared = Held(replace(step, length=length), "code-step")
            pairs = zip(self.rows, state.codes, strict=True)
            codes = self.executor.hold([job("step-codes", step_codes, shared, *pair) for pair in pairs])
            after = self._settle(dictionary, codes, state.machines, state.ball, _KEEPING_UP)
            if after.value <= state.value:
                return after
            if after.value <= state.value + 1e-12 * state.sums.energy:  # rounding: the minimum is reached
                break
        return None

    def _settle(
        self,
        dictionary: Dictionary,
        codes: Sequence[Held],
        machines: Machines,
        ball: EnclosingBall | MeanBall | None,
        tolerance: float,
    ) -> State:
        """Fit the machines and the ball to new codes."""
        parts = [job("sum-codes", code_sums, *pair) for pair in zip(self.rows, codes, strict=True)]
        [sums] = self.executor.run([tree_sum("add-code-sums", parts, fan_in=8)])
        svm = Search("svm", machines, tolerance)
        if self.radius == "exact":
            ball = ball if isinstance(ball, EnclosingBall) else EnclosingBall.around(sums, machines.cost)
            enclosing = Search("radius", ball, _TRUE_RADIUS)
            finish([svm, enclosing], codes, self.executor)
            ball, factor = replace(ball, planes=enclosing.planes), float(enclosing.values[0])
        else:
            finish([svm], codes, self.executor)
            ball = MeanBall.around(sums, machines.cost) if self.radius else None
            factor = ball.squared_radius if ball else 2.0
        margin = float(svm.values.sum())
        value = dictionary.value(sums) + self.lambda2 * factor * margin
        return State(
            dictionary, codes, sums, replace(machines, planes=svm.planes), ball, margin, factor, value
        )
