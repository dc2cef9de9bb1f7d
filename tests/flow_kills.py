"""For each line "CONFIG POINT" of input, run the training flow and kill it at that point.

A point is a stage's name, "sums" (amid learning) or a number n (at the n-th step of writing to the
registry). Each run is a fork, which spares it the imports. Its exit status is the line of output.
"""

import os
import signal
import sys
from itertools import count

import distributed.dashboard.scheduler  # noqa: F401

from rvfldl_dask._pipeline.training_run import TrainingRun
from rvfldl_dask._rvfldl.gram_pass import GramPass
from rvfldl_dask.flows import training_flow


def die(*args, **kwargs):
    os.kill(os.getpid(), signal.SIGKILL)


def arm(point, registry):
    if point == "sums":
        GramPass.run = die
    elif point.isdigit():
        seen = count(1)

        def audit(event, args):
            path = str(args[0]) if event in ("os.link", "os.remove") else ""
            # A file appears by a link; the temporary name of the registry's new state goes just after.
            step = event == "os.link" or path.startswith(f"{registry}states")
            if step and path.startswith(registry) and next(seen) == int(point):
                die()

        sys.addaudithook(audit)
    else:
        setattr(TrainingRun, point, die)


if __name__ == "__main__":
    for line in sys.stdin:
        config, point = line.rsplit(maxsplit=1)
        if not (pid := os.fork()):
            try:
                arm(point, os.path.join(os.path.dirname(config), "models", ""))  # noqa: PTH118, PTH120
                training_flow(config)
                os._exit(0)
            finally:
                os._exit(1)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
