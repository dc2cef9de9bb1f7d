"""`models rollback` and `prune` on a file system that has not a byte left."""

import subprocess

from real_hosts import BIN

from rvfldl_dask import RVFLDLClassifier

SCRIPT = """
set -e
mount -t tmpfs -o size=8m tmpfs disk
fill() { cat /dev/zero >> disk/filler 2> /dev/null || test "$(stat -f -c %a disk)" = 0; }
for version in 1 2 3 4 5; do rvfldl models add disk/models model --promote > /dev/null; done
fill; rvfldl models rollback disk/models
fill; rvfldl models prune disk/models --keep 1
fill; rvfldl models promote disk/models 5
"""


def test_the_registry_makes_room_for_itself(tmp_path, digits_split):
    X, _, y, _ = digits_split
    RVFLDLClassifier(n_components=8, n_hidden=20, n_runs=1).fit(X[:200], y[:200]).save(tmp_path / "model")
    (tmp_path / "disk").mkdir()
    command = ["unshare", "--mount", "bash", "-c", f"PATH={BIN}:$PATH{SCRIPT}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "Version 4 is current again.",
        "Deleted versions: 1, 2.",
        "Version 5 is current.",
    ], done.stderr
