"""A real S3-compatible server on loopback, for tests."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import fsspec.asyn
import fsspec.config
import pytest
import s3fs
import zarr.core.sync
from moto.server import ThreadedMotoServer
from werkzeug import Request, Response

KEY, SECRET = "test-access-key-id", "test-secret/access+key"


class Front:
    """Stands before the server. It lists the requests, and refuses those for which `rule` gives an error.

    `rule(request)` returns None, or a status and S3's code for it.
    """

    def __init__(self):
        self.requests, self.rule = [], None

    def before(self, app):
        def serve(environ, start_response):
            self.requests.append(request := Request(environ))
            if not (refusal := self.rule and self.rule(request)):
                return app(environ, start_response)
            request.get_data()
            body = "<Error><Code>{0}</Code><Message>{0}</Message></Error>".format(refusal[1])
            return Response(body, refusal[0], mimetype="application/xml")(environ, start_response)

        return serve


@contextmanager
def s3_bucket(name: str = "bucket", front: Front | None = None) -> Iterator[str]:
    """Give the URL of an empty bucket. This process and those that it starts reach it, and no other S3."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    if front:
        server._server.app = front.before(server._server.app)
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    settings = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",  # so that only the product's own retries are seen
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "FSSPEC_S3_ENDPOINT_URL": endpoint,
        "no_proxy": "127.0.0.1",
    }
    try:
        with pytest.MonkeyPatch.context() as patch:
            for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
                patch.delenv(variable)
            for variable, value in settings.items():
                patch.setenv(variable, value)
            patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
            system = fsspec.filesystem("s3")
            system.mkdir(name)
            try:
                yield f"s3://{name}"
            finally:
                system.rm(name, recursive=True)  # moto's state belongs to the process, not to the server
    finally:
        # s3fs leaves its session to the garbage collector, which may come too late to close it.
        for system in list(s3fs.S3FileSystem._cache.values()):
            if system._s3 is not None and system.asynchronous:  # zarr's, which runs on zarr's loop
                zarr.core.sync.sync(system._s3.close())
            elif system._s3 is not None:
                fsspec.asyn.sync(system.loop, system._s3.close)
        s3fs.S3FileSystem.clear_instance_cache()
        server.stop()
