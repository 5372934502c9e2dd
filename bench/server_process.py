"""Runs a stand-in in a process of its own, so that it shares no interpreter with the meter."""

import contextlib
import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Generic, Protocol, Self, TypeVar

from cloud.auth import GoogleAuth
from cloud.tls import Identity
from harness import Database


class StandIn(Protocol):
    wrapper: str

    def server_options(self) -> dict[str, str]: ...

    def mapping_options(self) -> dict[str, str]: ...


S = TypeVar("S", bound=StandIn)
R = TypeVar("R")


class ServerProcess(Generic[S]):
    """`factory(auth, tls)` makes the stand-in, beside a token endpoint. Both last as long as the `with` block."""

    def __init__(self, factory: Callable[[GoogleAuth, Identity | None], S], tls: Identity | None) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=_serve, args=(factory, tls, child_pipe), daemon=True)
        self._process.start()
        child_pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.join()

    def call(self, method: Callable[..., R], *arguments: object) -> R:
        """Call a method of the stand-in, as in `call(Sink.take_tally)`."""
        self._pipe.send((method, arguments))
        result: R = self._pipe.recv()
        return result

    def cpu_seconds(self) -> float:
        return self.call(_cpu_seconds)

    def create_server(self, db: Database) -> str:
        """Make a foreign server that leads to the stand-in, and return its name."""
        return db.create_server(db.cluster.unique_name("server"), *self.call(_definition))


def _cpu_seconds(_: StandIn) -> float:
    return time.process_time()


def _definition(service: StandIn) -> tuple[str, dict[str, str], dict[str, str]]:
    return service.wrapper, service.server_options(), service.mapping_options()


def _serve(factory: Callable[[GoogleAuth, Identity | None], Any], tls: Identity | None, pipe: Connection) -> None:
    with GoogleAuth(tls) as auth, factory(auth, tls) as service, contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            method, arguments = pipe.recv()
            pipe.send(method(service, *arguments))
