"""All that we take from Prefect beyond its public interface. tests/flows/test_prefect_hooks.py checks it."""

import logging

from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker


def drain_workers(timeout: float) -> None:
    """Wait for the logs and task states that Prefect sends in the background."""
    APILogWorker.drain_all(timeout=timeout)
    EventsWorker.drain_all(timeout=timeout)


def is_not_ui_link(record: logging.LogRecord) -> bool:
    """A filter for the log of flow runs, for a server that has no UI."""
    return not str(record.msg).startswith("View at ")
