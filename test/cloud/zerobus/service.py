"""The Zerobus stand-in as tests see it, and the handshake of a stream."""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..engine import Row
from ..faults import Fail
from ..rpc import Call, RpcService, StreamMethod
from ..service import Request
from ..tls import Identity
from . import sql
from .catalog import Table
from .messages import PROTO, StreamRequest
from .records import RecordReader
from .stream import Stream
from .workspace import Workspace

if TYPE_CHECKING:
    from harness import Database

SERVICE_NAME = "databricks.zerobus.Zerobus"
TABLE_HEADER = "x-databricks-zerobus-table-name"
MAX_MESSAGE_BYTES = (10 << 20) - 19


class Zerobus(RpcService):
    """The ingest service. `workspace` is a second service, with its own `faults`, `requests` and settings.

        zerobus.sql("CREATE TABLE main.default.t (id BIGINT NOT NULL, v STRING)")
        zerobus.create_server(db, "lake")    # with a warehouse, unless warehouse_id=None
        ...
        assert zerobus.table("main.default.t").rows == [{"id": 1, "v": "a"}]
        assert zerobus.sql("SELECT id FROM main.default.a_view ORDER BY id") == [{"id": 1}]
        assert zerobus.streams[0].max_unacked_batches == 4

    `streams` lists a `stream.Stream` for each handshake that succeeded. Requests are named "EphemeralStream.open" (the
    headers), "create" (the handshake) and "batch" (each message of records); `stream` has the faults for a "batch".

    Settings, which take effect at once:

    - `ack_delay`: seconds from a batch's arrival to its acknowledgement. math.inf holds them until it is lowered.
    - `acks_before_failure`: a call that fails first acknowledges what it has stored. By default it does not.
    - `visible_delay`: seconds until stored rows are in the table. A breaking ALTER meanwhile diverts them.
    - `schema_delay`: handshakes see tables and columns as they were this many seconds ago.
    - `stream_lifetime`, `rotation_grace`: seconds until CloseStreamSignal, and from then until the call ends.
    - `refuse_row(row)`: true for a row that ends the call with INVALID_ARGUMENT; none of its batch is stored.
    - `bytes_per_second`, `rows_per_second`: a stream is read no faster, or with `over_rate_fails` ends.
    - `expiry_ends_streams`: the token is checked with each batch, and not only at the start.
    - `refuses_decimal`: tables with a DECIMAL column are UNIMPLEMENTED.
    - `keeps_rows`: set it to False, and records are counted but not decoded, which is far faster.
    """

    wrapper = "rivet_zerobus"
    # Beyond this grpcio answers by itself, with another code than Zerobus has.
    max_request_bytes = 256 << 20

    def __init__(self, tls: Identity | None = None) -> None:
        self.workspace = Workspace(tls)
        self.streams: list[Stream] = []
        self.ack_delay = 0.15
        self.acks_before_failure = False
        self.visible_delay = 0.0
        self.schema_delay = 0.0
        self.stream_lifetime = 900.0
        self.rotation_grace: float | None = 5.0
        self.refuse_row: Callable[[Row], object] = lambda _: False
        self.bytes_per_second = self.rows_per_second = math.inf
        self.over_rate_fails = False
        self.expiry_ends_streams = False
        self.refuses_decimal = False
        self.keeps_rows = True
        super().__init__(SERVICE_NAME, [StreamMethod("EphemeralStream", StreamRequest, self._ingest, _name_of)], tls)

    def stop(self) -> None:
        super().stop()
        self.workspace.stop()

    def sql(self, statement: str) -> list[Row]:
        """Run DDL or a SELECT as the workspace's owner would. A refusal raises Fail."""
        with self.workspace.lock:
            return sql.run(self.workspace.catalog, statement)

    def table(self, name: str) -> Table:
        return self.workspace.catalog.tables[name.lower()]

    def server_options(self) -> dict[str, str]:
        workspace = self.workspace
        options = {"workspace_url": workspace.url, "workspace_id": workspace.id, "warehouse_id": workspace.warehouse_id}
        return self.endpoint_options() | options

    def mapping_options(self) -> dict[str, str]:
        return {"auth": "oauth", "client_id": self.workspace.client_id, "client_secret": self.workspace.client_secret}

    def create_server(
        self, db: "Database", name: str, mapping: dict[str, str] | None = None, **options: str | None
    ) -> str:
        """Make a foreign server and a user mapping, and return `name`. An option that is None is left out."""
        given = {key: value for key, value in (self.server_options() | options).items() if value is not None}
        return db.create_server(name, self.wrapper, given, mapping or self.mapping_options())

    def check_message(self, request: Request) -> None:
        if self.expiry_ends_streams:
            self._admit(request)
        if len(request.body) > MAX_MESSAGE_BYTES:
            raise Fail("OUT_OF_RANGE", f"The message of {len(request.body)} bytes is too large.")

    def _admit(self, request: Request) -> None:
        token = self.workspace.valid_token(request)
        if not token or not token.table:
            raise Fail("UNAUTHENTICATED", "The token is not valid for Zerobus.")
        if TABLE_HEADER not in request.headers:
            raise Fail("INVALID_ARGUMENT", f"The header {TABLE_HEADER} is required.")
        if token.table != request.headers[TABLE_HEADER].lower() or not self.workspace.allows(token.table, "MODIFY"):
            raise Fail("PERMISSION_DENIED", "The token does not grant access to this table.")

    def _ingest(self, call: Call) -> None:
        requests = iter(call)
        first = next(requests, None)
        if not first or first.name != "create":
            raise Fail("INVALID_ARGUMENT", "The first message must be create_stream.")
        create = first.message.create_stream
        if create.table_name != first.headers[TABLE_HEADER]:
            raise Fail("INVALID_ARGUMENT", "The table in the request differs from the one in the header.")
        if create.HasField("record_type") and create.record_type != PROTO:
            raise Fail("UNIMPLEMENTED" if create.record_type else "INVALID_ARGUMENT", "The record type is not PROTO.")
        stream = self._open(call, create)
        self.streams.append(stream)
        stream.serve(requests)

    def _open(self, call: Call, create: Any) -> Stream:
        if not re.fullmatch(r"\w+\.\w+\.\w+", create.table_name, re.ASCII):
            raise Fail("INVALID_ARGUMENT", "A table's name may hold only letters, digits and underscores.")
        table = self.workspace.catalog.tables.get(create.table_name.lower())
        if not table or not (columns := table.columns_as_of(self.schema_delay)):
            raise Fail("NOT_FOUND", f"Table {create.table_name} does not exist.")
        resource = table.resource()
        if (resource["table_type"], resource.get("data_source_format")) != ("MANAGED", "DELTA"):
            raise Fail("UNIMPLEMENTED", "Only managed Delta tables are supported.")
        if self.refuses_decimal and any("decimal" in column.kinds() for column in columns):
            raise Fail("UNIMPLEMENTED", "The type DECIMAL is not supported.")
        return Stream(self, call, table, RecordReader(create.descriptor_proto, columns))


def _name_of(message: Any) -> str:
    return "create" if message.HasField("create_stream") else "batch"
