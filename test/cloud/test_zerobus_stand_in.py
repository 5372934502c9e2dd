"""The Zerobus stand-in refuses what the service refuses, and its faults and records are what they claim to be."""

import json
import math
import queue
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import grpc
import pytest
from google.protobuf import descriptor_pb2, text_format

from harness.process import wait_until

from .descriptors import Decoder
from .faults import ALWAYS, Fail, GoAway, LostReply, Reset
from .zerobus import Ack, EarlyOk, FailAfterStoring, Rotate, StopAcks
from .zerobus.messages import StreamRequest, StreamResponse
from .zerobus.service import SERVICE_NAME, TABLE_HEADER
from .zerobus.workspace import authorization_details

TABLE = "main.default.t"
ID = "field {name: 'id' number: 1 label: LABEL_REQUIRED type: TYPE_INT64}"


def descriptor(fields):
    return text_format.Parse(f"name: 'Row' {fields}", descriptor_pb2.DescriptorProto())


def with_v(kind, label="OPTIONAL"):
    return f"{ID} field {{name: 'v' number: 2 label: LABEL_{label} type: TYPE_{kind}}}"


class Client:
    def __init__(self, channel, token, table):
        self.outbox = queue.SimpleQueue()
        method = channel.stream_stream(
            f"/{SERVICE_NAME}/EphemeralStream", StreamRequest.SerializeToString, StreamResponse.FromString
        )
        metadata = [("authorization", f"Bearer {token}"), (TABLE_HEADER, table)]
        self.replies = method(iter(self.outbox.get, None), metadata=metadata, timeout=20)
        self.replies.initial_metadata()
        self.offset = 0

    def put(self, **request):
        self.outbox.put(StreamRequest(**request))
        return self

    def create(self, fields=ID, **more):
        self.proto = descriptor(fields)
        return self.put(create_stream={"table_name": TABLE, "descriptor_proto": self.proto.SerializeToString()} | more)

    def send(self, *rows):
        """A row is an id, a dict or an encoded record."""
        encode = Decoder(self.proto).message_class
        rows = [{"id": row} if isinstance(row, int) else row for row in rows]
        records = [row if isinstance(row, bytes) else encode(**row).SerializeToString() for row in rows]
        self.offset += 1
        return self.put(ingest_record_batch={"offset_id": self.offset - 1, "proto_encoded_batch": {"records": records}})

    def ack(self):
        reply = next(reply for reply in self.replies if reply.HasField("ingest_record_response"))
        return reply.ingest_record_response.durability_ack_up_to_offset

    def finish(self):
        """Half-close, and return the status and the acknowledgements."""
        self.outbox.put(None)
        acks = []
        try:
            while True:
                acks.append(self.ack())
        except (StopIteration, grpc.RpcError):
            return self.replies.code().name, acks


