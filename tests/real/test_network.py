"""The training flow on workers with hosts of their own and a MinIO server, through faults of each."""

import signal
import sys
import time
from itertools import count
from types import SimpleNamespace

import pytest
from cluster_programs import until
from real_hosts import Network, large_project, result_of

KEY, SECRET = "test-access-key", "test-secret-access-key"
NUMBERS = count()
# Ends once the first sums exist, while most of the rows are still to be read.
AWAIT_SUMS = """
import time, distributed
with distributed.Client("{}") as client:
    while not any("gram" in str(keys) for keys in client.has_what().values()):
        time.sleep(0.05)
"""


class Site:
    """A driver with the scheduler, two workers and an S3 server."""

    def __init__(self, network):
        self.network, self.driver, self.s3 = network, network.host("driver"), network.host("s3")
        self.hosts = [network.host(name) for name in ("worker1", "worker2")]
        self.scheduler = f"tcp://{self.driver.address}:8786"
        network.env |= {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": f"http://{self.s3.address}:9000",
            "FSSPEC_S3_ENDPOINT_URL": f"http://{self.s3.address}:9000",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "RVFLDL_CHECKPOINT_SECONDS": "0",
        }
        self.start_s3()
        self.driver.python("import s3fs; s3fs.S3FileSystem().mkdir('bucket')")
        self.driver.start("dask", "scheduler", "--host", self.driver.address, "--no-dashboard")
        self.workers = [self.start_worker(host) for host in self.hosts]

    def start_s3(self):
        self.minio = self.s3.start("minio", "server", "--address", f"{self.s3.address}:9000", "objects")
        self.s3.await_port(9000)

    def start_worker(self, host):
        flags = ["--host", host.address, "--nthreads", "1", "--no-nanny", "--no-dashboard"]
        return host.start("dask", "worker", self.scheduler, *flags)

    def project(self):
        url = f"s3://bucket/{(number := next(NUMBERS))}"
        project = large_project(
            self.network.folder / f"project{number}",
            data={"store": f"{url}/store"},
            model={"output": f"{url}/models"},
            cluster={"scheduler": self.scheduler, "min_workers": 2},
        )
        return SimpleNamespace(config=project.config, models=f"{url}/models")

    def run(self, project, *before):
        return self.driver.start(*before, "rvfldl", "run", project.config, "--json")

    def run_until_summing(self, project, *before):
        watcher = self.driver.start(sys.executable, "-c", AWAIT_SUMS.format(self.scheduler))
        run = self.run(project, *before)
        until(lambda: watcher.poll() is not None or run.poll() is not None)
        assert (watcher.poll(), run.poll()) == (0, None), run.log.read_text()
        return run


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("site")) as network:
        yield Site(network)


@pytest.fixture(scope="module")
def undisturbed(site):
    return result_of(site.run(site.project()))["validation"]


def assert_same(run, undisturbed):
    result = result_of(run)
    assert (result["status"], result["version"]) == ("published", 1)
    assert result["validation"]["accuracy"] == undisturbed["accuracy"] > 0.75
    assert result["validation"]["log_loss"] == pytest.approx(undisturbed["log_loss"], rel=1e-6)


def test_a_worker_is_killed(site, undisturbed):
    run = site.run_until_summing(site.project())
    site.workers[0].kill()
    try:
        assert_same(run, undisturbed)
    finally:
        site.workers[0] = site.start_worker(site.hosts[0])
    assert "left; results that only it had" in run.log.read_text()


def test_the_driver_is_killed_and_the_next_run_resumes(site, undisturbed):
    run = site.run_until_summing(project := site.project())
    # Only sums are large enough for a file of their own. The first save is whole once a second has them.
    sums = f"objects/{project.models[5:]}.work/checkpoints/*/*/part.1"
    until(lambda: len(list(site.network.folder.glob(sums))) > 1)
    run.kill()
    run.wait()
    assert_same(run := site.run(project), undisturbed)
    assert "Resuming from a checkpoint" in run.log.read_text()


def test_a_lasting_partition_names_the_workers_and_the_next_run_publishes(site, undisturbed):
    run = site.run_until_summing(project := site.project())
    site.hosts[0].cut(site.hosts[1])
    start = time.monotonic()
    try:
        assert run.wait(300) == 1, run.log.read_text()
    finally:
        site.hosts[0].mend(site.hosts[1])
    print(f"The run ended {time.monotonic() - start:.0f} s after the cut.")
    error = run.log.read_text().splitlines()[-1]
    assert "cannot be reached from" in error
    assert all(f"tcp://{host.address}:" in error for host in site.hosts)
    assert_same(site.run(project), undisturbed)


def test_a_partition_of_fifteen_seconds_is_survived(site, undisturbed):
    run = site.run_until_summing(site.project())
    site.hosts[0].cut(site.hosts[1])
    time.sleep(15)
    site.hosts[0].mend(site.hosts[1])
    assert run.poll() is None
    assert_same(run, undisturbed)


def test_the_s3_server_is_down_for_twenty_seconds(site, undisturbed):
    run = site.run_until_summing(site.project())
    site.minio.kill()
    time.sleep(20)
    assert run.poll() is None, run.log.read_text()
    site.start_s3()
    assert_same(run, undisturbed)
    assert any("so trying again" in process.log.read_text() for process in (run, *site.workers))


def test_of_two_containers_with_one_host_name_the_second_gives_way(site, undisturbed):
    container = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    first = site.run_until_summing(project := site.project())
    first.send_signal(signal.SIGSTOP)  # so that it outlasts the second's start
    try:
        second = site.run(project, *container)
        assert second.wait(300) == 4, second.log.read_text()
    finally:
        first.send_signal(signal.SIGCONT)
    assert_same(first, undisturbed)
