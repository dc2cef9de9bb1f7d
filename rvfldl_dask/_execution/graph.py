"""Turn jobs into a Dask graph."""

import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef

from rvfldl_dask._execution.jobs import Chunk, Job, Persisted


@dataclass
class Graph:
    """A Dask graph, the keys asked for, and the keys of all jobs in it."""

    tasks: dict[Any, Any] = field(default_factory=dict)
    outputs: list[Any] = field(default_factory=list)
    job_keys: set[Any] = field(default_factory=set)
    width: int = 0  # the most jobs of one stage, and so about how many can run at once


def build_graph(
    roots: Sequence[Job | Persisted],
    future_types: tuple[type, ...] = (),
    wrap: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda function: function,
) -> Graph:
    """The graph of `roots` and all that they depend on.

    Keys hold a fresh token, because Dask answers a key that it has seen with the old result.
    """
    builder = _Builder(future_types, wrap)
    builder.graph.outputs = [builder.refer(root).key for root in roots]
    return builder.graph


class _Builder:
    # Nested functions would refer to each other, and so keep the graph's sums until a garbage collection.

    def __init__(self, future_types: tuple[type, ...], wrap: Callable[[Callable[..., Any]], Any]) -> None:
        self.graph, self._token = Graph(), uuid.uuid4().hex
        self._future_types, self._wrap = future_types, wrap
        self._references: dict[int, Any] = {}
        self._counts: Counter[str] = Counter()
        self._merged: set[int] = set()

    def refer(self, node: Any) -> Any:
        if not isinstance(node, Job | Persisted | Chunk):
            return node
        if id(node) not in self._references:
            self._references[id(node)] = self._add(node)
        return self._references[id(node)]

    def _new_key(self, name: str, tags: tuple[str, ...] = ()) -> tuple[Any, ...]:
        self._counts[name] += 1
        return (f"{name}-{self._token}", *tags, self._counts[name])

    def _add(self, node: Job | Persisted | Chunk) -> Any:
        graph = self.graph
        if isinstance(node, Chunk):
            if id(node.graph) not in self._merged:
                self._merged.add(id(node.graph))
                graph.tasks.update(node.graph)
            return TaskRef(node.key)
        if isinstance(node, Persisted):
            if isinstance(node.value, self._future_types):
                return node.value
            key = self._new_key(node.name)
            graph.tasks[key] = DataNode(key, node.value)
            return TaskRef(key)
        args = [self.refer(arg) for arg in node.args]
        key = self._new_key(node.name, node.tags)
        graph.tasks[key] = Task(key, self._wrap(node.function), *args)
        graph.job_keys.add(key)
        graph.width = max(graph.width, self._counts[node.name])
        return TaskRef(key)
