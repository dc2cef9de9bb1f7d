"""Test accuracies, computed one at a time and kept on disk, so that a reproduction can stop and resume."""

import hashlib
import json
import sys
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from common import Data, load
from controls import CONTROLS

_load = cache(load)


def subset(data: Data, per_class: int | None) -> Data:
    """The first `per_class` training rows of each class, in one fixed random order."""
    if per_class is None:
        return data
    order = np.random.default_rng(0).permutation(len(data.y_train))
    rows = np.sort(
        np.concatenate([order[data.y_train[order] == c][:per_class] for c in np.unique(data.y_train)])
    )
    return replace(data, X_train=data.X_train[rows], y_train=data.y_train[rows])


def classifier(data: Data, preset: str, seed: int, **params: Any) -> Any:
    from rvfldl_dask import RVFLDLClassifier

    return RVFLDLClassifier.from_preset(preset, image_shape=data.image_shape, random_state=seed, **params)


@dataclass(frozen=True)
class Cells:
    """A folder of results, a JSON file each. Missing ones are fitted for `sets` (None: all), or left out."""

    data_folder: Path
    folder: Path
    n_seeds: int
    sets: list[str] | None = None

    def data(self, name: str, per_class: int | None = None) -> Data:
        return subset(_load(self.data_folder, name), per_class)

    def accuracies(self, name: str, method: str, per_class: int | None = None, **params: Any) -> list[float]:
        """The test accuracy in percent for each seed. `method` is a preset or a control."""
        seeds = range(1 if method == "svc" else self.n_seeds)
        cells = [
            {"set": name, "per_class": per_class, "method": method, "params": params, "seed": s}
            for s in seeds
        ]
        return [found for cell in cells if (found := self._accuracy(cell)) is not None]

    def _accuracy(self, cell: dict[str, Any]) -> float | None:
        key = json.dumps(cell, sort_keys=True)
        path = (
            self.folder
            / f"{cell['set']}-{cell['method']}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.json"
        )
        if path.exists():
            return float(json.loads(path.read_text())["accuracy"])
        if self.sets is not None and cell["set"] not in self.sets:
            return None
        data, start = self.data(cell["set"], cell["per_class"]), time.process_time()
        if cell["method"] in CONTROLS:
            predicted = CONTROLS[cell["method"]](data, cell["seed"])
        else:
            model = classifier(data, cell["method"], cell["seed"], keep_sums=False, **cell["params"])
            predicted = model.fit(data.X_train, data.y_train).predict(data.X_test)
        accuracy, seconds = 100 * float(np.mean(predicted == data.y_test)), time.process_time() - start
        print(f"{accuracy:.2f}% in {seconds:.0f} CPU seconds: {key}", file=sys.stderr, flush=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".partial").write_text(json.dumps({**cell, "accuracy": accuracy}))
        path.with_suffix(".partial").replace(path)
        return accuracy


def describe(accuracies: list[float]) -> str:
    """ "mean ± deviation (seeds)"."""
    if len(accuracies) < 2:
        return f"{accuracies[0]:.2f} (1)" if accuracies else "not run"
    return f"{np.mean(accuracies):.2f} ± {np.std(accuracies, ddof=1):.2f} ({len(accuracies)})"
