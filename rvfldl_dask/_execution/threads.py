"""Use several threads within one job, in an order that does not depend on their timing."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_in_order(
    functions: Sequence[Callable[[_Item], _Result]], items: Iterable[_Item]
) -> Iterator[_Result]:
    """Like `map`, with a thread for each of `functions`, which take the items in turn.

    A function is not called again until its last result has been used, so it may reuse that one's buffers.
    """
    if len(functions) == 1:
        yield from map(functions[0], items)
        return
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(len(functions), "rvfldl-job") as pool:
        for number, item in enumerate(items):
            if len(pending) == len(functions):
                yield pending.popleft().result()
            pending.append(pool.submit(functions[number % len(functions)], item))
        while pending:
            yield pending.popleft().result()


def interleave(readers: Iterable[Iterator[_Item]], threads: int) -> Iterator[_Item]:
    """All items, none of which is None, of the readers. So many readers run at once, and take turns."""
    waiting = iter(readers)
    if threads == 1:
        yield from (item for reader in waiting for item in reader)
        return
    with ThreadPoolExecutor(threads, "rvfldl-read") as pool:
        first = zip(range(threads), waiting, strict=False)
        pending = deque((reader, pool.submit(next, reader, None)) for _, reader in first)
        while pending:
            reader, future = pending.popleft()
            item = future.result()
            if following := (reader if item is not None else next(waiting, None)):
                pending.append((following, pool.submit(next, following, None)))
            if item is not None:
                yield item
