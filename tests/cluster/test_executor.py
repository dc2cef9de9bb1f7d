"""The executor's contract, on the default cluster: one worker in this process."""

import logging
import operator
import tracemalloc
import urllib.request
from contextlib import contextmanager

import cluster_jobs
import numpy as np
import pytest
from cluster_programs import until
from threadpoolctl import threadpool_limits

from rvfldl_dask import InputError
from rvfldl_dask._execution.blas import available_threads
from rvfldl_dask._execution.connect import open_cluster
from rvfldl_dask._execution.jobs import Persisted, job, tree_sum
from rvfldl_dask._execution.options import ClusterOptions
from rvfldl_dask._execution.progress import no_progress


@pytest.fixture(scope="module")
def cluster():
    with threadpool_limits(2, "blas"), open_cluster(ClusterOptions(dashboard_address="0")) as executor:
        yield executor


@pytest.fixture
def executor(cluster):
    cluster.progress = no_progress
    yield cluster
    until(lambda: not cluster.client.cluster.scheduler.tasks)


def stored_keys(executor):
    return set(executor.client.cluster.workers[0].data)


def test_run_gives_results_in_order(executor):
    shared = Persisted(np.arange(3))
    parts = [job("scale", np.multiply, shared, factor) for factor in range(5)]
    total, second, same = executor.run([tree_sum("add", parts), parts[1], shared])
    assert (total.tolist(), second.tolist(), same.tolist()) == ([0, 10, 20], [0, 1, 2], [0, 1, 2])
    assert executor.run([]) == executor.persist([]) == list(executor.stream([])) == []


def test_persist_keeps_only_the_root_and_only_while_it_is_referenced(executor):
    [held] = executor.persist([tree_sum("add", [job("part", abs, -number) for number in range(9)])])
    root = held.value.key
    until(lambda: stored_keys(executor) == {root})
    assert executor.run([job("double", operator.mul, held, 2), held]) == [72, 36]
    assert list(executor.stream([job("double", operator.mul, held, 2)])) == [72]
    del held
    until(lambda: not stored_keys(executor))


def test_stream_is_ordered_and_reads_only_a_little_ahead(executor):
    taken = []

    def jobs():
        for number in range(20):
            taken.append(number)
            yield job("nap", cluster_jobs.nap, 0.03 * (number % 3 == 0), number)

    for expected, result in enumerate(executor.stream(jobs())):
        assert result == expected
        assert len(taken) - expected <= 2 * executor.threads + 1
    assert expected == 19


def test_stream_sends_a_shared_value_once(executor):
    shared = Persisted(np.ones(4), "the-model")
    jobs = (job("add", operator.add, job("sum", np.sum, shared), Persisted(number)) for number in range(12))
    assert list(executor.stream(jobs)) == [4 + number for number in range(12)]
    log = executor.client.cluster.scheduler.transition_log
    assert len({entry.key for entry in log if entry.key[0].startswith("the-model")}) == 1


@pytest.mark.parametrize("method", ["run", "persist", "stream"])
def test_user_error_comes_back_as_it_is_and_is_not_logged(executor, method, caplog):
    worker_log = logging.getLogger("distributed.worker")
    worker_log.addHandler(caplog.handler)
    failing = job("add", operator.add, job("read", cluster_jobs.refuse, "s3://key:secret@bucket"), 1)
    try:
        with caplog.at_level(logging.ERROR, worker_log.name):
            with pytest.raises(InputError, match=r"^row 7 holds NaN$"):
                list(getattr(executor, method)([job("fine", abs, 1), failing]))
            assert not caplog.records
            executor.client.submit(operator.truediv, 1, 0).exception()
            assert "Compute Failed" in caplog.text, "other tasks' failures are still logged"
    finally:
        worker_log.removeHandler(caplog.handler)


def test_an_error_does_not_wait_for_other_jobs(executor, tmp_path):
    if executor.threads < 2:
        pytest.skip("needs two cores")
    jobs = [job("step", cluster_jobs.wait_for, tmp_path / "go"), job("step", cluster_jobs.refuse, "")]
    with pytest.raises(InputError):
        executor.persist(jobs)
    assert executor.client.cluster.workers[0].state.executing_count == 1
    (tmp_path / "go").touch()


def test_blas_gets_all_cores_only_when_jobs_are_few(executor):
    if executor.threads < 2:
        pytest.skip("needs two cores")
    many = [job("count", cluster_jobs.blas_threads) for _ in range(executor.threads)]
    assert executor.run(many) == [{1}] * executor.threads
    assert executor.run(many[:1]) == [{available_threads()}] == [{2}]


def test_progress_moves_during_the_graph_and_ends_full(executor, tmp_path):
    bars = []

    @contextmanager
    def progress(label, total):
        steps = []

        def advance(count):
            steps.append(count)
            if sum(steps) == 3:
                (tmp_path / "go").touch()

        yield advance
        bars.append((label, total, sum(steps)))

    executor.progress = progress
    first = tree_sum("add", [job("part", abs, 1), job("part", abs, 2)])
    executor.run([job("last", lambda _: cluster_jobs.wait_for(tmp_path / "go"), first)], "Summing")
    assert bars == [("Summing", 4, 4)]


def test_large_values_raise_no_warning(executor, recwarn):
    assert executor.run([job("sum", np.sum, Persisted(np.ones(2_000_000)))]) == [2_000_000]
    assert not [warning for warning in recwarn if "large graph" in str(warning.message)]


def test_dask_knows_the_size_of_results(executor):
    [held] = executor.persist([job("sums", cluster_jobs.nested, 10**6)])
    assert 10**6 <= executor.client.nbytes(summary=False)[held.value.key] < 1.01 * 10**6


def test_dashboard_is_served_and_stages_are_named_in_words(executor):
    executor.run([job("sum-gram-matrices", abs, 1, tags=("run 1",))])
    assert "sum-gram-matrices" in executor.client.cluster.scheduler.task_prefixes
    assert executor.dashboard.startswith("http://127.0.0.1:")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(executor.dashboard) as page:
        assert b"Dask" in page.read()


def test_an_in_process_cluster_lets_go_of_what_was_sent(executor):
    size = 2**23
    tracemalloc.start()
    try:
        for _ in range(10):
            assert executor.run([job("measure", len, Persisted(np.ones(size, np.uint8)))]) == [size]
        until(lambda: tracemalloc.get_traced_memory()[0] < 4 * size, 20)
    finally:
        tracemalloc.stop()
