"""The opt-in suite: real links, a real S3 server, a real Slurm and a real full disk, all on this machine.

    sudo RVFLDL_REAL=1 pytest tests/real

It needs Linux, root, iproute2, `minio`, and Slurm with MUNGE. Everything runs in network namespaces that have
no route out.
"""

import os

collect_ignore_glob = [] if os.environ.get("RVFLDL_REAL") else ["test_*.py"]
