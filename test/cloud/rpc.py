"""The base of the gRPC stand-ins: grpcio, behind a relay that can break the connection."""

import contextlib
import itertools
import queue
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

from .faults import Fail, Fault, GoAway, LostReply, Malformed, Oversized, Reset, Rule, Stall, Truncated
from .service import HOST, Request, Service, reset_on_close
from .tls import Identity

# grpcio does not say when a message has left it, so a scripted break waits this long first.
_FLUSH_SECONDS = 0.05
# The tag of length-delimited field 1000, which no reply has and every reader must skip.
_UNKNOWN_FIELD_TAG = b"\xc2\x3e"


@dataclass(frozen=True)
class Method:
    """`handler(request)` gives the reply's steps: protobuf messages, raw bytes and faults."""

    name: str
    request_type: Any
    handler: Callable[[Request], Iterable[Any]]


@dataclass(frozen=True)
class StreamMethod:
    """A bidirectional stream. `handler(call)` runs in a thread of its own, without the service's lock:

        for request in call:
            call.send(reply_to(request.message))

    The call ends, after what was sent, when the handler returns (OK) or raises Fail. Its opening is a request named
    "<name>.open", where a Fail is sent in the headers alone. Each message is a request too, named `name` or else
    `name_of(message)`, so faults strike single messages: Fail, Reset and Stall before the message takes effect, and
    the others in place of the next reply.
    """

    name: str
    request_type: Any
    handler: Callable[["Call"], None]
    name_of: Callable[[Any], str] | None = None


class Call:
    """One bidirectional stream, as its handler sees it. Iterating gives its requests, until the client half-closes.

    `opening` is the request that opened it, and `ended` is set when it is over. `fault` is the scripted fault of the
    current request, if it is of a kind that only the handler knows.
    """

    def __init__(self, service: "RpcService", method: StreamMethod, opening: Request, bodies: Iterator[bytes]) -> None:
        self.opening = opening
        self.ended = threading.Event()
        self.fault: Fault | None = None
        self._service = service
        self._method = method
        self._bodies = bodies
        self._outbox: queue.SimpleQueue[tuple[float, Any]] = queue.SimpleQueue()

    def __iter__(self) -> Iterator[Request]:
        for body in self._bodies:
            request = self._parse(body)
            rule = self._service.faults.due(request.name, body)
            self._service._record(request)
            self._strike(rule.fault if rule else None)
            if self.ended.is_set():
                break
            yield request
            if rule and isinstance(rule.fault, LostReply | Truncated):
                raise ConnectionResetError("scripted reset")

    def send(self, step: Any) -> None:
        """Queue a message, raw bytes or a fault, from any thread. It leaves after the service's `latency`."""
        self._outbox.put((time.monotonic() + self._service.latency, step))

    def end(self) -> None:
        """End the call with OK, after what was sent."""
        self.send(None)

    def _parse(self, body: bytes) -> Request:
        try:
            message = self._method.request_type.FromString(body)
        except DecodeError as error:
            raise Fail("INTERNAL", "Failed to parse the request.") from error
        name = self._method.name_of(message) if self._method.name_of else self._method.name
        return Request(name, self.opening.path, self.opening.headers, body, self.opening.connection, message=message)

    def _strike(self, fault: Fault | None) -> None:
        self.fault = None
        match fault:
            case Fail():
                raise fault
            case Stall():
                self.ended.wait(fault.seconds)
            case Reset():
                self.send(fault)
                raise ConnectionResetError("scripted reset")
            case GoAway() | LostReply() | Malformed() | Oversized() | Truncated():
                self.send(fault)
            case _:
                self.fault = fault

    def _handle(self) -> None:
        try:
            with contextlib.suppress(grpc.RpcError, ConnectionError):
                self._method.handler(self)
        except Fail as failure:
            self.send(failure)
        finally:
            self.end()

    def _steps(self) -> Iterator[Any]:
        threading.Thread(target=self._handle, daemon=True).start()
        while True:
            due, step = self._outbox.get()
            if self.ended.wait(due - time.monotonic()) or step is None:
                return
            yield step

    def _close(self) -> None:
        self.ended.set()
        self.end()


