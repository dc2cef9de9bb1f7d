import uuid

import pytest


@pytest.fixture(scope="package")
def bucket():
    from s3_server import s3_bucket

    with s3_bucket() as url:
        yield url


@pytest.fixture(params=["folder", "memory", "s3"])
def anywhere(request, tmp_path):
    """An unused address on each kind of file system."""
    if request.param == "folder":
        return str(tmp_path / "place [1]")
    base = "memory://tests" if request.param == "memory" else request.getfixturevalue("bucket")
    return f"{base}/{uuid.uuid4().hex}/place"
