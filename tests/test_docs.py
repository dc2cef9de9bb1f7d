"""Run the examples of each docs page in order, in an empty folder, and follow its links."""

import os
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest
from forks import Fork

import rvfldl_dask
from rvfldl_dask._cli import build_parser
from rvfldl_dask._model.spec import ESTIMATORS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "benchmarks" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# One process for a page, so that its commands share the cost of the imports.
PRELUDE = """
import pathlib as _pathlib, shlex as _shlex, subprocess as _subprocess
from rvfldl_dask._cli import main as _main

def _run(line):
    words = _shlex.split(line, comments=True)
    if "&&" in words:
        for part in line.split(" && "):
            _run(part)
        return
    plain = words[0] == "rvfldl" and not {"|", ">"} & set(words)
    status = _main(words[1:]) if plain else _subprocess.run(line, shell=True).returncode
    assert status == 0, line
"""


def program(page):
    steps = []
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            steps.append(f"exec({text!r})")
        elif language == "console":
            lines = text.replace("\\\n", " ").splitlines()
            steps.extend(f"_run({line[2:]!r})" for line in lines if line.startswith("$ "))
        elif language == "toml" and (name := re.match(r"# (\S+\.toml)\n", text)):
            steps.append(f"_pathlib.Path({name[1]!r}).write_text({text!r})")
    return "\n".join(steps)


def name(page):
    return str(page.relative_to(ROOT))


def example(page):
    """Pages that run a flow share the Prefect server. tests/flows/test_commands.py has the embedded one."""
    uses_prefect = bool(re.search(r"rvfldl (run|demo)|_flow\(", program(page)))
    group = pytest.mark.xdist_group("prefect" if uses_prefect else f"docs-{page.stem}")
    return pytest.param(page, uses_prefect, marks=group, id=name(page))


@pytest.mark.parametrize(("page", "uses_prefect"), [example(page) for page in PAGES if program(page)])
def test_examples_run(page, uses_prefect, tmp_path, prefect_env, request):
    environment = prefect_env | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MPLBACKEND": "Agg",
    }
    if uses_prefect:
        environment["PREFECT_API_URL"] = request.getfixturevalue("api").url
    (tmp_path / "page").mkdir()
    process = Fork(["-c", PRELUDE + program(page)], tmp_path / "log", tmp_path / "page", environment)
    assert process.wait() == 0, process.log.read_text()[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, _, landmark in re.findall(
        r"\]\((?!http)([^)#]*)(#([^)]+))?\)", re.sub("`[^`]*`", "", BLOCK.sub("", page.read_text()))
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if landmark:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert landmark in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def flags(parser):
    for action in parser._actions:
        yield from action.option_strings
        if isinstance(action.choices, dict):
            for command, subparser in action.choices.items():
                yield command
                yield from flags(subparser)


def test_the_reference_names_every_command_and_flag():
    words = set(re.findall(r"[\w-]+", (ROOT / "docs" / "commands.md").read_text()))
    assert set(flags(build_parser())) - {"-h"} - words == set()


def test_the_api_reference_has_every_public_name():
    public = {
        f"{package}.{own}"
        for package in ("rvfldl_dask", "rvfldl_dask.storage", "rvfldl_dask.flows")
        for own in import_module(package).__all__
    }
    listed = set(re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE))
    assert listed == public - {"rvfldl_dask.__version__"}


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_parameter_is_described(kind):
    """A class may refer to another one for the parameters that they share."""
    estimator = getattr(rvfldl_dask, kind)
    texts = [
        getattr(rvfldl_dask, other).__doc__
        for other in ESTIMATORS
        if other == kind or f"`{other}`" in estimator.__doc__
    ]
    entries = re.findall(r"^ *([\w, ]+) : ", "\n".join(texts), re.MULTILINE)
    assert set(estimator().get_params()) <= {own for entry in entries for own in entry.split(", ")}
