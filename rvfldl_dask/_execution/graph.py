"""Turn jobs into a Dask graph."""

import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef

from rvfldl_dask._execution.jobs import Chunk, Job, Persisted, Total, tree_sum


@dataclass
class Graph:
    """A Dask graph, the keys asked for, the keys of all jobs in it, and the places of those that have one."""

    tasks: dict[Any, Any] = field(default_factory=dict)
    outputs: list[Any] = field(default_factory=list)
    job_keys: set[Any] = field(default_factory=set)
    places: dict[Any, int] = field(default_factory=dict)
    width: int = 0  # the most jobs of one stage, and so about how many can run at once


def build_graph(
    roots: Sequence[Job | Persisted],
    future_types: tuple[type, ...] = (),
    wrap: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda function: function,
    n_workers: int = 1,
) -> Graph:
    """The graph of `roots` and all that they depend on.

    Keys hold a fresh token, because Dask answers a key that it has seen with the old result.
    """
    builder = _Builder(future_types, wrap, n_workers)
    builder.graph.outputs = [builder.refer(root).key for root in roots]
    return builder.graph


class _Builder:
    # Nested functions would refer to each other, and so keep the graph's sums until a garbage collection.

    def __init__(
        self, future_types: tuple[type, ...], wrap: Callable[[Callable[..., Any]], Any], n_workers: int
    ) -> None:
        self.graph, self._token = Graph(), uuid.uuid4().hex
        self._future_types, self._wrap, self._n_workers = future_types, wrap, n_workers
        self._regrouped: list[Job] = []  # kept alive, so that no other job gets the id of one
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
        if isinstance(node, Total) and self._n_workers > 1 and all(map(self._is_free, node.parts)):
            return self.refer(self._by_worker(node))
        args = [self.refer(arg) for arg in node.args]
        key = self._new_key(node.name, node.tags)
        if node.place is not None:
            graph.places[key] = node.place
            for arg in args:  # a value goes straight to the first worker that needs it
                if isinstance(arg, TaskRef) and isinstance(graph.tasks.get(arg.key), DataNode):
                    graph.places.setdefault(arg.key, node.place)
        graph.tasks[key] = Task(key, self._wrap(node.function), *args)
        graph.job_keys.add(key)
        graph.width = max(graph.width, self._counts[node.name])
        return TaskRef(key)

    def _is_free(self, node: Job | Persisted) -> bool:
        """Whether it is a job that could run anywhere, as it takes nothing that lies on a worker."""
        if not isinstance(node, Job) or node.place is not None or id(node) in self._references:
            return False
        values = (arg.value if isinstance(arg, Persisted) else arg for arg in node.args)
        return not any(isinstance(value, (Job, Chunk, *self._future_types)) for value in values)

    def _by_worker(self, total: Total) -> Job:
        """Give each worker a run of the parts to add up, so that only one result leaves it."""
        count = min(self._n_workers, len(total.parts))
        shares: list[list[Job | Persisted]] = [[] for _ in range(count)]
        for number, part in enumerate(total.parts):
            place = number * count // len(total.parts)
            shares[place].append(replace(part, place=place))
        subtotals = [tree_sum(total.name, share, total.tags, total.fan_in) for share in shares]
        self._regrouped.append(tree_sum(total.name, subtotals, total.tags, total.fan_in))
        return self._regrouped[-1]
