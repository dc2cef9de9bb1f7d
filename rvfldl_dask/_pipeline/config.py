"""The TOML config of the flows. Reading it imports neither Prefect nor distributed."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import Field, InstanceOf, model_validator

from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.presets import make_spec
from rvfldl_dask._execution.options import ClusterOptions
from rvfldl_dask._model.drift import DRIFT_LIMIT
from rvfldl_dask._model.spec import ModelSpec
from rvfldl_dask._pipeline.config_tables import ConfigTable, Duration, read_table, require_known
from rvfldl_dask._pipeline.paths import is_inside
from rvfldl_dask._tasks.base import USUAL_TOLERANCES
from rvfldl_dask.storage import ReadOptions

Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Decibels = Annotated[float, Field(ge=0)]

_VALIDATION_FRACTION = 0.05
_TASKS = {"classifier": "classification", "regressor": "regression", "dictionary": "reconstruction"}
_TABLES = ["data", "model", "cluster", "schedule", "gate", "predict", "notify"]
_READ_KEYS = [option.name for option in fields(ReadOptions)]
_PATH_KEYS = {
    "data": ("source", "store", "labels", "validation"),
    "model": ("output",),
    "cluster": ("tls_ca_file", "tls_cert", "tls_key", "performance_report"),
    "predict": ("source", "output", "labels"),
}


@dataclass(frozen=True)
class Files:
    """A file, folder or pattern, and how to read it."""

    source: str
    options: ReadOptions


class DataSettings(ConfigTable):
    """[data]: where rows arrive, where they are kept, and which rows no model learns."""

    store: Text
    source: InstanceOf[Files] | None = None
    batch_per_folder: bool = False
    validation: InstanceOf[Files] | None = None
    validation_fraction: Annotated[float, Field(ge=0, lt=1)] | None = None
    chunk_rows: Count | None = None
    settle: Duration = timedelta(seconds=5)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.validation is not None and self.validation_fraction:
            raise InputError("give either validation or validation_fraction, not both")
        return self

    @property
    def split_fraction(self) -> float:
        """The share of the store's rows that training leaves out."""
        if self.validation is not None:
            return 0.0
        return _VALIDATION_FRACTION if self.validation_fraction is None else self.validation_fraction


class ModelSettings(ConfigTable):
    """[model]: the estimator and its registry. `params` holds the keys that are estimator parameters."""

    output: Text
    preset: Text = "default"
    kind: Literal["auto", "classifier", "regressor", "dictionary"] = "auto"
    seed: Whole = 0
    keep: Count | None = None
    window: Duration | None = None
    onnx: bool = False
    onnx_exact: bool = False
    params: dict[str, Any] = Field(default_factory=dict)

    @property
    def workspace(self) -> str:
        """The folder beside the registry that holds the run lock and the checkpoints."""
        return f"{self.output.rstrip('/')}.work"

    def spec(self, task: str) -> ModelSpec:
        """The model for data whose labels are for this task, unless `kind` names another."""
        try:
            return make_spec(
                self.preset, {"random_state": self.seed, **self.params}, _TASKS.get(self.kind, task)
            )
        except InputError as error:
            raise InputError(f"[model]: {error}") from None


class Timing(ConfigTable):
    """When a served flow runs."""

    cron: Text | None = None
    interval: Duration | None = None
    timezone: Text = "UTC"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.cron is not None and self.interval is not None:
            raise InputError("give either cron or interval, not both")
        if self.interval is not None and self.interval < timedelta(seconds=1):
            raise InputError("interval must be at least one second")
        try:
            zone = ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise InputError(f"unknown timezone {self.timezone!r}; use a name like 'Europe/Paris'") from None
        if self.cron is not None:
            try:
                # Cron dialects disagree on whether a sixth field is the first or the last.
                if len(self.cron.split()) != 5:
                    raise CronSimError("it needs five fields: minute, hour, day, month, weekday")
                CronSim(self.cron, datetime.now(zone))
            except CronSimError as error:
                raise InputError(f"cron {self.cron!r} is not valid ({error})") from None
        return self

    @property
    def is_set(self) -> bool:
        return self.cron is not None or self.interval is not None


class ScheduleSettings(Timing):
    """[schedule]: when training runs, how often it starts afresh, and how its stages retry."""

    retrain_every: Duration | None = None
    max_updates: Whole | None = None
    retries: Whole = 2
    retry_delay: Duration = timedelta(seconds=10)


