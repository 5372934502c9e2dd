"""Work that holds the interpreter's lock needs a process for each core."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context


def in_processes(work: Callable[[str], None], queries: list[str]) -> None:
    """Forked processes import nothing anew."""
    if len(queries) == 1:
        work(queries[0])
        return
    with ProcessPoolExecutor(len(queries), get_context("fork")) as pool:
        list(pool.map(work, queries))
