"""Keep a config's credentials out of what a run records."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rvfldl_dask._pipeline.config import Config
from rvfldl_dask.storage._location import redact

_SECRET_KEY = re.compile(r"secret|token|passw|credential|key|auth", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"(?=\b([\w-]+)[= ]['\"]?([^\s'\"]+))")  # matches may overlap
_SHORTEST_SECRET = 6  # blanking shorter text would garble ordinary words and numbers


class Scrubber:
    """Blanks the credentials in URLs and in the environment, and those among a config's cluster_args."""

    def __init__(self) -> None:
        self._secrets: list[str] = []

    def learn(self, config: Config) -> None:
        found = {text for text in _secrets(config.cluster.cluster_args) if len(text) >= _SHORTEST_SECRET}
        self._secrets = sorted(found, key=len, reverse=True)

    def __call__(self, value: Any) -> Any:
        """Return text, or JSON values, with every credential replaced by ***."""
        if isinstance(value, Mapping):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        if not isinstance(value, str):
            return value
        for secret in self._secrets:
            value = value.replace(secret, "***")
        # A file's name may hold bytes that are not UTF-8, which Prefect could not send.
        return redact(value).encode(errors="backslashreplace").decode()


def _secrets(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        # Kubernetes lists variables as {name = "API_TOKEN", value = "..."}.
        named = bool(_SECRET_KEY.search(str(value.get("name", ""))))
        for key, item in value.items():
            yield from _secrets(item, secret or bool(_SECRET_KEY.search(key)) or (named and key == "value"))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, secret)
    elif isinstance(value, str) and secret:
        yield value
    elif isinstance(value, str):
        # A job script's lines, such as "export API_TOKEN=...".
        for name, text in _ASSIGNMENT.findall(value):
            if _SECRET_KEY.search(name):
                yield text


def recorded_config(config: Config) -> dict[str, Any]:
    """The config as written, for a model's record. Of cluster_args only the names are kept."""
    tables = {name: dict(table) for name, table in config.written.items()}
    if "cluster_args" in tables.get("cluster", {}):
        tables["cluster"]["cluster_args"] = dict.fromkeys(tables["cluster"]["cluster_args"], "***")
    return Scrubber()(tables)
