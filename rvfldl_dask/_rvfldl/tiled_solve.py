"""Ridge solves on sums that lie in tiles: a right-looking Cholesky factorisation, in which no tile moves.

Each step sends one factored panel to the other workers. The driver takes the steps one by one, since in one
graph Dask would finish a worker's panels in turn, and so keep every panel that it was sent.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import getitem
from typing import Any

import numpy as np

from rvfldl_dask._execution.jobs import Executor, Job, Persisted, job
from rvfldl_dask._execution.threads import map_in_order
from rvfldl_dask._linalg.penalties import Outline, side_by_side
from rvfldl_dask._linalg.ridge import is_safe
from rvfldl_dask._linalg.sums import FoldSums, Sums
from rvfldl_dask._linalg.tiles import Panel, tile_diagonal, tile_excess
from rvfldl_dask._rvfldl.bands import TiledSums
from rvfldl_dask._stored import Array

Targets = Callable[[Sums], Array]


def _outlines(band: Sequence[FoldSums], tiles: Sequence[range], width: int) -> list[Outline | None]:
    """Each group's outline, whose diagonal is zero outside these tiles."""

    def outline(parts: Sequence[Any]) -> Outline:
        diagonal = np.zeros(width)
        for tile, own in zip(tiles, parts, strict=True):
            diagonal[tile] = tile_diagonal(own.gram, tile, width)
        return Outline.of(parts[0], diagonal)

    return [parts[0] and outline(parts) for parts in zip(*(own.groups for own in band), strict=True)]


def _lay_out(
    band: Sequence[FoldSums], tiles: Sequence[range], fold: int | None, targets: Targets, penalties: Array,
    dtype: str,
) -> tuple[Panel, ...]:  # fmt: skip
    training = zip(tiles, (own.without(fold) for own in band), strict=True)
    return tuple(Panel.of(own.gram, targets(own), tile, penalties, dtype) for tile, own in training)


def _eliminate(panels: Sequence[Panel], pivot: Panel, threads: int) -> tuple[Panel, ...]:
    return tuple(map_in_order([partial(Panel.eliminated, pivot=pivot)] * threads, panels))


def _substitute(panels: Sequence[Panel], number: int, later: Array | None) -> Array:
    return panels[number].substituted(later)


def _excess(
    band: Sequence[FoldSums], tiles: Sequence[range], fold: int, targets: Targets, solution: Array
) -> Array:
    held_out: list[Any] = [own.groups[fold] for own in band]
    shares = [
        tile_excess(own.gram, targets(own), tile, solution) for tile, own in zip(tiles, held_out, strict=True)
    ]
    return np.sum(shares, axis=0)


@dataclass(frozen=True)
class TiledSolver:
    sums: TiledSums
    executor: Executor

    @cached_property
    def outlines(self) -> list[Outline | None]:
        by_band = self.executor.run(self.on_bands("take-diagonal", _outlines, self.sums.width))
        return [
            parts[0] and replace(parts[0], diagonal=sum(own.diagonal for own in parts))
            for parts in zip(*by_band, strict=True)
        ]

    def on_bands(
        self, name: str, function: Callable[..., Any], *args: Any, tags: tuple[str, ...] = ()
    ) -> list[Job]:
        pairs = zip(self.sums.bands, self.sums.held, strict=True)
        return [
            job(name, function, held, band.tiles, *args, tags=tags, place=held.place) for band, held in pairs
        ]

    def solve(
        self, fold: int | None, targets: Targets, penalty: float, intercept: bool, dtype: str,
        tags: tuple[str, ...] = (),
    ) -> Array:  # fmt: skip
        """Solve on all rows but a fold's: in `dtype`, or in float64 if the penalty is too small for that."""
        diagonal = np.sum([own.diagonal for n, own in enumerate(self.outlines) if own and n != fold], axis=0)
        penalties = np.append(np.full(self.sums.width - intercept, penalty), [0.0] * intercept)
        if dtype != "float64" and is_safe(penalty, diagonal, intercept, dtype):
            with suppress(np.linalg.LinAlgError):
                return self._solve(fold, targets, penalties, dtype, tags)
        return self._solve(fold, targets, penalties, "float64", tags)

    def _solve(
        self, fold: int | None, targets: Targets, penalties: Array, dtype: str, tags: tuple[str, ...]
    ) -> Array:
        executor, bands = self.executor, self.sums.bands
        threads = 1 if executor.workers.in_process else executor.workers.threads  # here, BLAS has the threads
        panels = executor.persist(
            self.on_bands("lay-out-tiles", _lay_out, fold, targets, penalties, dtype, tags=tags)
        )
        steps = sorted(
            (tile.start, owner, at) for owner, band in enumerate(bands) for at, tile in enumerate(band.tiles)
        )
        for start, owner, at in steps[:-1]:
            pivot = job("take-tile", getitem, panels[owner], at, tags=tags, place=panels[owner].place)
            jobs = {
                number: job("factor-tiles", _eliminate, own, pivot, threads, tags=tags, place=own.place)
                for number, own in enumerate(panels)
                if bands[number].tiles[-1].start > start
            }
            done = dict(zip(jobs, executor.persist(list(jobs.values())), strict=True))
            panels = [done.get(number, own) for number, own in enumerate(panels)]
            del jobs, pivot  # they would keep this step's inputs through the next
        solution: Any = None
        for _, owner, at in reversed(steps):
            own = panels[owner]
            solution = job("substitute-tiles", _substitute, own, at, solution, tags=tags, place=own.place)
        return executor.run([solution])[0]


@dataclass(frozen=True)
class TiledFold:
    """A `Fold` whose sums lie in tiles."""

    solver: TiledSolver
    number: int
    columns: Array

    def solve(self, penalty: float, intercept: bool, dtype: str) -> Array:
        targets, tags = partial(side_by_side, columns=self.columns), (f"penalty {penalty:.3g}",)
        return self.solver.solve(self.number, targets, penalty, intercept, dtype, tags)

    def excess(self, solution: Array) -> Array:
        args = (self.number, partial(side_by_side, columns=self.columns), Persisted(solution, "solution"))
        return np.sum(self.solver.executor.run(self.solver.on_bands("score-tiles", _excess, *args)), axis=0)