@pytest.fixture
def connect(zerobus, certificates):
    zerobus.ack_delay = 0
    zerobus.sql(f"CREATE TABLE {TABLE} (id BIGINT NOT NULL, v STRING)")
    credentials = grpc.ssl_channel_credentials(certificates.ca_file.read_bytes())
    with grpc.secure_channel(zerobus.address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        yield lambda token=None, table=TABLE: Client(channel, token or zerobus.workspace.issue(TABLE), table)


@pytest.fixture
def api(zerobus, http):
    def call(path, body=None, token=None):
        headers = {"Authorization": f"Bearer {token or zerobus.workspace.issue()}"}
        return http.request(
            "POST" if body else "GET", f"{zerobus.workspace.url}/api/{path}", json=body, headers=headers
        )

    return call


def test_tokens_need_the_secret_the_resource_and_the_exact_privileges(zerobus, connect, http):
    workspace = zerobus.workspace

    def ask(secret=workspace.client_secret, details=None, **changes):
        form = {
            "grant_type": "client_credentials",
            "scope": "all-apis",
            "resource": "api://databricks/workspaces/127/zerobusDirectWriteApi",
            "authorization_details": details or json.dumps(authorization_details(TABLE)),
        }
        return http.post(f"{workspace.url}/oidc/v1/token", form | changes, auth=(workspace.client_id, secret)).json()

    assert connect(ask()["access_token"]).create().finish() == ("OK", [])
    assert ask(secret="wrong")["error"] == "invalid_client"
    assert ask(scope="sql")["error"] == "invalid_scope"
    assert ask(resource="api://databricks/workspaces/1/zerobusDirectWriteApi")["error"] == "invalid_target"
    underscored = json.dumps(authorization_details(TABLE)).replace("USE ", "USE_")
    assert ask(details=underscored)["error"] == "invalid_authorization_details"
    workspace.denied.add(TABLE)
    zerobus.sql(f"GRANT SELECT ON TABLE {TABLE} TO `{workspace.client_id}`")
    assert ask()["error"] == "invalid_authorization_details"
    zerobus.sql(f"GRANT MODIFY ON TABLE {TABLE} TO `{workspace.client_id}`")
    assert ask()["expires_in"] == 3600


def test_each_token_serves_only_its_purpose_and_its_time(zerobus, connect, api):
    workspace = zerobus.workspace
    assert api(f"2.1/unity-catalog/tables/{TABLE}", token=workspace.issue(TABLE)).status_code == 403
    assert connect(workspace.issue()).finish()[0] == "UNAUTHENTICATED"
    assert connect(workspace.issue("main.default.other")).finish()[0] == "PERMISSION_DENIED"
    lenient, strict = connect().create(), connect().create()
    workspace.refused_early = workspace.token_lifetime
    assert connect().finish()[0] == "UNAUTHENTICATED"
    assert api(f"2.1/unity-catalog/tables/{TABLE}").status_code == 401
    assert lenient.send(1).finish() == ("OK", [0])
    zerobus.expiry_ends_streams = True
    assert strict.send(1).finish() == ("UNAUTHENTICATED", [])


def test_statements_are_pending_first_and_fail_with_200(zerobus, api):
    def execute(statement):
        first = api("2.0/sql/statements", {"warehouse_id": zerobus.workspace.warehouse_id, "statement": statement})
        assert first.json()["status"] == {"state": "PENDING"}
        last = api(f"2.0/sql/statements/{first.json()['statement_id']}")
        assert last.status_code == 200
        return last.json()["status"]

    create = "CREATE TABLE IF NOT EXISTS `main`.`S`.`t` (`a``b` ARRAY<DECIMAL(9, 2)> NOT NULL) USING DELTA"
    assert "SCHEMA_NOT_FOUND" in execute(create)["error"]["message"]
    assert api("2.1/unity-catalog/tables/main.s.t").json()["error_code"] == "SCHEMA_DOES_NOT_EXIST"
    assert execute("CREATE SCHEMA main.s") == execute(create) == execute(create) == {"state": "SUCCEEDED"}
    (column,) = api("2.1/unity-catalog/tables/main.s.t").json()["columns"]
    assert (column["name"], column["type_text"], column["nullable"]) == ("a`b", "array<decimal(9,2)>", False)
    assert json.loads(column["type_json"])["type"]["elementType"] == "decimal(9,2)"
    zerobus.workspace.pending_polls = ALWAYS
    assert execute("DROP TABLE main.s.t") == {"state": "RUNNING"}
    assert zerobus.table("main.s.t")


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        (f"CREATE TABLE {TABLE} (a INT)", "ALREADY_EXISTS"),
        ("CREATE TABLE main.default.u (a INT, A INT)", "COLUMN_ALREADY_EXISTS"),
        ("CREATE TABLE main.default.u (`a b` INT)", "INVALID_CHARACTERS"),
        ("CREATE TABLE main.default.u (a JSON)", "UNSUPPORTED_DATATYPE"),
        ("CREATE TABLE main.default.u (a DECIMAL(39, 0))", "PRECISION"),
        ("CREATE TABLE main.default.u (a INT", "SYNTAX"),
        ("CREATE SCHEMA main.a; CREATE SCHEMA main.b", "one statement"),
        (f"ALTER TABLE {TABLE} ADD COLUMNS (ID INT)", "COLUMN_ALREADY_EXISTS"),
        (f"ALTER TABLE {TABLE} ADD COLUMNS (a INT NOT NULL)", "NOT NULL"),
        (f"ALTER TABLE {TABLE} ADD COLUMNS (a TIMESTAMP_NTZ)", "MANUAL_ENABLEMENT"),
        (f"ALTER TABLE {TABLE} ADD COLUMNS (id.a INT)", "not a struct"),
        (f"GRANT USE SCHEMA ON TABLE {TABLE} TO `someone`", "INVALID_PARAMETER_VALUE"),
        ("GRANT USE CATALOG ON CATALOG `none` TO `someone`", "DOES_NOT_EXIST"),
        (f"CREATE OR REPLACE VIEW {TABLE} AS SELECT 1", "EXPECT_VIEW"),
        (f"CREATE VIEW main.default.u AS SELECT nothing FROM {TABLE}", "UNRESOLVED_COLUMN"),
        (f"CREATE VIEW main.default.u AS SELECT rank() OVER (PARTITION BY j ORDER BY id) FROM {TABLE}", "MISMATCH"),
    ],
)
def test_bad_sql_is_refused(zerobus, statement, error):
    zerobus.sql(f"CREATE TABLE {TABLE} (id BIGINT, j VARIANT)")
    with pytest.raises(Fail) as raised:
        zerobus.sql(statement)
    assert error in raised.value.message


