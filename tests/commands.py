"""Run `rvfldl` commands in this process."""

import json

from rvfldl_dask._cli import main


class Commands:
    """`out` and `err` hold what the last command printed."""

    def __init__(self, capsys):
        self._capsys, self.out, self.err = capsys, "", ""

    def __call__(self, line, status=0):
        found = main(line.split())
        self.out, self.err = self._capsys.readouterr()
        assert found == status, self.err
        return self

    def json(self, line):
        return json.loads(self(f"{line} --json").out)
