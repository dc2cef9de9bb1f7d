"""Tell a flow's owner of a failure, a refusal or warnings."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import httpx

from rvfldl_dask._errors import InputError
from rvfldl_dask._pipeline.config import NotifySettings

logger = logging.getLogger("rvfldl_dask")

_TIMEOUT_SECONDS = 10.0
_CLIENT_LOGS = ("httpx", "apprise", "urllib3.connectionpool")


@dataclass(frozen=True)
class Notice:
    """The JSON that a webhook gets. Chat services show `text`, so there the users' words are escaped."""

    status: str
    flow: str
    run: str
    config: str
    message: str
    warnings: list[str]

    @property
    def subject(self) -> str:
        return f"{self.flow} {self.run}".strip() + f": {self.status}"

    @property
    def text(self) -> str:
        lines = [
            f"{self.subject} ({self.config})",
            self.message,
            *(f"Warning: {own}" for own in self.warnings),
        ]
        return "\n".join(lines).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def send(notice: Notice, settings: NotifySettings, to_block: Callable[[str, Notice], None]) -> None:
    """Never raises. A client's error may quote the URL, which is a secret, so only its kind is logged."""
    events = {notice.status, *["warning"] * bool(notice.warnings)}
    channels = {
        "webhook": _post,
        "webhook_variable": _post_to_variable,
        "block": to_block,
    }
    for key, deliver in channels.items():
        if (target := getattr(settings, key)) is None or events.isdisjoint(settings.on):
            continue
        try:
            with _clients_silenced():
                deliver(target, notice)
        except Exception as error:
            logger.warning("The notification to [notify] %s failed: %s", key, _cause(error))


def _cause(error: Exception) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return f"status {error.response.status_code}"
    return str(error) if isinstance(error, InputError) else type(error).__name__


def _post(url: str, notice: Notice) -> None:
    httpx.post(url, json=asdict(notice) | {"text": notice.text}, timeout=_TIMEOUT_SECONDS).raise_for_status()


def _post_to_variable(name: str, notice: Notice) -> None:
    if not os.environ.get(name):
        raise InputError("the variable is not set")
    _post(os.environ[name], notice)


@contextmanager
def _clients_silenced() -> Iterator[None]:
    """The HTTP clients, ours and those of Prefect's blocks, log each request's URL."""
    logs, nothing = [logging.getLogger(name) for name in _CLIENT_LOGS], logging.Filter("nothing")
    for log in logs:
        log.addFilter(nothing)
    try:
        yield
    finally:
        for log in logs:
            log.removeFilter(nothing)