class GateSettings(ConfigTable):
    """[gate]: how far an arriving batch, and a new model, may fall short."""

    accuracy_drop: Share = USUAL_TOLERANCES["accuracy_drop"]
    class_drop: Share = USUAL_TOLERANCES["class_drop"]
    slack_rows: Whole = 3
    min_accuracy: Share | None = None
    psnr_drop: Decibels = 0.5
    min_psnr: Decibels | None = None
    check_batches: bool = True
    batch_accuracy_drop: Share | None = None
    batch_psnr_drop: Decibels = 6.0
    require_skill: bool = True
    rmse_rise: Annotated[float, Field(ge=0)] = USUAL_TOLERANCES["rmse_rise"]
    max_rmse: Annotated[float, Field(ge=0)] | None = None
    batch_rmse_rise: Annotated[float, Field(ge=0)] | None = None
    metric: Literal[
        "auto", "accuracy", "balanced_accuracy", "roc_auc", "average_precision", "log_loss",
        "poisson_deviance", "tweedie_deviance",
    ] = "auto"  # fmt: skip
    metric_drop: Annotated[float, Field(ge=0)] | None = None
    batch_metric: Literal["auto", "accuracy", "roc_auc"] = "auto"
    batch_metric_drop: Share | None = None
    drift_limit: Annotated[float, Field(gt=0)] = DRIFT_LIMIT
    drift_ignore: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _implied_metrics(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Whoever sets a tolerance for accuracy means accuracy, and a `batch_metric` brings its limit."""
        implied: dict[str, Any] = {"metric": "accuracy"} if {"accuracy_drop", "class_drop"} & {*table} else {}
        limit = {"accuracy": "batch_accuracy_drop", "roc_auc": "batch_metric_drop"}.get(
            str(table.get("batch_metric"))
        )
        return implied | ({limit: 0.1} if limit else {}) | table


class PredictSettings(Timing):
    """[predict]: the files to label, and the folder for the results."""

    source: InstanceOf[Files]
    output: Text
    proba: bool = False
    top_k: Count | None = None
    interval_coverage: Annotated[float, Field(gt=0, lt=1)] | None = None
    quantiles: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = ()
    explain: Count | None = None
    model_version: bool = False
    format: Literal["csv", "parquet"] = "csv"
    settle: Duration = timedelta(seconds=5)


class NotifySettings(ConfigTable):
    """[notify]: where to tell of a run, and of which outcomes."""

    webhook: Annotated[Text | None, Field(repr=False)] = None
    webhook_variable: Text | None = None
    block: Text | None = None
    on: tuple[Literal["failed", "refused", "warning", "published"], ...] = ("failed", "refused", "warning")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.webhook and self.webhook_variable:
            raise InputError("give either webhook or webhook_variable, not both")
        if self.webhook and not self.webhook.startswith(("http://", "https://")):
            raise InputError("webhook must start with http:// or https://")
        if self.webhook_variable and "://" in self.webhook_variable:
            raise InputError("webhook_variable must be the name of an environment variable, not a URL")
        if self.block and self.block.count("/") != 1:
            raise InputError("block must be a block's type and name, such as 'slack-webhook/alerts'")
        return self


@dataclass(frozen=True)
class Config:
    """A checked config whose paths are absolute. `written` is the file's own tables, less the webhook."""

    path: Path
    data: DataSettings | None
    model: ModelSettings
    cluster: ClusterOptions
    schedule: ScheduleSettings
    gate: GateSettings
    predict: PredictSettings | None
    notify: NotifySettings
    written: Mapping[str, Any] = field(repr=False)

    def training_data(self) -> DataSettings:
        if self.data is None:
            raise InputError(f"{self.path}: training needs a [data] table")
        return self.data

    def prediction(self) -> PredictSettings:
        if self.predict is None:
            raise InputError(f"{self.path}: prediction needs a [predict] table")
        return self.predict


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a config and check all of it. Relative paths are relative to the file."""
    file, written = _read(path)
    try:
        return _config(file, written)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def load_notify(path: str | os.PathLike[str]) -> NotifySettings | None:
    """A config's [notify] table, if it has a sound one: its owner wants to hear of a mistake elsewhere."""
    with suppress(InputError):
        if isinstance(table := _read(path)[1].get("notify"), dict):
            return read_table(NotifySettings, table, "[notify]")
    return None


def _read(path: str | os.PathLike[str]) -> tuple[Path, dict[str, Any]]:
    if "://" in os.fspath(path):
        raise InputError("the config must be a file on this machine, not a URL")
    file = Path(path).expanduser()
    file = file.parent.resolve() / file.name
    try:
        return file, tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _config(file: Path, written: dict[str, Any]) -> Config:
    for name, table in written.items():
        if not isinstance(table, dict):
            raise InputError(f"the key {name!r} must be inside a table, such as [data] or [model]")
    require_known(written, _TABLES, "the config", "table")
    tables = {name: _resolved(written.get(name, {}), _PATH_KEYS.get(name, ()), file) for name in _TABLES}
    only_predicts = "predict" in written and "data" not in written
    config = Config(
        path=file,
        data=None if only_predicts else _data(tables["data"], file),
        model=_model(tables["model"]),
        cluster=read_table(ClusterOptions, tables["cluster"], "[cluster]"),
        schedule=read_table(ScheduleSettings, tables["schedule"], "[schedule]"),
        gate=read_table(GateSettings, tables["gate"], "[gate]"),
        predict=_predict(tables["predict"]) if "predict" in written else None,
        notify=read_table(NotifySettings, tables["notify"], "[notify]"),
        written=written
        | ({"notify": written["notify"] | {"webhook": "***"}} if "webhook" in tables["notify"] else {}),
    )
    if config.data is not None:
        store, output = config.data.store, config.model.output
        if is_inside(store, output) or is_inside(output, store):
            raise InputError("[data] store and [model] output must be separate folders")
    return config


def _resolved(table: dict[str, Any], keys: tuple[str, ...], file: Path) -> dict[str, Any]:
    def resolve(value: Any) -> Any:
        if not isinstance(value, str) or not value or "://" in value:
            return value
        return os.path.normpath(file.parent / os.path.expanduser(value))  # noqa: PTH111  (never raises)

    return {key: resolve(value) if key in keys else value for key, value in table.items()}


def _read_options(table: dict[str, Any], where: str) -> ReadOptions:
    return read_table(ReadOptions, {key: table[key] for key in _READ_KEYS if key in table}, where)


def _with_files(table: dict[str, Any], own_keys: Iterable[str], where: str) -> dict[str, Any]:
    """The table's own keys, with `source` and the keys of `ReadOptions` gathered into one `Files`."""
    require_known(table, [*own_keys, *_READ_KEYS], where)
    values = {key: table[key] for key in own_keys if key in table}
    if "source" in table:
        if not isinstance(table["source"], str) or not table["source"]:
            raise InputError(f"{where} source must be the path of a file or a folder, a pattern, or a URL")
        values["source"] = Files(table["source"], _read_options(table, where))
    return values


def _data(table: dict[str, Any], file: Path) -> DataSettings:
    values = _with_files(table, DataSettings.model_fields, "[data]")
    if "validation" in table:
        values["validation"] = _validation(table, file)
    return read_table(DataSettings, values, "[data]")


def _validation(data: dict[str, Any], file: Path) -> Files:
    where, own = "[data] validation", data["validation"]
    own = _resolved(own, ("source", "labels"), file) if isinstance(own, dict) else {"source": own}
    shared = vars(_read_options(data, "[data]").for_validation())
    if "split" in own:
        shared |= {"x_key": None, "y_key": None}
    if "labels" in own:
        shared |= {"label_column": None, "y_key": None}
    values = _with_files(shared | own, ["source"], where)
    if "source" not in values:
        raise InputError(f"{where} needs the key 'source'")
    return values["source"]


def _model(table: dict[str, Any]) -> ModelSettings:
    if "seed" in table and "random_state" in table:
        raise InputError("[model]: give either seed or random_state, not both")
    own_keys = ModelSettings.model_fields.keys() - {"params"}
    own = {key: value for key, value in table.items() if key in own_keys}
    params = {key: value for key, value in table.items() if key not in own_keys}
    # Whether the data has labels is not known yet, so the settings may suit either estimator.
    specs = _possible_specs(read_table(ModelSettings, {"output": "-"} | own, "[model]"))
    require_known(params, own_keys.union(*(spec.params for spec in specs)), "[model]")
    settings = read_table(ModelSettings, own | {"params": params}, "[model]")
    _possible_specs(settings)
    return settings


def _possible_specs(settings: ModelSettings) -> list[ModelSpec]:
    found, errors = [], []
    for task in _TASKS.values():
        try:
            found.append(settings.spec(task))
        except InputError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def _predict(table: dict[str, Any]) -> PredictSettings:
    values = _with_files(table, PredictSettings.model_fields, "[predict]")
    return read_table(PredictSettings, values, "[predict]")
