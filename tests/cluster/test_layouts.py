"""The Gram pass and the solves on several workers: traffic, reads, tiles, checkpoints and the plan."""

import logging
import os
import signal
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client, get_task_stream
from internals import array_source, train, update
from numpy.testing import assert_allclose

from rvfldl_dask import InputError, RVFLDictionaryLearning, RVFLDLClassifier, RVFLDLRegressor
from rvfldl_dask._cli import main
from rvfldl_dask._execution.cluster import ClusterExecutor
from rvfldl_dask._execution.jobs import Workers
from rvfldl_dask._execution.local import LocalExecutor, StatedCluster
from rvfldl_dask._execution.threads import interleave, map_in_order
from rvfldl_dask._method import checkpoint
from rvfldl_dask._model.training import describe_plan
from rvfldl_dask._rvfldl import gram_pass, method
from rvfldl_dask._rvfldl.gram_pass import Layout
from rvfldl_dask.storage import write_blocks
from rvfldl_dask.storage._slices import StoreSlice

pytestmark = pytest.mark.xdist_group("layouts")
SMALL = {"n_components": 20, "n_hidden": 50, "scaling": "unit", "dtype": "float64", "random_state": 0}
ONE_SOLVE = SMALL | {"n_runs": 1, "n_folds": 1, "mu2": 0.1, "fit_dictionary": False}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=3, **options) as client:
        yield client


@pytest.fixture
def store(tmp_path, digits_split):
    return write_blocks(tmp_path / "store", [tuple(digits_split[::2])], chunk_rows=100)


