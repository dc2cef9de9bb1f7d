"""The layout that the package's promises rest on."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_every_source_folder_is_installed_inside_the_package():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(("rvfldl_dask", *path.parent.relative_to(ROOT).parts[top == "rvfldl_dask" :]))
        for top in ("rvfldl_dask", "storage", "flows")
        for path in (ROOT / top).rglob("*.py")
    }
    assert set(packages) == found


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("rvfldl_dask/_maths", ("dask", "distributed", "prefect", "zarr", "rvfldl_dask.storage")),
        ("storage", ("prefect", "distributed", "rvfldl_dask._maths", "pickle")),
        ("rvfldl_dask/_training", ("prefect", "distributed", "rvfldl_dask._estimators")),
        ("rvfldl_dask/_workflow", ("prefect", "rvfldl_dask.flows")),
    ],
)
def test_layers_keep_to_their_imports(folder, forbidden):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
                )
                assert not any(f"{name}.".startswith(f"{bad}.") for name in names for bad in forbidden), path
