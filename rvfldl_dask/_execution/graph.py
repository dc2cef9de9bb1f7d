"""Turn jobs into a Dask graph."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef

from rvfldl_dask._execution.jobs import Chunk, Held, Job


@dataclass
class Graph:
    """A Dask graph, the keys asked for, and the keys of all jobs in it."""

    tasks: dict[Any, Any] = field(default_factory=dict)
    outputs: list[Any] = field(default_factory=list)
    job_keys: set[Any] = field(default_factory=set)
    width: int = 0  # the most jobs of one stage, and so about how many can run at once


def build_graph(
    roots: Sequence[Job | Held],
    is_future: Callable[[Any], bool] = lambda value: False,
    wrap: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda function: function,
) -> Graph:
    """Lay out `roots` and all that they depend on.

    Keys hold a fresh token, because Dask answers a key that it has seen with the old result.
    """
    graph, token = Graph(), uuid.uuid4().hex
    references: dict[int, Any] = {}
    counts: dict[str, int] = {}
    merged: set[int] = set()

    def new_key(name: str, tags: tuple[str, ...] = ()) -> tuple[Any, ...]:
        counts[name] = counts.get(name, 0) + 1
        return (f"{name}-{token}", *tags, counts[name])

    def add(node: Job | Held | Chunk) -> Any:
        if isinstance(node, Chunk):
            if id(node.graph) not in merged:
                merged.add(id(node.graph))
                graph.tasks.update(node.graph)
            return TaskRef(node.key)
        if isinstance(node, Held):
            if is_future(node.value):
                return node.value
            key = new_key(node.name)
            graph.tasks[key] = DataNode(key, node.value)
            return TaskRef(key)
        args = [refer(arg) for arg in node.args]
        key = new_key(node.name, node.tags)
        graph.tasks[key] = Task(key, wrap(node.function), *args)
        graph.job_keys.add(key)
        graph.width = max(graph.width, counts[node.name])
        return TaskRef(key)

    def refer(node: Any) -> Any:
        if not isinstance(node, Job | Held | Chunk):
            return node
        if id(node) not in references:
            references[id(node)] = add(node)
        return references[id(node)]

    graph.outputs = [refer(root).key for root in roots]
    del add, refer  # they refer to each other, which would keep the graph's sums until a collection
    return graph