@contextmanager
def laid_out(*layout):
    """Small models would never be cut up by the plan."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(method, "choose_layout", lambda costs, workers: Layout(*layout))
        patch.setattr(gram_pass, "PARTITION_ROWS", 300)
        yield


def assert_same(model, expected):
    for name in ("classifier_", "intercept_", "dictionary_", "held_out_accuracy_", "mu1_", "mu2_"):
        if getattr(expected, name, None) is not None:
            assert_allclose(getattr(model, name), getattr(expected, name), rtol=0, atol=1e-8)
    for sums, wanted in zip(*(own._model.kept().state.sums for own in (model, expected)), strict=True):
        for group, other in zip(sums.groups, wanted.groups, strict=True):
            assert group.n_rows == other.n_rows
            assert_allclose(group.gram, other.gram, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    "estimator",
    [
        RVFLDLClassifier(**SMALL, class_weight={3: 2.0}),
        RVFLDLClassifier(**SMALL, n_folds=1, fit_intercept=False, averaging="elementwise"),
        RVFLDictionaryLearning(**SMALL | {"scaling": "global"}, n_runs=1),
        RVFLDLRegressor(**SMALL, n_runs=1),
    ],
)
@pytest.mark.parametrize("layout", [(1, 5, 1, 2, 1), (2, 0, 3, 6, 1, True)])
def test_every_layout_gives_the_same_model(estimator, layout, digits_split):
    X, X_test, y, _ = digits_split
    expected = estimator.fit(X, y)
    with laid_out(*layout):
        model = type(estimator)(**estimator.get_params()).fit(X, y)
    assert_same(model, expected)
    if isinstance(model, RVFLDLRegressor):
        assert_allclose(model.predict(X_test), expected.predict(X_test), rtol=0, atol=1e-8)


def test_tiles_on_workers_and_their_update(client, store, digits_split, tmp_path):
    estimator = RVFLDLClassifier(**ONE_SOLVE)
    expected = train(RVFLDLClassifier(**ONE_SOLVE), store, LocalExecutor())
    with laid_out(1, 2, 1, 3, 1), get_task_stream(client) as stream:
        model = train(estimator, store, ClusterExecutor(client))
    assert_same(model, expected)
    assert len({task["worker"] for task in stream.data if task["key"][0].startswith("factor-tiles")}) == 2
    sent = received(client)
    assert any(name.startswith("take-tile") for name in sent)
    assert not any(name.startswith(("gram-blocks", "factor-tiles", "lay-out")) for name in sent)

    store = write_blocks(store.url, [(digits_split[1], digits_split[3] + 1)], append=True)
    with laid_out(1, 2, 1, 3, 1):
        model = update(model, store, ClusterExecutor(client))
    assert_same(model, update(expected, store, LocalExecutor()))


def received(client):
    """The stages whose results have gone from one worker to another since the last call."""

    def take(dask_worker):
        log = dask_worker.transfer_incoming_log
        return [key[0] for _ in range(len(log)) for key in log.pop()["keys"]]

    return [name for names in client.run(take).values() for name in names]


def test_one_set_of_sums_leaves_a_worker_whatever_its_threads_and_stages(client, store):
    received(client)
    with laid_out(1, 0, 2, 3, 1):
        model = train(RVFLDLClassifier(**ONE_SOLVE), store, ClusterExecutor(client))
    sent = received(client)
    assert sum("gram-blocks" in name for name in sent) == 1
    assert sum("sample-rows" in name or "merge-samples" in name for name in sent) == 1
    assert_same(model, train(RVFLDLClassifier(**ONE_SOLVE), store, LocalExecutor()))


def in_stage(number, act):
    stages = []

    @contextmanager
    def progress(label, total):
        if label.startswith("Summing") and label not in stages:
            stages.append(label)
            if len(stages) == number:
                act()
        yield lambda steps: None

    return progress


def stop():
    raise KeyboardInterrupt


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("layout", [(1, 2, 1, 3, 1), (1, 0, 2, 3, 1)])
def test_a_stopped_driver_resumes(client, store, tmp_path, monkeypatch, caplog, layout, shared):
    monkeypatch.setenv("RVFLDL_CHECKPOINT_SECONDS", "0")
    # Each process has a memory file system of its own, so the workers do not see that folder.
    folder = str(tmp_path / "checkpoint") if shared else f"memory://{tmp_path.name}"
    with laid_out(*layout), caplog.at_level(logging.INFO, "rvfldl_dask"):
        with pytest.raises(KeyboardInterrupt), get_task_stream(client) as stream:
            train(
                RVFLDLClassifier(**ONE_SOLVE),
                store,
                ClusterExecutor(client, in_stage(3, stop)),
                checkpoint=folder,
            )
        model = train(RVFLDLClassifier(**ONE_SOLVE), store, ClusterExecutor(client), checkpoint=folder)
    assert any(task["key"][0].startswith("save-checkpoint") for task in stream.data) == shared
    assert f"Resuming from a checkpoint: {2 * layout[2]} of" in caplog.text
    assert_same(model, train(RVFLDLClassifier(**ONE_SOLVE), store, LocalExecutor()))


def test_a_save_that_is_cut_short_leaves_the_one_before(store, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("RVFLDL_CHECKPOINT_SECONDS", "0")
    folder, write = str(tmp_path / "checkpoint"), checkpoint._Files.write

    def write_some(self, pieces, names):
        if self.saved.done == 3 and names != ["0-0-3"]:
            stop()
        write(self, pieces, names)

    with laid_out(1, 2, 1, 1, 1), caplog.at_level(logging.INFO, "rvfldl_dask"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(checkpoint._Files, "write", write_some)
            train(RVFLDLClassifier(**ONE_SOLVE), store, LocalExecutor(), checkpoint=folder)
        model = train(RVFLDLClassifier(**ONE_SOLVE), store, LocalExecutor(), checkpoint=folder)
    assert "Resuming from a checkpoint: 2 of" in caplog.text
    assert_same(model, train(RVFLDLClassifier(**ONE_SOLVE), store, LocalExecutor()))


def test_a_pass_of_one_stage_on_many_threads_is_saved(store, tmp_path, monkeypatch):
    monkeypatch.setenv("RVFLDL_CHECKPOINT_SECONDS", "0")
    executor = LocalExecutor()
    executor.threads = 48
    train(RVFLDLClassifier(**ONE_SOLVE), store, executor, checkpoint=str(tmp_path / "checkpoint"))
    assert len(list((tmp_path / "checkpoint").iterdir())) == 2


@pytest.mark.parametrize("when", ["pass", "solve"])
def test_tiles_survive_a_killed_worker(client, store, tmp_path, monkeypatch, when):
    monkeypatch.setenv("RVFLDL_CHECKPOINT_SECONDS", "0")
    client.wait_for_workers(2)
    executor, steps = ClusterExecutor(client, timeout=120), []
    persist = executor.persist

    def persist_or_kill(jobs, label=""):
        steps.extend(own.name for own in jobs[:1])
        if (
            steps[-1] == {"pass": "gram-blocks", "solve": "factor-tiles"}[when]
            and steps.count(steps[-1]) == 3
        ):
            os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
        return persist(jobs, label)

    executor.persist, before = persist_or_kill, set(client.nthreads())
    with laid_out(1, 2, 1, 3, 1):
        model = train(RVFLDLClassifier(**ONE_SOLVE), store, executor, checkpoint=str(tmp_path / "checkpoint"))
    assert set(client.nthreads()) != before
    assert_same(model, train(RVFLDLClassifier(**ONE_SOLVE), store, LocalExecutor()))


@pytest.mark.parametrize("threads", [2, 48])
def test_a_training_on_one_machine_reads_each_chunk_twice(tmp_path, monkeypatch, threads):
    X = np.random.default_rng(0).standard_normal((20_000, 40))
    store, read, chunks = (
        write_blocks(tmp_path / "store", [(X, X[:, 0] > 0)], chunk_rows=4096),
        StoreSlice.read,
        [],
    )
    monkeypatch.setattr(StoreSlice, "read", lambda self: (chunks.append(1) or own for own in read(self)))
    executor = LocalExecutor()
    executor.threads = threads
    assert train(RVFLDLClassifier(**SMALL), store, executor).n_runs_ == 2
    assert len(chunks) == 2 * 5


def plan(workers, n_rows, **params):
    source = array_source(np.broadcast_to(np.uint8(0), (n_rows, 784)), None, np.arange(10))
    return "\n".join(describe_plan(RVFLDLClassifier(**params)._spec(), source, StatedCluster(workers)))


def test_the_plan_takes_tiles_only_where_the_whole_does_not_fit():
    wide, small = (
        {"n_hidden": 16_000, "n_runs": 1, "n_folds": 1, "fit_dictionary": False},
        Workers(4, 1, 2 * 10**9),
    )
    assert "tiles for each run, on 4 workers" in plan(small, 60_000, **wide)
    assert "tiles" not in plan(replace(small, memory=20 * 10**9), 60_000, **wide)
    with pytest.raises(InputError, match=r"needs about .* on each worker.*add workers"):
        plan(replace(small, count=2), 60_000, **wide)


def test_few_rows_do_not_get_a_whole_cluster():
    few, many = (
        plan(Workers(100, 16, 64 * 10**9), n).split("pays for ")[1].split()[0] for n in (6000, 10**8)
    )
    assert int(few) < 10 and int(many) == 100


def test_plan_for_a_cluster_that_is_not_running(tmp_path, capsys):
    write_blocks(tmp_path / "store", [(np.zeros((10, 784), np.uint8), np.arange(10))])
    command = ["train", str(tmp_path / "store"), str(tmp_path / "model"), "--workers=100", "--threads=16"]
    assert main([*command, "--plan", "--rows=1000000"]) == 0
    lines = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert (
        "1,000,000 rows" in lines["data"] and "100 with 16" in lines["workers"] and "GFLOP" in lines["chain"]
    )
    assert 1 < float(lines["traffic"].split()[0]) <= 55
    assert main(command) == 1
    assert "--threads needs --plan" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_threads_within_a_job_keep_the_order(threads):
    buffers = [np.zeros(1) for _ in range(threads)]
    functions = [lambda value, out=out: np.add(value, 0, out=out) for out in buffers]
    assert [int(own[0]) for own in map_in_order(functions, range(11))] == list(range(11))
    found = list(interleave((iter(range(10 * n, 11 * n)) for n in range(5)), threads))
    assert sorted(found) == [value for n in range(5) for value in range(10 * n, 11 * n)]
