"""The base of the HTTP stand-ins: HTTP/1.1 with keep-alive, routes, and faults on the wire."""

import gzip
import json
import math
import re
import socket
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from .faults import Fail, Fault, LostReply, Malformed, Oversized, Reset, Stall, Truncated
from .service import Request, Service, reset_on_close
from .tls import Identity


@dataclass
class Reply:
    """`body` is sent as JSON, unless it is bytes."""

    body: Any = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)

    def encode(self) -> bytes:
        return self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()


@dataclass(frozen=True)
class Route:
    """`handler(service, request, **parts)` gets each `{part}` of the path, percent-decoded."""

    name: str
    method: str
    path: str
    handler: Callable[..., Reply]

    def match(self, method: str, path: str) -> dict[str, str] | None:
        found = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", self.path), path)
        if not found or method != self.method:
            return None
        return {name: unquote(part) for name, part in found.groupdict().items()}


class RestService(Service):
    def __init__(self, routes: Iterable[Route], tls: Identity | None = None, port: int = 0) -> None:
        self.routes = list(routes)
        self._context = tls.server_context("http/1.1") if tls else None
        super().__init__(tls, port)

    @abstractmethod
    def _error_body(self, failure: Fail) -> Any:
        """An error as this service words it."""

    def _admit(self, request: Request) -> None:
        """Raise Fail unless the request may reach its handler."""

    def _converse(self, connection: socket.socket) -> None:
        if self._context:
            connection = self._context.wrap_socket(connection, server_side=True)
        with connection:
            _Connection(connection, self)

    def _exchange(self, http: "_Connection") -> None:
        target = urlsplit(http.path)
        request = Request(
            name="unknown",
            path=target.path,
            headers={name.lower(): value for name, value in http.headers.items()},
            body=http.read_body(),
            connection=http.client_address[1],
            query=dict(parse_qsl(target.query)),
        )
        route, parts = self._find_route(http.command, target.path)
        request.name = route.name
        rule = self.faults.due(request.name, request.body)
        fault = rule.fault if rule else None

        with self._handling(request):
            if isinstance(fault, Stall):
                self._stall(fault)
            if isinstance(fault, Reset):
                http.reset()
            reply = self._answer(request, route, parts, fault)
        if isinstance(fault, LostReply):
            http.reset()
        request.status = reply.status
        http.send_reply(reply, fault)

    def _find_route(self, method: str, path: str) -> tuple[Route, dict[str, str]]:
        for route in self.routes:
            if (parts := route.match(method, path)) is not None:
                return route, parts
        return Route("unknown", method, path, lambda *_: Reply(b"Not Found", 404)), {}

    def _answer(self, request: Request, route: Route, parts: dict[str, str], fault: Fault | None) -> Reply:
        if isinstance(fault, Fail):
            return self._error_reply(fault)
        try:
            _inflate(request)
            self._admit(request)
            with self.lock:
                reply = route.handler(self, request, **parts)
                return Reply(reply.encode(), reply.status, reply.headers)
        except Fail as failure:
            return self._error_reply(failure)

    def _error_reply(self, failure: Fail) -> Reply:
        headers = dict(failure.headers)
        if failure.retry_after is not None:
            headers["Retry-After"] = str(math.ceil(failure.retry_after))
        body = self._error_body(failure) if failure.body is None else failure.body
        return Reply(body, int(failure.status), headers)


def _inflate(request: Request) -> None:
    if request.headers.get("content-encoding") == "gzip":
        try:
            request.body = gzip.decompress(request.body)
        except (OSError, EOFError, zlib.error) as error:
            raise Fail(400, f"Invalid gzip body: {error}") from error


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, service: RestService) -> None:
        self._service = service
        super().__init__(connection, connection.getpeername(), None)  # type: ignore[arg-type]

    def _exchange(self) -> None:
        self._service._exchange(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _exchange

    def log_message(self, *_: Any) -> None:
        pass

    def read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") == "chunked":
            return b"".join(self._chunks())
        return self._read(int(self.headers.get("Content-Length", 0)))

    def reset(self) -> None:
        reset_on_close(self.connection)
        raise ConnectionResetError("scripted reset")

    def send_reply(self, reply: Reply, fault: Fault | None) -> None:
        body = fault.body if isinstance(fault, Malformed) else reply.encode()
        if isinstance(fault, Oversized):
            body = body.ljust(fault.size)
        self.send_response(reply.status)
        for name, value in ({"Content-Type": "application/json"} | reply.headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if isinstance(fault, Truncated):
            body = body[: len(body) // 2]
            self.close_connection = True
        self.wfile.write(body)

    def _chunks(self) -> Iterator[bytes]:
        while size := int(self.rfile.readline().strip() or b"-1", 16):
            yield self._read(size)
            self.rfile.readline()
        self.rfile.readline()

    def _read(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) != size:
            raise ConnectionAbortedError("the request ended early")
        return data
