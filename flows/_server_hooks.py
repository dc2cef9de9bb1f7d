"""The program of a Prefect server: `python -P _server_hooks.py MODE PORT...`. It imports nothing of ours.

It takes the first free port, prints a line of JSON once it answers or has failed, and stops when its standard
input closes. tests/flows/test_prefect_hooks.py checks what it takes from beyond Prefect's public interface.
"""

import gc
import json
import os
import socket
import sys
import threading
import time
import traceback

HOST = "127.0.0.1"
STOP_TIMEOUT = 15.0
_CANNOT_LOAD = (
    "the Prefect server cannot be loaded, for the reason above. Usually it does not suit the version of a "
    "package that it uses: try `pip install -U --upgrade-strategy eager prefect`"
)


def _listen(ports: list[str]) -> socket.socket:
    for port in ports:
        try:
            return socket.create_server((HOST, int(port)))
        except (OSError, OverflowError) as error:
            problem = f"cannot start a Prefect server on port {port}: {error}"
    _tell(error=problem)
    sys.exit(1)


def _tell(**answer: str) -> None:
    print(json.dumps(answer), flush=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # nobody reads further lines


def serve(mode: str, *ports: str) -> None:
    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        if server is not None:  # otherwise the database is not open yet
            server.should_exit = True
            time.sleep(STOP_TIMEOUT)  # Prefect's services can hang as they stop
        os._exit(0)

    server = None
    threading.Thread(target=stop_with_parent, daemon=True).start()
    gc.disable()  # collecting among the objects of the imports takes a third of their time
    try:
        import uvicorn
        from filelock import FileLock
        from prefect.context import refresh_global_settings_context
        from prefect.settings import get_current_settings

        if (settings := get_current_settings()).api.url:  # a profile names a server, and the parent uses that
            return
        listener = _listen(list(ports))
        port = listener.getsockname()[1]
        url = f"http://{HOST}:{port}/api"
        os.environ.update(
            PREFECT_API_URL=url, PREFECT_SERVER_API_HOST=HOST, PREFECT_SERVER_API_PORT=str(port)
        )
        refresh_global_settings_context()
        from prefect.server.api.server import create_app

        gc.freeze()
        app = create_app(ephemeral=mode == "api", final=True)
    except Exception:
        traceback.print_exc()
        return _tell(error=_CANNOT_LOAD)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            settings.home.mkdir(parents=True, exist_ok=True)
            # Two first starts at once would both create the database's tables.
            with FileLock(settings.home / "rvfldl-server.lock"):
                await super().startup(sockets)
            gc.freeze()
            gc.enable()
            if self.started:
                _tell(url=url)

    server = Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2))
    server.run([listener])
    os._exit(0)  # all is saved, and freeing the imports would keep the parent waiting


if __name__ == "__main__":
    serve(*sys.argv[1:])
