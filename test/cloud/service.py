"""What every stand-in shares: a loopback port, a record of requests and a script of faults."""

import contextlib
import json
import socket
import struct
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from .faults import Faults, Stall
from .tls import Identity

HOST = "127.0.0.1"


@dataclass
class Request:
    """A call as it arrived. Header names are in lower case, and `time` is monotonic.

    `connection` is the same for calls that shared one. `message` is a gRPC call's decoded request.
    `status` is the HTTP status or the gRPC code's name, once the call has been answered.
    """

    name: str
    path: str
    headers: dict[str, str]
    body: bytes = field(repr=False)
    connection: int
    query: dict[str, str] = field(default_factory=dict)
    message: Any = None
    status: int | str | None = None
    time: float = field(default_factory=time.monotonic)

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Service(ABC):
    """A server that listens from its creation until `stop()` or the end of its `with` block.

    `url` is its endpoint. `requests` holds every call in order of arrival, and `faults` is its
    script. Each call is held for `latency` seconds; `max_in_flight` is the most at one time.
    """

    def __init__(self, tls: Identity | None = None, port: int = 0) -> None:
        self.tls = tls
        self.faults = Faults()
        self.requests: list[Request] = []
        self.latency = 0.0
        self.in_flight = 0
        self.max_in_flight = 0
        self.lock = threading.RLock()
        self._arrival = threading.Condition()
        self._stopped = threading.Event()
        self._connections: set[socket.socket] = set()
        self._listener = socket.create_server((HOST, port))
        self.port: int = self._listener.getsockname()[1]
        self.address = f"{HOST}:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Close the port and every connection."""
        self._stopped.set()
        for connection in [self._listener, *self._connections.copy()]:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def calls(self, name: str) -> list[Request]:
        """The requests of one kind, such as "insertAll" or "ExecuteStreamingSql"."""
        return [request for request in self.requests if request.name == name]

    def wait_for(self, name: str, count: int = 1, timeout: float = 30) -> Request:
        """Wait until `count` requests of one kind have arrived, and return the last of them."""
        with self._arrival:
            if not self._arrival.wait_for(lambda: len(self.calls(name)) >= count, timeout):
                raise TimeoutError(f"{len(self.calls(name))} of {count} {name} calls arrived")
        return self.calls(name)[count - 1]

    def endpoint_options(self) -> dict[str, str]:
        """The foreign server options that lead here."""
        return {"endpoint": self.url} | ({"ca_file": str(self.tls.ca_file)} if self.tls else {})

    @abstractmethod
    def _converse(self, connection: socket.socket) -> None:
        """Serve one connection to its end, in a thread of its own."""

    def _record(self, request: Request) -> None:
        with self._arrival:
            self.requests.append(request)
            self._arrival.notify_all()

    @contextlib.contextmanager
    def _handling(self, request: Request) -> Iterator[None]:
        with self._arrival:
            self._record(request)
            self.in_flight += 1
            self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            self._stopped.wait(self.latency)
            yield
        finally:
            with self._arrival:
                self.in_flight -= 1

    def _stall(self, stall: Stall) -> None:
        if self._stopped.wait(stall.seconds):
            raise ConnectionAbortedError("stopped during a stall")

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        # Wrapping a socket in TLS detaches it, so stop() needs a handle of its own.
        with connection, connection.dup() as handle:
            self._connections.add(handle)
            with contextlib.suppress(OSError):
                self._converse(connection)
            self._connections.discard(handle)


def reset_on_close(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
