"""Estimate a job's memory, work and tasks before it starts, and refuse one that cannot fit."""

from dataclasses import dataclass

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._execution.local import machine_memory
from rvfldl_dask._maths.rows import block_rows
from rvfldl_dask._training.settings import SVC_MAX_SAMPLES, Settings, Sizes
from rvfldl_dask._training.source import gram_span_rows, slots_a_draw, span_edges

_USABLE = 0.85  # of a memory limit; Dask pauses a worker at about this level


@dataclass(frozen=True)
class Plan:
    """Estimates for one training. Sizes are in bytes, and `operations` are floating-point ones."""

    settings: Settings
    sizes: Sizes
    dtype: str
    n_samples: int
    n_features: int
    n_classes: int

    def _cross_bytes(self, n_rows: int, n_groups: int) -> int:
        width, d = self.sizes.width, self.n_features
        return self.settings.fit_dictionary * min(8 * n_groups * width * d, self._item * n_rows * (width + d))

    def _sums_bytes(self, n_rows: int) -> int:
        width, n_groups = self.sizes.width, self.settings.n_folds + 1
        return n_groups * width * (4 * width + 8 * self.n_classes) + self._cross_bytes(n_rows, n_groups)

    @property
    def _item(self) -> int:
        return 4 if self.dtype == "float32" else 8

    @property
    def _copies(self) -> int:
        return 1 + 4 * self.settings.augment

    @property
    def sums_bytes(self) -> int:
        """The sums of all draws."""
        return self.sizes.n_draws * self._sums_bytes(self.n_samples * self._copies)

    @property
    def model_bytes(self) -> int:
        sizes, d = self.sizes, self.n_features
        n_atoms = sizes.n_components + sizes.n_draws * sizes.n_hidden
        coder = 2 * sizes.n_components * d * (self.settings.coder != "patch")
        return self._item * (
            n_atoms * (d * self.settings.fit_dictionary + min(d, sizes.n_components)) + coder
        )

    @property
    def task_bytes(self) -> int:
        """The most that one task holds, with its inputs."""
        width, d, item = self.sizes.width, self.n_features, self._item
        n_rows = self.n_samples * self._copies
        block = min(block_rows(d), self.n_samples)
        summing = self._sums_bytes(min(n_rows, gram_span_rows(self.settings.n_folds) * self._copies))
        summing += 2 * item * (width**2 + block * (width + d))
        one_draw = self._sums_bytes(n_rows)
        solving = one_draw + 24 * width**2 + self.settings.fit_dictionary * 2 * item * width * d
        svc = (self.settings.head == "svc") * (24 * self.n_samples * min(width, d + self.n_classes) + 2**30)
        return max(summing, 3 * one_draw, solving, svc)

    @property
    def operations(self) -> float:
        """Those of the Gram pass, which outweighs the rest on large data."""
        k, hidden, width, d = self.sizes.n_components, self.sizes.n_hidden, self.sizes.width, self.n_features
        coding = 2 * d * k + 2 * min(d, k) * (k + hidden)
        per_row = coding + width**2 + 2 * width * d * self.settings.fit_dictionary
        return float(per_row) * self.n_samples * self._copies * self.sizes.n_draws

    def n_pass_tasks(self, slots: int) -> int:
        slots = slots_a_draw(slots, self.sizes.n_draws)
        edges = span_edges(self.n_samples, self.n_features, slots, gram_span_rows(self.settings.n_folds))
        return self.sizes.n_draws * (len(edges) - 1)

    def total_bytes(self, lanes: int) -> int:
        """For all workers together, with so many tasks at once."""
        others = self.sums_bytes - self.sums_bytes // self.sizes.n_draws
        return others + 2 * self.model_bytes + lanes * self.task_bytes

    def lanes(self, executor: Executor) -> int | None:
        """How many tasks fit in memory at once, or None if all slots may work. Refuses if none fits."""
        if self.settings.head == "svc" and self.n_samples > SVC_MAX_SAMPLES:
            raise InputError(
                f"the svc head takes at most {SVC_MAX_SAMPLES:,} rows, as its time grows with their square, "
                f"and the data has {self.n_samples:,}; use head='ridge'"
            )
        needs = [
            ("one task", self.task_bytes, "the smallest worker", executor.worker_memory),
            ("the job", self.total_bytes(1), "all workers together", executor.memory),
            (
                "the result",
                self.sums_bytes * self.settings.keep_sums + self.model_bytes,
                "this machine",
                machine_memory(),
            ),
        ]
        for what, needed, where, limit in needs:
            if needed > _USABLE * limit:
                raise InputError(
                    f"{what} needs about {gigabytes(needed)} of memory, and {where} can spare "
                    f"{gigabytes(_USABLE * limit)}; {self._remedy(what)}"
                )
        lanes = int((_USABLE * executor.memory - self.total_bytes(0)) // self.task_bytes)
        return None if lanes >= executor.slots else lanes

    def describe(self, executor: Executor) -> list[str]:
        sizes, k, slots = self.sizes, self.settings.n_folds, executor.slots
        n_solves = sizes.n_runs * k * (self.settings.fit_dictionary + self.settings.labelled)
        return [
            f"data:    {self.n_samples:,} rows of {self.n_features:,} features, {self.n_classes:,} classes",
            f"model:   K = {sizes.n_components}, L = {sizes.n_hidden}, r = {sizes.n_runs}, k = {k}; "
            f"products in {self.dtype}",
            f"work:    {self.operations / 1e9:,.1f} GFLOP in the Gram pass; cores: {slots}",
            f"tasks:   {self.n_pass_tasks(slots):,} for Gram blocks, {n_solves} solves",
            f"memory:  {gigabytes(self.task_bytes)} for one task; "
            f"{gigabytes(self.total_bytes(slots))} in all, of {gigabytes(executor.memory)}",
            f"disk:    {gigabytes(self.model_bytes)} for the model, "
            f"{gigabytes(self.sums_bytes)} for its sums",
        ]

    def _remedy(self, what: str) -> str:
        sizes, settings = self.sizes, self.settings
        widest = "n_hidden" if sizes.n_hidden >= sizes.n_components else "n_components"
        widest = "n_patch_atoms" if widest == "n_components" and settings.coder == "patch" else widest
        names = (
            [widest]
            + ["n_folds"] * (settings.n_folds > 1)
            + ["n_runs"] * (what != "one task" and sizes.n_runs > 1)
        )
        text = f"lower {' or '.join(names)} (K = {sizes.n_components}, L = {sizes.n_hidden})"
        can_drop = settings.labelled and settings.fit_dictionary and settings.head == "ridge"
        return text + ", or set fit_dictionary=false" * (can_drop and 2 * self.n_features > sizes.width)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"
