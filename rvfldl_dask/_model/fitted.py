"""A fitted model, and the record of its training."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rvfldl_dask._data.blocks import Block, block_rows
from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._data.ranges import ColumnRanges
from rvfldl_dask._data.sampling import SampleSize, sample_rows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._data.split import Split
from rvfldl_dask._data.text import TextEncoder
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._margin.model import MarginModel
from rvfldl_dask._method import Facts, Method
from rvfldl_dask._model.drift import DRIFT_LIMIT, SAMPLE_ROWS, Counts, Profile
from rvfldl_dask._model.explanation import Explainer, fit_explainer, importances
from rvfldl_dask._model.partly_labelled import supervised_part, supervised_state
from rvfldl_dask._model.spec import ModelSpec
from rvfldl_dask._model.validation import Recent, Validation
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._stored import Array, plain, stored
from rvfldl_dask._tables.network import TableNetwork
from rvfldl_dask._tasks.base import Predictor, Scores, Skill, Task
from rvfldl_dask._tasks.classification import Classification
from rvfldl_dask.storage._schema import Schema

if TYPE_CHECKING:
    from rvfldl_dask.storage import Store

_MOST_RANKED = 1000


@stored("origin")
@dataclass(frozen=True)
class Origin:
    """The batches of one store that a model has learned, less the validation split.

    `map_batches` are those from which its feature map was drawn.
    """

    store_id: str
    store_version: int
    data_version: str
    batches: Sequence[int]
    validation_fraction: float
    map_batches: Sequence[int]

    @classmethod
    def of(cls, source: Source, map_batches: Sequence[int] | None = None) -> "Origin":
        store = source.store
        assert store is not None
        batches = [batch.number for batch in store.batches]
        drawn = batches if map_batches is None else map_batches
        return cls(store.store_id, store.version, store.data_version, batches, source.reserve.fraction, drawn)


@stored("record")
@dataclass(frozen=True)
class Record:
    """How a model came about. The times, `skill` and `warnings` are those of its last training or update.

    Attributes
    ----------
    origins : the stores that it has learned from, the first first
    other_rows : whether it has also learned rows that no store holds
    unreserved : batches of the first store whose reserved rows it may have learned, under an earlier rule
    first_format : the model format of the release that drew its feature map
    """

    seed: int
    n_samples: int
    facts: Facts
    origins: tuple[Origin, ...]
    other_rows: bool
    seconds: float = 0.0
    stage_seconds: Mapping[str, float] = field(default_factory=dict)
    n_updates: int = 0
    n_new_samples: int | None = None
    skill: Skill | None = None
    warnings: tuple[str, ...] = ()
    first_format: int = 3
    split: Split = field(default_factory=Split)
    validation: Validation = field(default_factory=Validation)
    unreserved: tuple[int, ...] = ()

    def origin(self, store: "Store") -> Origin | None:
        return next((origin for origin in self.origins if origin.store_id == store.store_id), None)

    def learned(self, store: "Store") -> set[int]:
        """The batches of that store which the model has learned."""
        return set(origin.batches) if (origin := self.origin(store)) else set()

    def seen_reserve(self, store: "Store", split: Split) -> set[int]:
        """The batches in which it has learned rows that this split reserves."""
        is_alike = self.validation_fraction and self.split.reserving == split.reserving
        return self.learned(store) & {*self.unreserved} if is_alike else self.learned(store)

    @property
    def validation_fraction(self) -> float:
        return self.origins[0].validation_fraction if self.origins else 0.0


@dataclass(frozen=True)
class Kept:
    """What only updates need: the method's state, the task as it was summed, and the columns' ranges."""

    state: Any
    task: Task
    ranges: ColumnRanges


@dataclass(frozen=True)
class FittedModel:
    """`kept` gives what updates need. That is large, so a loaded model reads it only on demand.

    `schema` has the source's columns. The predictor takes those, and then the ones that `text` derives.
    """

    spec: ModelSpec
    schema: Schema
    task: Task
    predictor: Predictor
    record: Record
    kept: Callable[[], Kept] | None = None
    profile: Profile = field(default_factory=Profile)
    recent: Recent | None = None
    text: TextEncoder | None = None

    @property
    def input_schema(self) -> Schema:
        """The predictor's columns."""
        return self.text.widened(self.schema) if self.text else self.schema

    @property
    def source_columns(self) -> Array:
        """For each of the predictor's columns, the one in the source that it is or comes from."""
        return np.array([*range(self.schema.n_features), *(self.text.origins if self.text else ())])

    def reading(self, source: Source) -> Source:
        """The source's rows as the predictor takes them."""
        return source.with_text(self.text)

    @property
    def split(self) -> Split:
        return self.record.split

    @property
    def method(self) -> Method:
        return self.spec.method(self.record.seed, self.schema)

    @property
    def classes(self) -> Array | None:
        return self.task.classes if isinstance(self.task, Classification) else None

    def _background(self) -> Block | None:
        """Training rows in random order. In formats 1 and 2, only nodes and kept sums may hold any."""
        if self.profile.background:
            return self.profile.background.rows
        if isinstance(network := supervised_part(self.predictor), TableNetwork):
            return Block(network.centres, None, np.ones(len(network.centres)))
        return (self.kept and supervised_state(self.kept().state).sample.rows) or None

    @cached_property
    def importances(self) -> Array | None:
        """Each source column's, unless the model holds no training rows or has too many columns."""
        if self.schema.n_features > _MOST_RANKED or (rows := self._background()) is None:
            return None
        return importances(self.predictor.scores, rows.X, self.source_columns)

    @cached_property
    def explainer(self) -> Explainer:
        """A model that holds no training rows has a scaler, and is explained against its typical row."""
        if (rows := self._background()) is None:
            network = supervised_part(self.predictor)
            assert isinstance(network, Network | MarginModel)
            rows = Block(network.scaler.typical_row(self.schema.n_features), None, np.ones(1))
        return fit_explainer(self.task, self.predictor, rows, self.source_columns)

    def evaluate(self, source: Source, executor: Executor, lenient: bool = False) -> Scores:
        """Score all rows. If `lenient`, those with labels that the model has never seen are left out."""
        self.schema.require(source.own_schema)
        source = self.reading(source)
        schema = replace(source.schema, image_shape=self.schema.image_shape or source.schema.image_shape)
        return self.task.evaluate(
            self.predictor,
            self.spec.with_labels(replace(source, schema=schema)).labelled(),
            executor,
            lenient,
        )

    def count(self, source: Source, executor: Executor) -> Counts | None:
        """A sample of the rows, in the bins of the profile."""
        source = self.reading(source)
        size = SampleSize(min(SAMPLE_ROWS, block_rows(source.n_features)))
        rows = sample_rows(source.unlabelled(), RowHasher(0, exact=True), size, executor).sample.rows
        if not len(rows):
            return None
        return self.profile.count(
            rows.X, self.task.outcomes(self.task.outputs(self.predictor, rows.X)), rows.weights
        )

    def drift(
        self, counts: Counts | None, limit: float = DRIFT_LIMIT, ignored: Collection[str] = ()
    ) -> str | None:
        """How counted rows differ from the training rows, if they do."""
        return (
            None
            if counts is None
            else self.profile.drift(counts, self.input_schema, self.classes, limit, ignored)
        )

    def summary(self) -> dict[str, Any]:
        """The model in JSON values, for `rvfldl info`, registries and artifacts."""
        record, facts = self.record, plain(self.record.facts)
        for name in ("map_version", *(() if facts["n_unlabelled"] else ("n_unlabelled", "uses_graph"))):
            del facts[name]
        facts[f"held_out_{self.task.held_out_metric}"] = facts.pop("held_out")
        none: dict[str, Any] = {
            **dict.fromkeys(("store_id", "store_version", "data_version")),
            "batches": [],
            "map_batches": [],
        }
        origin = plain(record.origins[0]) if record.origins else none
        origin["reserve"] = origin.pop("validation_fraction", 0.0)
        names = self.schema.feature_names or range(self.schema.n_features)
        counts = ("seed", "n_samples", "n_updates", "n_new_samples", "seconds", "stage_seconds", "warnings")
        return plain(
            {
                "estimator": self.spec.estimator,
                **{name: value for name, value in vars(self.schema).items() if name != "task"},
                "text_columns": [names[text.column] for text in self.text.columns] if self.text else [],
                "classes": self.classes,
                "params": self.spec.params,
                **self.task.facts(),
            }
            | {name: getattr(record, name) for name in counts}
            | {"validation": record.validation}
            | origin
            | facts
        )