class RpcService(Service):
    max_request_bytes = 10 << 20

    def __init__(
        self, name: str, methods: Iterable[Method | StreamMethod], tls: Identity | None = None, port: int = 0
    ) -> None:
        self._handlers: list[Any] = []
        self._links: dict[int, _Link] = {}
        self._servers: list[Any] = []
        self._start_server(tls)
        self.add_methods(name, methods)
        super().__init__(tls, port)

    def add_methods(self, name: str, methods: Iterable[Method | StreamMethod]) -> None:
        """Answer these too, as methods of the gRPC service `name`."""
        # On the wire a unary reply is a stream of one message.
        handlers = {
            method.name: grpc.unary_stream_rpc_method_handler(partial(self._call, name, method))
            if isinstance(method, Method)
            else grpc.stream_stream_rpc_method_handler(partial(self._stream, name, method))
            for method in methods
        }
        self._handlers.append(grpc.method_handlers_generic_handler(name, handlers))
        self._servers[-1].add_generic_rpc_handlers(self._handlers[-1:])

    def skip_relay(self) -> None:
        """Let new clients reach grpcio directly, which is cheaper. No fault can break their connections."""
        address = f"{HOST}:{self._inner_port}"
        self.address, self.url = address, self.url.replace(self.address, address)

    def stop(self) -> None:
        super().stop()
        for server in self._servers:
            server.stop(None).wait()

    def _start_server(self, tls: Identity | None) -> None:
        server = grpc.server(
            ThreadPoolExecutor(64),
            self._handlers,
            options=[
                ("grpc.max_receive_message_length", self.max_request_bytes),
                ("grpc.max_concurrent_streams", 100),
                ("grpc.http2.max_ping_strikes", 0),
            ],
        )
        port = listen(server, tls)
        server.start()
        self._servers.append(server)
        self._inner_port = port

    def _admit(self, request: Request) -> None:
        """Raise Fail unless the request may reach its handler."""

    def _converse(self, connection: socket.socket) -> None:
        with socket.create_connection((HOST, self._inner_port)) as inner:
            inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = self._links[inner.getsockname()[1]] = _Link(connection, inner)
            link.relay()

    def _call(self, service: str, method: Method, body: bytes, context: Any) -> Iterator[bytes]:
        request = _request(method.name, f"/{service}/{method.name}", body, context)
        with contextlib.suppress(DecodeError):
            request.message = method.request_type.FromString(body)
        yield from self._answer(request, self._steps(method, request), context)

    def _stream(self, service: str, method: StreamMethod, bodies: Iterator[bytes], context: Any) -> Iterator[bytes]:
        call = Call(self, method, _request(f"{method.name}.open", f"/{service}/{method.name}", b"", context), bodies)

        def steps() -> Iterator[Any]:
            self._admit(call.opening)
            if context.add_callback(call._close):
                context.send_initial_metadata(())
                yield from call._steps()

        try:
            yield from self._answer(call.opening, steps(), context)
        finally:
            call.opening.status = call.opening.status or "CANCELLED"
            call._close()

    def _answer(self, request: Request, steps: Iterator[Any], context: Any) -> Iterator[bytes]:
        steps = _with_fault(steps, self.faults.due(request.name, request.body))
        with self._handling(request), contextlib.suppress(ConnectionError):
            try:
                yield from self._play(steps, request.connection)
                request.status = "OK" if context.is_active() else "CANCELLED"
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

    def _play(self, steps: Iterator[Any], connection: int) -> Iterator[bytes]:
        for step in steps:
            match step:
                case Fail():
                    raise step
                case Stall():
                    self._stall(step)
                case GoAway():
                    self._start_server(self.tls)
                    self._servers[-2].stop(step.grace)
                case Malformed():
                    next(steps, None)
                    yield step.body
                case Oversized():
                    padding = wrappers_pb2.BytesValue(value=bytes(step.size)).SerializeToString()
                    yield _encode(next(steps, b"")) + _UNKNOWN_FIELD_TAG + padding[1:]
                case Truncated():
                    message = _encode(next(steps, b""))
                    self._links[connection].truncate(len(message) // 2)
                    yield message
                    self._links[connection].reset()
                case Fault():
                    if isinstance(step, LostReply):
                        next(steps, None)
                    self._links[connection].reset()
                case _:
                    yield _encode(step)


def listen(server: Any, tls: Identity | None) -> int:
    """Give a grpcio server a free loopback port."""
    if tls is None:
        return int(server.add_insecure_port(f"{HOST}:0"))
    pem = tls.pem_file.read_bytes()
    return int(server.add_secure_port(f"{HOST}:0", grpc.ssl_server_credentials([(pem, pem)])))


def _request(name: str, path: str, body: bytes, context: Any) -> Request:
    return Request(name, path, dict(context.invocation_metadata()), body, int(context.peer().rpartition(":")[2]))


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
