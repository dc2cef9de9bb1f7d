"""Tell the owner how a run ended, through [notify]."""

from pathlib import Path
from typing import Any

from prefect.blocks.core import Block
from prefect.runtime import flow_run
from prefect.states import State

from rvfldl_dask._errors import InputError
from rvfldl_dask._pipeline.config import NotifySettings
from rvfldl_dask._pipeline.notify import Notice, send


def tell(state: State[Any], config: str, settings: NotifySettings) -> None:
    """The state's message and result have been scrubbed."""
    data: Any = state.data
    result = data if isinstance(data, dict) else getattr(data, "result", None) or {"status": "failed"}
    words = (
        result["status"],
        str(flow_run.flow_name),
        str(flow_run.id),
        Path(config).name,
        state.message or "",
    )
    send(Notice(*words, result.get("warnings", [])), settings, _to_block)


def _to_block(slug: str, notice: Notice) -> None:
    try:
        block: Any = Block.load(slug)
    except ValueError:
        raise InputError(f"Prefect has no block {slug!r} that it can load") from None
    with block.raise_on_failure():
        block.notify(notice.text, subject=notice.subject)
