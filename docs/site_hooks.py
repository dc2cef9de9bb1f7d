"""What the site needs beyond mkdocs.yml."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
_OUTSIDE = ("benchmarks/README.md", "examples/*.py", "examples/*.toml")


def on_files(files, config):
    """Add the files beside docs/ that its pages link to."""
    for path in (path for pattern in _OUTSIDE for path in ROOT.glob(pattern)):
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    """Links are written for the repository, where docs/ lies beside those files rather than around them."""
    return re.sub(r"\]\(\.\./(?=(\.\./)*(benchmarks|examples)/)", "](", markdown).replace(
        "](../docs/", "](../"
    )


class InstalledNames(griffe.Extension):
    """Read `storage` and `flows` as the subpackages that they become when installed."""

    def on_package(self, *, pkg, loader, **_):
        for name in ("storage", "flows") if pkg.name == "rvfldl_dask" else ():
            shared = ("docstring_parser", "docstring_options", "lines_collection", "modules_collection")
            settings = {key: getattr(loader, key) for key in shared}
            for parts, path in sorted((_dotted(path), path) for path in (ROOT / name).rglob("*.py")):
                parent = pkg[parts[:-1]] if parts[:-1] else pkg
                module = griffe.visit(
                    parts[-1], path, path.read_text(), parent=parent, extensions=loader.extensions, **settings
                )
                parent.set_member(parts[-1], module)

    def on_instance(self, *, obj, **_):
        """There, an entry "name : text" gives a description, as the signature has the type."""
        if obj.docstring and obj.path.startswith(("rvfldl_dask.storage", "rvfldl_dask.flows")):
            obj.docstring.value = re.sub(r"(?m)^(\w[\w, ]*) : ", r"\1\n    ", obj.docstring.value)


def _dotted(path):
    return [part for part in path.relative_to(ROOT).with_suffix("").parts if part != "__init__"]
