"""A table streamed as protobuf records, against binary COPY TO."""

from typing import Any

from bench.paths.insert_all import InsertAll
from bench.stream_sinks import WriteSink, ZerobusSink


class Write(InsertAll):
    name = "write"
    target = 0.5
    service_type: Any = WriteSink
    buffer_bytes = 16 * 10**6


class Zerobus(Write):
    name = "zerobus"
    service_type = ZerobusSink
    buffer_bytes = 40 * 10**6

    def sink(self) -> dict[str, Any]:
        return {"table": f"main.default.{self.data.relation}"}
