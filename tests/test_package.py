"""The layout that the package's promises rest on."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_source_folder_is_installed_inside_the_package():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(("rvfldl_dask", *path.parent.relative_to(ROOT).parts[top == "rvfldl_dask" :]))
        for top in ("rvfldl_dask", "storage", "flows")
        for path in (ROOT / top).rglob("*.py")
    }
    assert set(packages) == found
