"""`python interrupt.py WRITE FAULT START OUT` meets a fault at every step of a write.

For n = 1, 2, ... a child process does the write in OUT/n, a copy of START. At its nth change to a file it is
killed, or the disk fills up for good. This goes on until a child gets through.
"""

import errno
import itertools
import logging
import os
import shutil
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pyarrow as pa
from stored_data import saver

from rvfldl_dask import StorageError
from rvfldl_dask.storage import Registry, ingest, withdraw
from rvfldl_dask.storage._checkpoint import Checkpoint
from rvfldl_dask.storage._erasure import erase_rows
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._output import OutputArray

TAKES_SPACE = ("open", "os.mkdir", "os.link")
REFUSED = 3


def fill_output(folder):
    output = OutputArray(locate(folder / "target"), (5000,), np.dtype("u1"), 2500)
    with output.filling():
        for start in (0, 2500):
            output.write(start, np.ones(2500))


def save_checkpoint(folder):
    """A checkpoint only warns of a fault, so the warning is raised here."""
    with mock.patch.object(logging.getLogger("rvfldl_dask"), "warning") as warning:
        Checkpoint(folder / "target").save("key", {"value": "new"}, {"a": [1]})
    if warning.called:
        raise warning.call_args.args[1]


WRITES = {
    "ingest": lambda folder: ingest(folder / "incoming", folder / "target"),
    "append": lambda folder: ingest(folder / "incoming", folder / "target", append=True),
    "correct": lambda folder: ingest(folder / "incoming", folder / "target", append=True),
    "erase": lambda folder: erase_rows(folder / "target", pa.table({"order": ["A00001"]})),
    "withdraw": lambda folder: withdraw(folder / "target", 1),
    "save": lambda folder: saver("new")(folder / "target"),
    "checkpoint": save_checkpoint,
    "publish": lambda folder: Registry(folder / "target").add(saver("new"), promote=True),
    "prune": lambda folder: Registry(folder / "target").prune(1),
    "output": fill_output,
}


def write_until(step, write, fault, folder):
    steps = itertools.count(1)

    def watch(event, args):
        if event not in (*TAKES_SPACE, "os.rename", "os.remove", "os.rmdir"):
            return
        if event == "open" and not args[2] & os.O_CREAT:
            return
        if (event == "os.mkdir" and Path(args[0]).exists()) or next(steps) < step:
            return
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if event in TAKES_SPACE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(watch)
    try:
        WRITES[write](folder)
    except StorageError as error:
        if "No space left on device" not in str(error):
            raise
        os._exit(REFUSED)
    os._exit(0)


def main(write, fault, start, out):
    with TemporaryDirectory() as scratch:  # a rehearsal, so that the children need import nothing
        WRITES[write](shutil.copytree(start, Path(scratch, "copy")))
    for step in itertools.count(1):
        folder = shutil.copytree(start, Path(out, str(step)))
        if not (child := os.fork()):
            write_until(step, write, fault, folder)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status not in (REFUSED, -signal.SIGKILL):
            return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
