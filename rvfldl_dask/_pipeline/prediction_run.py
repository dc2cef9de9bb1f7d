"""The stages of a batch prediction: a file of predictions for each source file that has none yet."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.lazy_cluster import LazyCluster
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.format import read_model
from rvfldl_dask._operations.prediction import Extras, check_extras, pinned, write_predictions
from rvfldl_dask._pipeline.arrivals import about, outside, settled, warn
from rvfldl_dask._pipeline.config import Config
from rvfldl_dask._pipeline.paths import below
from rvfldl_dask.storage import Store
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._kinds import kind_of
from rvfldl_dask.storage._location import Location, without_query
from rvfldl_dask.storage._readers import Expected, NoFilesError, Unit, list_units
from rvfldl_dask.storage._readers.files import is_remote, shown
from rvfldl_dask.storage._registry import resolve_model


class PredictionRun:
    """One run of a config's [predict] table. The caller holds the run lock, and closes the cluster."""

    def __init__(self, config: Config, cluster: LazyCluster) -> None:
        self.config, self.cluster, self._settings = config, cluster, config.prediction()
        self.written: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        self._warn = partial(warn, self.warnings)
        self.model: FittedModel | None = None
        self._extras = Extras()

    def check(self) -> None:
        """Refuse a registry without a current model, unless this config's training has yet to make one."""
        if self.config.data is None:
            resolve_model(self.config.model.output)

    def find(self) -> list[Unit]:
        """The complete sources that have no predictions yet."""
        source, todo = self._settings.source, []
        if kind_of(source.source) == "store":
            units = [Unit(source.source, ())]
        else:
            try:
                units = list_units(
                    source.source, source.options, Expected(split="test", labels="ignored")
                ).units
            except NoFilesError:
                units = []
        for unit in outside(units, self._settings.output):
            if not self._target(unit).exists():
                todo.append(unit)
            elif _is_newer(unit, self._target(unit)):
                advice = f"remove {shown(self._target(unit).url)} to predict it again"
                self._warn(f"{shown(unit.name)} has changed since it was predicted; {advice}")
        ready, waiting = settled(todo, self._settings.settle)
        for problem in waiting:
            self._warn(problem)
        return ready

    def load(self) -> None:
        """Read the current model once, so that one version labels all of a run's files."""
        settings = self._settings
        address, version = pinned(self.config.model.output, settings.model_version)
        self.model = read_model(address)
        coverage, quantiles = settings.interval_coverage, settings.quantiles
        self._extras = Extras(settings.proba, settings.top_k, coverage, version, quantiles, settings.explain)
        if not self.model.task.supervised:
            raise InputError("the current model is a dictionary and has no classes to predict")
        check_extras(self.model, self._extras)

    def predict(self, unit: Unit) -> None:
        """Write one source's predictions. A bad source is reported and stops no other."""
        assert self.model is not None
        settings, target = self._settings, self._target(unit)
        executor = self.cluster.workers(*([] if unit.files else [Store.open(unit.name)]))
        options = replace(settings.source.options, labels=None)
        try:
            scored = write_predictions(self.model, unit.name, target.url, executor, options, self._extras)
        except InputError as error:
            self._warn(about(unit.name, error))
        else:
            self.written.append(
                {"source": shown(unit.name), "output": shown(target.url), "n_samples": scored.n_rows}
            )
            gate = self.config.gate
            if drift := self.model.drift(scored.counts, gate.drift_limit, gate.drift_ignore):
                self._warn(f"{shown(unit.name)} shows {drift}")

    def _target(self, unit: Unit) -> Location:
        """The output keeps the source's path below the pattern's folder, so that no two names collide."""
        settings = self._settings
        name = below(without_query(unit.name), without_query(settings.source.source))
        return locate(settings.output) / f"{name}.predictions.{settings.format}"


def _is_newer(unit: Unit, target: Location) -> bool:
    if not is_remote(unit.name) and not is_remote(target.url):
        with suppress(OSError):
            written = Path(target.url).stat().st_mtime
            return any(Path(file).stat().st_mtime > written for file in unit.files)
    return False
