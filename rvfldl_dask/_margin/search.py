"""Newton's method for the SVMs and the enclosing ball, as jobs over the spans of codes."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rvfldl_dask._execution.jobs import Executor, Held, Job, job, tree_sum
from rvfldl_dask._margin import newton, rim
from rvfldl_dask._margin.radius import EnclosingBall
from rvfldl_dask._margin.svm import Machines

HESSIAN_VALUES = 2**23  # in one job's result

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
        self.unsolved[group] = found.unsolved(self.tolerance)


class RadiusSearch(Search):
    """The search for the enclosing ball, steered by its rim."""

    def step(self, group: np.ndarray, codes: Sequence[Held]) -> Job:
        name = self.name
        ball = Held(replace(self.start, planes=self.planes), name)
        parts = [job(f"{name}-rim", rim.find, ball, span) for span in codes]
        way = job(f"{name}-direction", rim.course, ball, tree_sum(f"add-{name}", parts, fan_in=4))
        parts = [job(f"{name}-line", rim.profile, ball, way, span) for span in codes]
        return job(f"{name}-step", rim.advance, ball, way, tree_sum(f"add-{name}", parts, fan_in=8))


def finish(searches: Sequence[Search], codes: Sequence[Held], executor: Executor) -> None:
    """Run the searches side by side, so that they share each trip to the scheduler."""
    for _ in range(newton.MOST_STEPS):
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
