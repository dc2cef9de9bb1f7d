"""Deploy the training flow to a Prefect work pool, in place of `rvfldl serve`.

    prefect work-pool create training --type process
    python examples/work_pool.py /srv/digits/nightly.toml training
    prefect worker start --pool training

The workers need rvfldl-dask installed, and the config at the same path. Give them credentials through their
environment: Prefect stores a deployment's parameters and job variables in clear text.
"""

import argparse
from pathlib import Path

from rvfldl_dask.flows import training_flow  # isort: skip  (first, as it turns Prefect's telemetry off)

from prefect.deployments.runner import EntrypointType
from prefect.schedules import Cron

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("config", type=Path)
parser.add_argument("work_pool")
parser.add_argument("--cron", default="0 3 * * *")
parser.add_argument("--timezone", default="UTC")
args = parser.parse_args()

deployment = training_flow.to_deployment(
    args.config.stem,
    work_pool_name=args.work_pool,
    schedule=Cron(args.cron, timezone=args.timezone),
    parameters={"config": str(args.config.resolve())},
    job_variables={"env": {"DO_NOT_TRACK": "1", "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false"}},
    # A run that comes due during another waits for it, where the flow's own lock would skip it.
    concurrency_limit=1,
    # The worker imports the installed package, so there is no code to fetch.
    entrypoint_type=EntrypointType.MODULE_PATH,
)
print(f"Deployed {deployment.apply()}")