def test_a_view_hides_the_duplicates_that_the_table_keeps(zerobus, connect):
    query = f"SELECT id FROM {TABLE} QUALIFY row_number() OVER (PARTITION BY id ORDER BY v) = 1"
    zerobus.sql(f"CREATE OR REPLACE VIEW main.default.latest COMMENT 'mine' AS -- lost\n{query}")
    assert connect().create().send(2, 1, 2).finish() == ("OK", [0])
    assert zerobus.table(TABLE).column("id") == [2, 1, 2]
    assert zerobus.sql("SELECT * FROM main.default.latest ORDER BY id") == [{"id": 1}, {"id": 2}]
    resource = zerobus.table("main.default.latest").resource()
    assert (resource["view_definition"], resource["comment"]) == (query, "mine")
    zerobus.sql(f"ALTER VIEW main.default.latest AS SELECT max(id) AS top FROM {TABLE}")
    assert zerobus.sql("SELECT * FROM main.default.latest") == [{"top": 2}]


def test_a_new_field_of_a_struct_reads_null_in_earlier_rows(zerobus):
    zerobus.sql(f"CREATE TABLE {TABLE} (s ARRAY<STRUCT<a: INT NOT NULL>>)")
    table = zerobus.table(TABLE)
    table.append([{"s": [{"a": 1}]}])
    zerobus.sql(f"ALTER TABLE {TABLE} ADD COLUMNS (`s`.element.`b` DATE, t INT)")
    assert table.types == {"s": "array<struct<a:int,b:date>>", "t": "int"}
    assert table.rows == [{"s": [{"a": 1, "b": None}], "t": None}]
    assert not table.columns[0].members[0].members[0].nullable
    zerobus.sql(f"ALTER TABLE {TABLE} ALTER COLUMN `s`.element.`a` DROP NOT NULL")
    assert table.columns[0].members[0].members[0].nullable


def batch(offset, **payload):
    return {"ingest_record_batch": {"offset_id": offset} | (payload or {"proto_encoded_batch": {"records": [b"\b\1"]}})}


BREACHES = {
    "no handshake": lambda client: client.put(**batch(0)),
    "two handshakes": lambda client: client.create().create(),
    "another table": lambda client: client.create(table_name="main.default.u"),
    "record type 0": lambda client: client.create(record_type=0),
    "no descriptor": lambda client: client.create(descriptor_proto=None),
    "unknown column": lambda client: client.create(with_v("STRING").replace("'v'", "'V'")),
    "wrong type": lambda client: client.create(with_v("BYTES")),
    "wrong label": lambda client: client.create(with_v("STRING", "REQUIRED")),
    "optional for NOT NULL": lambda client: client.create(ID.replace("REQUIRED", "OPTIONAL")),
    "repeated": lambda client: client.create(with_v("STRING", "REPEATED")),
    "NOT NULL left out": lambda client: client.create(with_v("STRING").removeprefix(ID)),
    "no offset": lambda client: client.create().put(**batch(None)),
    "a gap": lambda client: client.create().put(**batch(1)),
    "JSON": lambda client: client.create().put(**batch(0, json_batch={"records": [b"{}"]})),
    "empty batch": lambda client: client.create().send(),
    "required field absent": lambda client: client.create().send(1, b""),
    "unknown field": lambda client: client.create().send(1, b"\b\1\x18\1"),
    "bad UTF-8": lambda client: client.create(with_v("STRING")).send(1, b"\b\1\x12\1\xff"),
}


@pytest.mark.parametrize("breach", BREACHES)
def test_a_breach_of_the_protocol_stores_nothing(zerobus, connect, breach):
    assert BREACHES[breach](connect()).finish() == ("INVALID_ARGUMENT", [])
    assert zerobus.table(TABLE).rows == []


