"""The base of the gRPC stand-ins: grpcio, behind a relay that can break the connection."""

import contextlib
import itertools
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc
from google.protobuf import any_pb2, wrappers_pb2
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from .faults import Fail, Fault, LostReply, Malformed, Oversized, Rule, Stall, Truncated
from .service import HOST, Request, Service, reset_on_close
from .tls import Identity

# grpcio does not say when a message has left it, so a scripted break waits this long first.
_FLUSH_SECONDS = 0.05
_MAX_REQUEST_BYTES = 10 << 20
# The tag of length-delimited field 1000, which no reply has and every reader must skip.
_UNKNOWN_FIELD_TAG = b"\xc2\x3e"


@dataclass(frozen=True)
class Method:
    """`handler(request)` gives the reply's steps: protobuf messages, raw bytes and faults."""

    name: str
    request_type: Any
    handler: Callable[[Request], Iterable[Any]]


class RpcService(Service):
    def __init__(self, name: str, methods: Iterable[Method], tls: Identity | None = None, port: int = 0) -> None:
        # On the wire a unary reply is a stream of one message.
        handlers = {
            method.name: grpc.unary_stream_rpc_method_handler(partial(self._call, name, method)) for method in methods
        }
        self._links: dict[int, _Link] = {}
        self._server = grpc.server(
            ThreadPoolExecutor(32),
            [grpc.method_handlers_generic_handler(name, handlers)],
            options=[
                ("grpc.max_receive_message_length", _MAX_REQUEST_BYTES),
                ("grpc.max_concurrent_streams", 100),
                ("grpc.http2.max_ping_strikes", 0),
            ],
        )
        self._inner_port = listen(self._server, tls)
        self._server.start()
        super().__init__(tls, port)

    def stop(self) -> None:
        super().stop()
        self._server.stop(None).wait()

    def _admit(self, request: Request) -> None:
        """Raise Fail unless the request may reach its handler."""

    def _converse(self, connection: socket.socket) -> None:
        with socket.create_connection((HOST, self._inner_port)) as inner:
            inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = self._links[inner.getsockname()[1]] = _Link(connection, inner)
            link.relay()

    def _call(self, service: str, method: Method, body: bytes, context: Any) -> Iterator[bytes]:
        request = Request(
            name=method.name,
            path=f"/{service}/{method.name}",
            headers=dict(context.invocation_metadata()),
            body=body,
            connection=int(context.peer().rpartition(":")[2]),
        )
        with contextlib.suppress(DecodeError):
            request.message = method.request_type.FromString(body)
        steps = _with_fault(self._steps(method, request), self.faults.due(method.name, body))

        with self._handling(request), contextlib.suppress(ConnectionError):
            try:
                yield from self._play(steps, self._links[request.connection])
                request.status = "OK"
            except Fail as failure:
                request.status = failure.status
                _set_status(context, failure)

    def _steps(self, method: Method, request: Request) -> Iterator[Any]:
        if request.message is None:
            raise Fail("INTERNAL", "Failed to parse the request.")
        self._admit(request)
        with self.lock:
            steps = method.handler(request)
        yield from steps

    def _play(self, steps: Iterator[Any], link: "_Link") -> Iterator[bytes]:
        for step in steps:
            match step:
                case Fail():
                    raise step
                case Stall():
                    self._stall(step)
                case Malformed():
                    next(steps, None)
                    yield step.body
                case Oversized():
                    padding = wrappers_pb2.BytesValue(value=bytes(step.size)).SerializeToString()
                    yield _encode(next(steps, b"")) + _UNKNOWN_FIELD_TAG + padding[1:]
                case Truncated():
                    message = _encode(next(steps, b""))
                    link.truncate(len(message) // 2)
                    yield message
                    link.reset()
                case Fault():
                    if isinstance(step, LostReply):
                        next(steps, None)
                    link.reset()
                case _:
                    yield _encode(step)


def listen(server: Any, tls: Identity | None) -> int:
    """Give a grpcio server a free loopback port."""
    if tls is None:
        return int(server.add_insecure_port(f"{HOST}:0"))
    pem = tls.pem_file.read_bytes()
    return int(server.add_secure_port(f"{HOST}:0", grpc.ssl_server_credentials([(pem, pem)])))


def _with_fault(steps: Iterator[Any], rule: Rule | None) -> Iterator[Any]:
    if rule:
        yield from itertools.islice(steps, rule.after)
        yield rule.fault
    yield from steps


def _encode(message: Any) -> bytes:
    return message if isinstance(message, bytes) else message.SerializeToString()


def _set_status(context: Any, failure: Fail) -> None:
    """Send the details both ways that Google does: in a Status, and each in its own trailer."""
    code = grpc.StatusCode[str(failure.status)]
    details = list(failure.details)
    if failure.retry_after is not None:
        details.append(error_details_pb2.RetryInfo())
        details[-1].retry_delay.FromNanoseconds(int(failure.retry_after * 1e9))

    status = status_pb2.Status(code=code.value[0], message=failure.message)
    trailers: dict[str, str | bytes] = {**failure.headers}
    for detail in details:
        name = detail.DESCRIPTOR.full_name
        packed = detail.SerializeToString()
        status.details.append(any_pb2.Any(type_url=f"type.googleapis.com/{name}", value=packed))
        trailers[f"{name.lower()}-bin"] = packed
    if details:
        trailers["grpc-status-details-bin"] = status.SerializeToString()
    context.set_trailing_metadata(tuple(trailers.items()))
    context.set_code(code)
    context.set_details(failure.message)


class _Link:
    """Copies bytes between a client and grpcio, which has no way to break a connection."""

    def __init__(self, client: socket.socket, inner: socket.socket) -> None:
        self._client = client
        self._inner = inner
        self._allowance: int | None = None
        self._ended = threading.Event()

    def relay(self) -> None:
        requests = threading.Thread(target=self._relay_requests, daemon=True)
        requests.start()
        with contextlib.suppress(OSError):
            while self._allowance != 0 and (data := self._inner.recv(1 << 16)):
                if self._allowance is not None:
                    data = data[: self._allowance]
                    self._allowance -= len(data)
                self._client.sendall(data)
        with contextlib.suppress(OSError):
            self._client.shutdown(socket.SHUT_RD)
        requests.join()
        self._ended.set()

    def truncate(self, size: int) -> None:
        """End the connection once `size` more bytes of a message have passed."""
        time.sleep(_FLUSH_SECONDS)
        self._allowance = size + 1

    def reset(self) -> None:
        if not self._ended.wait(_FLUSH_SECONDS):
            with contextlib.suppress(OSError):
                reset_on_close(self._client)
                self._inner.shutdown(socket.SHUT_RD)
            self._ended.wait()
        raise ConnectionResetError("scripted reset")

    def _relay_requests(self) -> None:
        with contextlib.suppress(OSError):
            while data := self._client.recv(1 << 16):
                self._inner.sendall(data)
        with contextlib.suppress(OSError):
            self._inner.shutdown(socket.SHUT_RDWR)
