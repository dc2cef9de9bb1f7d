"""What the commands do with a store, for tests that hold an estimator."""

from sklearn.base import clone

from rvfldl_dask._data.partitions import ArrayRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._model import training, updating


def array_source(*columns):
    return Source.of_rows(ArrayRows(*columns))


def train(estimator, store, executor, *, reserve=0.0, checkpoint=None):
    return estimator._adopt(
        training.train(estimator._spec(), Source.of_store(store, reserve), executor, checkpoint)
    )


def describe_plan(estimator, store, executor):
    return training.describe_plan(estimator._spec(), Source.of_store(store), executor)


def plan_update(estimator, store):
    return updating.plan_update(estimator._model, store)


def update(estimator, store, executor):
    updating.require_updatable(estimator._model, store)
    model = updating.update(estimator._model, estimator._spec(), Source.of_store(store), executor)
    return clone(estimator)._adopt(model)


def evaluate(estimator, source, executor, **options):
    return estimator._model.evaluate(source, executor, **options).as_json()
