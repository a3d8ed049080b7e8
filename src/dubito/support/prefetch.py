"""Working on threads a little ahead of a consumer, so that memory stays flat."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def prefetched(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    threads: int,
    prepare_thread: Callable[[], None] | None = None,
) -> Iterator[Result]:
    """The results in the order of their jobs."""
    pool = ThreadPoolExecutor(threads, initializer=prepare_thread)
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
