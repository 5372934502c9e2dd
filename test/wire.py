"""Servers that work below the stand-ins, on bytes and HTTP/2 frames."""

import contextlib
import select
import socket
import struct

from cloud.service import HOST, Service

DATA, HEADERS, RST_STREAM, SETTINGS, GOAWAY = 0, 1, 3, 4, 7
END_STREAM, END_HEADERS = 1, 4
PREFACE_SIZE = 24
FRAME_HEADER_SIZE = 9


def relay(client, port):
    with socket.create_connection((HOST, port)) as server:
        while True:
            for source in select.select([client, server], [], [])[0]:
                if not (data := source.recv(1 << 16)):
                    return
                (server if source is client else client).sendall(data)


class Proxy(Service):
    """An HTTP proxy whose every tunnel leads to the loopback port `target`. `asked` lists what it was asked."""

    def __init__(self):
        self.asked = []
        self.target = None
        super().__init__()

    def _converse(self, connection):
        with connection.makefile("rb") as reader:
            self.asked.append(reader.readline().decode().rpartition(" ")[0])
            while reader.readline().strip():
                pass
        if self.target:
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            relay(connection, self.target)


def frame(kind, payload=b"", flags=0, stream=1):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def headers(fields, end=False):
    """Names and values are shorter than 127 bytes."""
    block = b"".join(
        bytes([0, len(name), *name.encode(), len(value), *value.encode()]) for name, value in fields.items()
    )
    return frame(HEADERS, block, END_HEADERS | (END_STREAM if end else 0))


def goaway(last_stream):
    return frame(GOAWAY, struct.pack(">II", last_stream, 0), stream=0)


class Http2Front(Service):
    """Answers the first call of each of `times` connections with `frames`; later ones lead to the port `target`.

    It then stays connected and says no more, so the client has only those frames to go by.
    """

    def __init__(self, target, frames, times):
        self._target = target
        self._frames = frames
        self._times = times
        self.answered = 0
        super().__init__()

    def _converse(self, connection):
        if self.answered >= self._times:
            relay(connection, self._target)
            return
        self.answered += 1
        with connection.makefile("rb") as reader, contextlib.suppress(IndexError):
            reader.read(PREFACE_SIZE)
            while (header := reader.read(FRAME_HEADER_SIZE))[3] != DATA:
                reader.read(int.from_bytes(header[:3]))
            connection.sendall(frame(SETTINGS, stream=0) + self._frames)
            reader.read()
