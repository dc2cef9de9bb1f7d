import shutil

import pytest
from flow_projects import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def first_night(tmp_path_factory):
    """A trained project's folder, and a copy to restore it from. A store remembers its sources' paths."""
    project = Project(tmp_path_factory.mktemp("trained") / "project")
    project.arrive("day1", slice(0, 900))
    assert project.publish().status == "published"
    return project.folder, shutil.copytree(project.folder, project.folder.with_name("copy"))


@pytest.fixture
def trained(first_night):
    """A project whose version 1 has learned one batch."""
    folder, copy = first_night
    shutil.rmtree(folder)
    project = Project(folder)
    shutil.copytree(copy, folder, dirs_exist_ok=True)
    return project
