"""All that we take from Prefect beyond its public interface. tests/flows/test_prefect_hooks.py checks it."""

import logging

from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

CANNOT_LOAD = 70  # the exit status of a server that fails before it opens its database
# Run with -c, so that the server imports nothing of ours. It stops when its parent's pipe closes.
SERVER_PROGRAM = f"""
import sys, threading, traceback

try:
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=sys.argv[3] == "api", final=True)
except Exception:
    traceback.print_exc()
    sys.exit({CANNOT_LOAD})
config = uvicorn.Config(app, sys.argv[1], int(sys.argv[2]), log_level="error", timeout_graceful_shutdown=2)
server = uvicorn.Server(config)

def stop_with_parent():
    sys.stdin.read()
    server.should_exit = True

threading.Thread(target=stop_with_parent, daemon=True).start()
server.run()
"""


def drain_workers(timeout: float) -> None:
    """Wait for the logs and task states that Prefect sends in the background."""
    APILogWorker.drain_all(timeout=timeout)
    EventsWorker.drain_all(timeout=timeout)


def is_not_ui_link(record: logging.LogRecord) -> bool:
    """A filter for the log of flow runs, for a server that has no UI."""
    return not str(record.msg).startswith("View at ")
