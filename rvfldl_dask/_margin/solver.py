"""The rounds of SVGDL and GEBDDL, as jobs over partitions of rows whose codes stay where they are made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rvfldl_dask._execution.jobs import Executor, Job, Persisted, job, tree_sum
from rvfldl_dask._linalg.sums import Sums
from rvfldl_dask._margin.codes import CodeStep, Terms, step_codes
from rvfldl_dask._margin.dictionary import Dictionary, code_sums, ridge_codes
from rvfldl_dask._margin.newton import ROUGH
from rvfldl_dask._margin.radius import EnclosingBall, MeanBall
from rvfldl_dask._margin.search import NewtonSearch, RadiusSearch, finish
from rvfldl_dask._margin.svm import SVMs
from rvfldl_dask._stored import Array

# Within a round the svms need only improve, and one step nearly always keeps up with the codes,
# whereas the radius has to be the true one.
_KEEPING_UP, _TRUE_RADIUS = 0.5, 1e-6
_CODE_STEP_LENGTHS = (1, 1 / 4, 1 / 16, 1 / 64)


def persist_ridge_codes(
    ridge_map: Array, rows: Sequence[Job | Persisted], executor: Executor, unit: bool = False
) -> list[Persisted]:
    """Code the rows as new samples would be."""
    shared = Persisted(ridge_map, "dictionary")
    return executor.persist([job("ridge-codes", ridge_codes, shared, partition, unit) for partition in rows])


@dataclass(frozen=True)
class Iterate:
    """The variables after a round, and the objective's `value`.

    `margin` is F3. `factor` is what multiplies it beside lambda2: F2 for GEBDDL, and 2 for SVGDL.
    """

    dictionary: Dictionary
    codes: Sequence[Persisted]
    sums: Sums
    svms: SVMs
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
    rows: Sequence[Persisted]
    executor: Executor

    def rounds(self, dictionary: Dictionary, svms: SVMs) -> Iterator[Iterate]:
        """Yield the state on ridge codes, then after each round, for as long as a round can lower it."""
        codes = persist_ridge_codes(dictionary.ridge_map(), self.rows, self.executor)
        state: Iterate | None = self._settle(dictionary, codes, svms, None, ROUGH)
        del codes
        while state is not None:
            yield state
            state = self._round(state)

    def _round(self, state: Iterate) -> Iterate | None:
        dictionary = state.dictionary.refitted(state.sums)
        multipliers = self.lambda2 * state.factor, self.lambda2 * state.margin
        step = CodeStep.of(Terms(dictionary, state.svms, state.ball, *multipliers))
        # The step lowers the linearised product, which may overshoot the product itself.
        for length in _CODE_STEP_LENGTHS:
            shared = Persisted(replace(step, length=length), "code-step")
            pairs = zip(self.rows, state.codes, strict=True)
            codes = self.executor.persist([job("step-codes", step_codes, shared, *pair) for pair in pairs])
            after = self._settle(dictionary, codes, state.svms, state.ball, _KEEPING_UP)
            if after.value <= state.value:
                return after
            if (
                after.value <= state.value + 1e-12 * state.sums.total_energy
            ):  # rounding: the minimum is reached
                break
        return None

    def _settle(
        self,
        dictionary: Dictionary,
        codes: Sequence[Persisted],
        svms: SVMs,
        ball: EnclosingBall | MeanBall | None,
        tolerance: float,
    ) -> Iterate:
        """Fit the svms and the ball to new codes."""
        parts = [job("sum-codes", code_sums, *pair) for pair in zip(self.rows, codes, strict=True)]
        [sums] = self.executor.run([tree_sum("add-code-sums", parts, fan_in=8)])
        svm = NewtonSearch("svm", svms, tolerance)
        if self.radius == "exact":
            ball = ball if isinstance(ball, EnclosingBall) else EnclosingBall.around(sums, svms.cost)
            enclosing = RadiusSearch("radius", ball, _TRUE_RADIUS)
            finish([svm, enclosing], codes, self.executor)
            ball, factor = replace(ball, coefficients=enclosing.coefficients), float(enclosing.values[0])
        else:
            finish([svm], codes, self.executor)
            ball = MeanBall.around(sums, svms.cost) if self.radius else None
            factor = ball.squared_radius if ball else 2.0
        margin = float(svm.values.sum())
        value = dictionary.value(sums) + self.lambda2 * factor * margin
        return Iterate(
            dictionary, codes, sums, replace(svms, coefficients=svm.coefficients), ball, margin, factor, value
        )
