import uuid

import pytest


@pytest.fixture(scope="package")
def s3():
    from s3_server import Front, s3_bucket

    with s3_bucket(front=(front := Front())) as url:
        yield url, front


@pytest.fixture
def bucket(s3):
    return s3[0]


@pytest.fixture
def front(s3):
    """The requests to the bucket, and a rule for refusing some."""
    s3[1].requests.clear()
    yield s3[1]
    s3[1].rule = None


@pytest.fixture(params=["folder", "memory", "s3"])
def anywhere(request, tmp_path):
    """An unused address on each kind of file system."""
    if request.param == "folder":
        return str(tmp_path / "place [1]")
    base = "memory://tests" if request.param == "memory" else request.getfixturevalue("bucket")
    return f"{base}/{uuid.uuid4().hex}/place"
