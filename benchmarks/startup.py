"""`rvfldl --help` against `python -c "import numpy"`: the median of 15 runs each, taken in turn."""

import subprocess
import sys

import numpy as np
from commands import HEADER, RVFLDL, compare
from common import print_table, timed


def main() -> None:
    commands = ([RVFLDL, "--help"], [sys.executable, "-c", "import numpy"])
    seconds = [[timed(subprocess.check_output, command)[0] for command in commands] for _ in range(15)]
    ours, peer = np.median(seconds, axis=0)
    print_table(HEADER, [compare("rvfldl --help / import numpy", ours, peer, "s", "<= 3")])


if __name__ == "__main__":
    main()