@pytest.mark.parametrize(
    ("column", "kind", "good", "stored", "bad"),
    [
        ("TINYINT", "INT32", -128, -128, 128),
        ("VARCHAR(2)", "STRING", "éé", "éé", "abc"),
        ("DECIMAL(3, 1)", "STRING", "-10.50", Decimal("-10.5"), "100"),
        ("DECIMAL(3, 1)", "STRING", "0", 0, "0.05"),
        ("VARIANT", "STRING", "[1]", "[1]", "NaN"),
        ("DATE", "INT32", -1, date(1969, 12, 31), 2**31 - 1),
        ("TIMESTAMP", "INT64", 1, datetime(1970, 1, 1, 0, 0, 0, 1, UTC), 2**63 - 1),
    ],
)
def test_values_are_checked_against_their_column(zerobus, connect, column, kind, good, stored, bad):
    zerobus.sql(f"CREATE OR REPLACE TABLE {TABLE} (id BIGINT NOT NULL, v {column})")
    client = connect().create(with_v(kind)).send({"id": 1, "v": good}, 2).send(3, {"id": 4, "v": bad})
    assert client.finish()[0] == "INVALID_ARGUMENT"
    assert zerobus.sql(f"SELECT v FROM {TABLE} ORDER BY id") == [{"v": stored}, {"v": None}]


def test_arrays_may_be_packed_or_not(zerobus, connect):
    zerobus.sql(f"ALTER TABLE {TABLE} ALTER COLUMN v TYPE ARRAY<INT>")
    connect().create(with_v("INT32", "REPEATED")).send(b"\b\1\x10\1\x10\2", b"\b\2\x12\2\1\2").finish()
    assert zerobus.table(TABLE).column("v") == [[1, 2], [1, 2]]


def test_limits_and_switches(zerobus, connect):
    assert connect().create(with_v("STRING")).send({"id": 1, "v": "x" * (10 << 20)}).finish()[0] == "OUT_OF_RANGE"
    zerobus.ack_delay, zerobus.refuse_row = math.inf, lambda row: row["id"] == 3
    assert connect().create().send(1).send(2, 3).finish() == ("INVALID_ARGUMENT", [])
    zerobus.acks_before_failure = True
    assert connect().create().send(1).send(2, 3).finish() == ("INVALID_ARGUMENT", [0])
    assert zerobus.table(TABLE).column("id") == [1, 1]
    columns = ", ".join(f"c{n} BIGINT" for n in range(2, 2002))
    zerobus.sql(f"CREATE OR REPLACE TABLE {TABLE} (id BIGINT NOT NULL, {columns})")
    fields = [f"field {{name: 'c{n}' number: {n} label: LABEL_OPTIONAL type: TYPE_INT64}}" for n in range(2, 2002)]
    assert connect().create(ID + "".join(fields[1:])).finish()[0] == "OK"
    assert connect().create(ID + "".join(fields)).finish()[0] == "INVALID_ARGUMENT"
    zerobus.sql(f"ALTER TABLE {TABLE} ADD COLUMNS (d DECIMAL(9, 2))")
    zerobus.refuses_decimal = True
    assert connect().create().finish()[0] == "UNIMPLEMENTED"


def test_acknowledgements_are_late_and_cumulative(zerobus, connect):
    zerobus.ack_delay = math.inf
    client = connect().create().send(1, 2).send(3).send(4, 5, 6)
    wait_until(lambda: len(zerobus.table(TABLE).rows) == 6)
    zerobus.ack_delay = 0
    assert client.ack() == 2
    zerobus.ack_delay = 0.15
    assert client.send(7).finish() == ("OK", [3])
    (stream,) = zerobus.streams
    assert stream.batches[3].acked - stream.batches[3].received >= 0.15
    assert (stream.max_unacked_batches, stream.max_unacked_rows) == (3, 6)
    assert stream.max_unacked_bytes == sum(len(request.body) for request in zerobus.calls("batch")[:3])


def test_the_rate_limit_slows_a_stream_or_ends_it(zerobus, connect):
    zerobus.rows_per_second = 10
    assert connect().create().send(1, 2).send(3).finish()[0] == "OK"
    first, second = zerobus.streams[0].batches
    assert second.acked - first.received >= 0.2
    zerobus.bytes_per_second, zerobus.over_rate_fails = 1, True
    assert connect().create().send(1).send(2).finish()[0] == "RESOURCE_EXHAUSTED"


