"""Programs, scripts and configs written for the release keep working.

released_interface.json describes the release and is never regenerated. Nothing here names a private
module.
"""

import argparse
import contextlib
import importlib
import inspect
import json
import pkgutil
import tempfile
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tomli_w

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "released_interface.json").read_text())
pytestmark = pytest.mark.xdist_group("prefect")  # whose process has imported it


def main(arguments):
    scripts = tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]["scripts"]
    return pkgutil.resolve_name(scripts["rvfldl"])(arguments)


def describe_signature(function):
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {
        "positional": [p.name for p in named if p.kind != p.KEYWORD_ONLY],
        "keywords": [p.name for p in named if p.kind != p.POSITIONAL_ONLY],
        "required": [p.name for p in named if p.default is p.empty],
        "variadic": [p.kind.name for p in parameters if p not in named],
    }


def describe_names():
    """Every public name and class member, with its signature if it can be called."""
    found = {}
    for module_name in ("rvfldl_dask", "rvfldl_dask.storage", "rvfldl_dask.flows"):
        module = importlib.import_module(module_name)
        for name in module.__all__:
            value = found[f"{module_name}.{name}"] = getattr(module, name)
            if inspect.isclass(value):
                found[f"{module_name}.{name}"] = value.__init__
                members = [member for member in dir(value) if not member.startswith("_")]
                found |= {f"{module_name}.{name}.{member}": getattr(value, member) for member in members}
    return {name: describe_signature(value) if is_function(value) else None for name, value in found.items()}


def is_function(value):
    return inspect.isfunction(value) or inspect.ismethod(value) or hasattr(value, "fn")  # a flow has `fn`


def describe_attributes():
    """The public attributes of fitted estimators, a store and the report of an ingest."""
    import rvfldl_dask
    from rvfldl_dask import storage

    y = np.arange(120) % 3
    X = np.random.default_rng(0).normal(size=(120, 36)) + y[:, None]
    found = {}
    for name, (estimator, params) in RELEASED["estimators"].items():
        found[name] = getattr(rvfldl_dask, estimator)(**params, random_state=0).fit(X, y)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/rows.npz", X=X, y=y)
        found["ingest"] = storage.ingest(f"{folder}/rows.npz", f"{folder}/store")
        found["store"] = storage.Store.open(f"{folder}/store")
        return {
            name: [key for key in dir(value) if not key.startswith("_") and hasattr(value, key)]
            for name, value in found.items()
        }


def describe_commands():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = SystemExit
        with contextlib.suppress(SystemExit):
            main([])
    return dict(describe_parser("rvfldl", parse.call_args.args[0]))


def describe_parser(command, parser):
    flags, positionals = {}, []
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for name, subparser in action.choices.items():
                yield from describe_parser(f"{command} {name}", subparser)
            continue
        choices = action.choices and list(action.choices)
        argument = {"nargs": action.nargs, "required": action.required, "choices": choices}
        flags |= dict.fromkeys(action.option_strings, argument)
        if not action.option_strings:
            positionals.append(argument | {"name": str(action.metavar or action.dest).lower()})
    yield command, {"flags": flags, "positionals": positionals}


@pytest.fixture(scope="module")
def today():
    parts = {"names": describe_names, "attributes": describe_attributes, "commands": describe_commands}
    return {part: describe() for part, describe in parts.items()}


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_public_name_takes_the_same_calls(today, name):
    assert name in today["names"]
    old, new = RELEASED["names"][name], today["names"][name]
    if old is not None and name != "rvfldl_dask.storage.Store":  # only `Store.open` can make its arguments
        assert new["positional"][: len(old["positional"])] == old["positional"]
        assert set(old["keywords"]) <= set(new["keywords"])
        assert set(old["variadic"]) <= set(new["variadic"])
        assert set(new["required"]) <= set(old["required"])


@pytest.mark.parametrize("name", RELEASED["attributes"])
def test_an_object_keeps_its_attributes(today, name):
    assert set(RELEASED["attributes"][name]) <= set(today["attributes"][name])


def accepts_the_same(old, new):
    return (
        new["nargs"] in {None: (None, "?", "+", "*"), "+": ("+", "*")}.get(old["nargs"], [old["nargs"]])
        and (old["required"] or not new["required"])
        and (new["choices"] is None or set(old["choices"] or ["any value"]) <= set(new["choices"]))
    )


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_takes_the_same_arguments(today, command):
    old, new = RELEASED["commands"][command], today["commands"][command]
    assert set(old["flags"]) <= set(new["flags"])
    for flag, argument in new["flags"].items():
        assert accepts_the_same(old["flags"].get(flag, argument | {"required": False}), argument), flag
    kept, added = new["positionals"][: len(old["positionals"])], new["positionals"][len(old["positionals"]) :]
    for before, after in zip(old["positionals"], kept, strict=True):
        assert before["name"] == after["name"]
        assert accepts_the_same(before, after), before["name"]
    assert not any(argument["required"] for argument in added)


@pytest.mark.parametrize("name", RELEASED["configs"])
def test_a_config_with_released_keys_loads(name, tmp_path, capsys):
    """A run that lacks its table stops just after the whole config is checked, and starts nothing."""
    tables = RELEASED["configs"][name]
    (tmp_path / "config.toml").write_text(tomli_w.dumps(tables))
    flags, missing = ([], "[data]") if "predict" in tables else (["--predict"], "[predict]")
    assert main(["run", str(tmp_path / "config.toml"), *flags]) == 1
    assert f"needs a {missing} table" in capsys.readouterr().err
