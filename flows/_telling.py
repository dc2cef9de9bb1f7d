"""Tell the owner how a run ended: in Prefect's list of runs, and through [notify]."""

import logging
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.blocks.core import Block
from prefect.runtime import flow_run
from prefect.states import State

from rvfldl_dask._pipeline.config import Config
from rvfldl_dask._pipeline.notify import Notice, send

logger = logging.getLogger("rvfldl_dask")


def name_run(name: str) -> None:
    try:
        with get_client(sync_client=True) as client:
            client.set_flow_run_name(UUID(flow_run.id), name)
    except httpx.HTTPError as error:
        logger.warning("Cannot rename the run in Prefect: %s", error)


def tell(state: State[Any], config: Config) -> None:
    """The state's message and result have been scrubbed."""
    data: Any = state.data
    result = data if isinstance(data, dict) else getattr(data, "result", None) or {"status": "failed"}
    words = result["status"], str(flow_run.flow_name), str(flow_run.id), config.path.name, state.message or ""
    send(Notice(*words, result.get("warnings", [])), config.notify, _to_block)


def _to_block(slug: str, notice: Notice) -> None:
    block: Any = Block.load(slug)
    with block.raise_on_failure():
        block.notify(notice.text, subject=notice.subject)