@pytest.mark.parametrize(
    ("fault", "outcome", "ids"),
    [
        (Fail("ABORTED"), ("ABORTED", []), [1]),
        (FailAfterStoring("INTERNAL"), ("INTERNAL", []), [1, 2]),
        (EarlyOk(), ("OK", []), [1]),
        (Reset(), ("UNAVAILABLE", []), [1]),
        (LostReply(), ("UNAVAILABLE", []), [1, 2]),
        (Ack(7), ("OK", [7, 1]), [1, 2]),
        (StopAcks(), ("UNAVAILABLE", []), [1, 2]),
    ],
)
def test_faults_strike_one_batch(zerobus, connect, fault, outcome, ids):
    zerobus.faults.add(fault, on="batch", nth=2)
    client = connect().create()
    assert client.send(1).ack() == 0
    zerobus.ack_delay = 0.1
    if isinstance(fault, StopAcks):
        zerobus.streams[0].rotate(0.5)
    assert client.send(2).finish() == outcome
    assert zerobus.table(TABLE).column("id") == ids


def test_after_goaway_a_stream_has_its_grace_and_the_next_one_a_new_connection(zerobus, connect):
    zerobus.faults.add(GoAway(grace=1), on="batch")
    client = connect().create()
    assert client.send(1).ack() == 0
    assert client.replies.code().name != "DEADLINE_EXCEEDED"
    assert connect().create().finish()[0] == "OK"
    assert zerobus.streams[0].connection != zerobus.streams[1].connection


def test_a_stream_that_the_client_leaves_is_recorded_as_cancelled(zerobus, connect):
    zerobus.ack_delay = math.inf
    client = connect().create().send(1)
    wait_until(lambda: zerobus.table(TABLE).rows)
    client.replies.cancel()
    (stream,) = zerobus.streams
    assert wait_until(lambda: stream.closed and stream.status, timeout=10) == "CANCELLED"


def test_a_stale_acknowledgement_repeats(zerobus, connect):
    zerobus.faults.add(StopAcks(repeat_every=0.01), on="batch", nth=2)
    client = connect().create().send(1).send(2)
    assert [client.ack() for _ in range(4)] == [0, 0, 0, 0]


def test_a_stream_is_told_to_close_and_then_ends(zerobus, connect):
    zerobus.faults.add(Rotate(1.5), on="batch")
    signal = next(reply for reply in connect().create().send(1).replies if reply.HasField("close_stream_signal"))
    assert (signal.close_stream_signal.duration.seconds, signal.close_stream_signal.duration.nanos) == (1, 5 * 10**8)
    zerobus.stream_lifetime = zerobus.rotation_grace = 0.05
    client = connect().create()
    assert [next(client.replies).WhichOneof("payload") for _ in range(2)][1] == "close_stream_signal"
    assert client.replies.code().name == "UNAVAILABLE"


def test_a_new_column_is_seen_late_and_harms_no_stream(zerobus, connect):
    client = connect().create()
    assert client.send(1).ack() == 0
    zerobus.schema_delay = 3600
    assert connect().create().finish()[0] == "NOT_FOUND"
    time.sleep(0.5)
    zerobus.sql(f"ALTER TABLE {TABLE} ADD COLUMNS (w INT)")
    zerobus.schema_delay = 0.5
    with_w = with_v("INT32").replace("'v'", "'w'")
    assert connect().create(with_w).finish()[0] == "INVALID_ARGUMENT"
    zerobus.schema_delay = 0
    assert connect().create(with_w).send({"id": 2, "w": 5}).finish() == ("OK", [0])
    zerobus.sql(f"ALTER TABLE {TABLE} ALTER COLUMN id DROP NOT NULL")
    assert client.send(3).finish() == ("OK", [1])
    assert zerobus.table(TABLE).column("w") == [None, 5, None]


@pytest.mark.parametrize(
    "change", ["DROP COLUMN v", "RENAME COLUMN v TO w", "ALTER COLUMN v TYPE INT", "ALTER COLUMN v SET NOT NULL"]
)
def test_a_breaking_alter_diverts_acknowledged_rows(zerobus, connect, change):
    client = connect().create(with_v("STRING"))
    assert client.send(1).ack() == 0
    zerobus.visible_delay = 3600
    assert client.send(2).ack() == 1
    zerobus.sql(f"ALTER TABLE {TABLE} {change}")
    assert client.send(3).finish() == ("OK", [2])
    table = zerobus.table(TABLE)
    assert (table.column("id"), [row["id"] for row in table.fallback]) == ([1], [2, 3])
