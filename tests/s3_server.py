"""A real S3-compatible server on loopback, for tests."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import fsspec.config
import pytest
import s3fs
from moto.server import ThreadedMotoServer

KEY, SECRET = "test-access-key-id", "test-secret/access+key"


@contextmanager
def s3_bucket(name: str = "bucket") -> Iterator[str]:
    """Give the URL of an empty bucket. This process and those that it starts reach it, and no other S3."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    settings = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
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
        s3fs.S3FileSystem.clear_instance_cache()
        server.stop()
