"""Start Python processes as forks of one that has done the slow imports, which spares each some seconds.

A test of what happens at import, or of a variable that a library reads as it loads, needs `subprocess`.
"""

import os
import runpy
import sys
from pathlib import Path

import dask.config
from distributed.utils import get_mp_context

# Not Prefect, which reads its settings as it is imported.
PRELOADED = ["rvfldl_dask._pipeline.stages", "rvfldl_dask._execution.connect", "rvfldl_dask._cli", "pytest"]
PRELOADED += ["distributed.cli.dask_worker", "distributed.dashboard.scheduler", "pandas", "sklearn.datasets"]
PRELOADED += [f"rvfldl_dask._estimators.{name}" for name in ("classifier", "regressor", "dictionary")]
PRELOADED += ["pyarrow.csv", "pyarrow.parquet", "httpx", "numba"]

dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})  # for nannies
_CONTEXT = get_mp_context()
_CONTEXT.set_forkserver_preload(PRELOADED)


def fresh_workers():
    """Within this block, nannies start their workers as they do for users."""
    return dask.config.set({"distributed.worker.multiprocessing-method": "spawn"})


class Fork:
    """As `subprocess.Popen([sys.executable, *arguments])`. The file `log` gets all that it prints."""

    def __init__(self, arguments, log=None, cwd=".", env=None):
        setting = (
            [str(argument) for argument in arguments],
            log,
            Path(cwd).absolute(),
            dict(env or os.environ),
        )
        self._process, self.log = _CONTEXT.Process(target=_run, args=setting), log
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self.poll()

    def kill(self):
        self._process.kill()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _run(arguments, log, cwd, env):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    dask.config.refresh()
    if log is not None:
        with log.open("w") as file:
            for stream in (1, 2):
                os.dup2(file.fileno(), stream)
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__")
    elif arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(arguments[1], {"__name__": "__main__"})
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
