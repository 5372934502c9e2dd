"""Google's own client reads from the Spanner stand-in, and meets the service's rules."""

import datetime
from decimal import Decimal

import grpc
import pytest
from google.api_core import exceptions
from google.api_core.retry import Retry, if_exception_type
from google.cloud import spanner_v1
from google.cloud.spanner_v1 import param_types
from google.cloud.spanner_v1.services.spanner.transports import SpannerGrpcTransport
from google.cloud.spanner_v1.streamed import StreamedResultSet

from cloud.faults import Fail, LostReply, Malformed, Oversized, Reset, Truncated
from cloud.spanner import COMMIT_TIMESTAMP, Part, Shape

NOON = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)
COLUMNS = {
    "id": "INT64 NOT NULL",
    "u": "TIMESTAMP",
    "note": "STRING(MAX)",
    "price": "NUMERIC",
    "scores": "ARRAY<FLOAT64>",
    "items": "ARRAY<STRUCT<name STRING, tags ARRAY<STRING>>>",
}
ROWS = [
    [1, NOON, "Zürich 東京", Decimal("1.5"), [0.5, None, 2.0, 3.0], [["ab", ["", "cde", None, "f"]], ["gh", ["i"]]]],
    [2, NOON + datetime.timedelta(milliseconds=500), "", None, [], None],
    [3, None, "x" * 40, Decimal(-7), None, []],
]


class Reader:
    """Google's generated client, with one session."""

    def __init__(self, spanner, credentials):
        trust = grpc.ssl_channel_credentials(spanner.tls.ca_file.read_bytes())
        channel = grpc.secure_channel(spanner.address, trust, [("grpc.enable_http_proxy", 0)])
        self.client = spanner_v1.SpannerClient(transport=SpannerGrpcTransport(host=spanner.address, channel=channel))
        headers = {
            "authorization": f"Bearer {credentials.token}",
            "google-cloud-resource-prefix": spanner.database_name,
        }
        self.options = {"metadata": list(headers.items()), "retry": None}
        request = {"database": spanner.database_name, "session": {"multiplexed": True}}
        self.session = self.client.create_session(request, **self.options).name

    def begin(self, **bounds):
        return self.client.begin_transaction(session=self.session, options={"read_only": bounds}, **self.options)

    def stream(self, sql, **fields):
        request = spanner_v1.ExecuteSqlRequest(session=self.session, sql=sql, **fields)
        return self.client.execute_streaming_sql(request, **self.options)

    def rows(self, sql, **fields):
        return list(StreamedResultSet(self.stream(sql, **fields)))


@pytest.fixture
def reader(spanner, google_credentials):
    return Reader(spanner, google_credentials)


@pytest.fixture
def table(spanner):
    table = spanner.create_table("T", COLUMNS, key=["id"], commit_timestamps=["u"])
    table.upsert(ROWS)
    return table


def test_rows_survive_any_chunking(spanner, table, reader):
    for size in [*range(1, 20), 1000]:
        spanner.shape = Shape(message_size=size)
        assert reader.rows("SELECT * FROM t") == ROWS, size


def test_any_token_resumes_but_only_the_same_request(spanner, table, reader):
    spanner.shape = Shape(message_size=5)
    parts = list(reader.stream("SELECT * FROM T"))
    assert any(part.chunked_value for part in parts)
    table.delete([3])
    for count, part in enumerate(parts, 1):
        again = [spanner_v1.PartialResultSet(part) for part in parts[:count]]
        rest = reader.stream("SELECT * FROM T", resume_token=part.resume_token)
        assert list(StreamedResultSet(iter([*again, *rest]))) == ROWS
    with pytest.raises(exceptions.InvalidArgument, match="differs"):
        reader.rows("SELECT id FROM T", resume_token=parts[0].resume_token)


def test_a_transaction_reads_one_snapshot(spanner, table, reader):
    before = reader.begin(strong=True, return_read_timestamp=True)
    table.upsert([{"id": 1, "u": COMMIT_TIMESTAMP}])
    query = "SELECT u, note FROM T WHERE id = 1"
    assert reader.rows(query, transaction={"id": before.id}) == [[NOON, "Zürich 東京"]]
    [[committed, note]] = reader.rows(query)
    assert committed > before.read_timestamp
    assert note == "Zürich 東京"
    with pytest.raises(exceptions.FailedPrecondition, match="staleness"):
        reader.begin(exact_staleness=datetime.timedelta(hours=2))


def test_a_string_parameter_needs_a_conversion(table, reader):
    bound = {"params": {"b": "2024-01-01T12:00:00Z"}, "param_types": {"b": param_types.STRING}}
    assert reader.rows("SELECT id FROM T WHERE u > TIMESTAMP(@b)", **bound) == [[2]]
    query = "SELECT q.id FROM (SELECT * FROM `T`) AS q WHERE u > CAST(@b AS TIMESTAMP) OR u IS NULL ORDER BY id DESC"
    assert reader.rows(query, **bound) == [[3], [2]]
    assert reader.rows("SELECT id FROM T WHERE u > @b", params=bound["params"]) == [[2]]
    with pytest.raises(exceptions.InvalidArgument, match="TIMESTAMP, STRING"):
        reader.rows("SELECT id FROM T WHERE u > @b", **bound)


def test_plan_and_information_schema(table, reader):
    [plan] = reader.stream("SELECT id, note AS n FROM T WHERE id > @unbound", query_mode="PLAN")
    assert [(field.name, field.type_.code.name) for field in plan.metadata.row_type.fields] == [
        ("id", "INT64"),
        ("n", "STRING"),
    ]
    assert not plan.values
    where = "where table_schema = '' and table_name = 'T'"
    columns = reader.rows(
        f"select spanner_type, is_nullable from information_schema.columns {where} order by ordinal_position"
    )
    assert columns[:2] == [["INT64", "NO"], ["TIMESTAMP", "YES"]]
    assert reader.rows(f"select column_name from information_schema.index_columns {where}") == [["id"]]
    assert reader.rows(f"select column_name from information_schema.column_options {where}") == [["u"]]


def test_postgresql_dialect(make_spanner, google_credentials):
    spanner = make_spanner(dialect="POSTGRESQL")
    spanner.create_table("Mixed", {"id": "INT64", "n": "NUMERIC"}, key=["id"]).upsert([(1, 5), (2, 10)])
    reader = Reader(spanner, google_credentials)
    assert reader.rows("select option_value from information_schema.database_options") == [["POSTGRESQL"]]
    query, params = 'SELECT ID FROM public."Mixed" WHERE n > $1', {"p1": "7"}
    assert reader.rows(query, params=params, param_types={"p1": param_types.PG_NUMERIC}) == [[2]]
    with pytest.raises(exceptions.InvalidArgument, match="annotation"):
        reader.rows(query, params=params, param_types={"p1": param_types.NUMERIC})
    with pytest.raises(exceptions.InvalidArgument, match="does not exist"):
        reader.rows("SELECT * FROM Mixed")


def test_headers_tokens_and_sessions_are_checked(spanner, google_auth, reader):
    with pytest.raises(exceptions.InvalidArgument, match="resource-prefix"):
        reader.client.delete_session(name=reader.session, metadata=reader.options["metadata"][:1])
    spanner.expire_sessions()
    with pytest.raises(exceptions.NotFound, match="Session not found") as refusal:
        reader.rows("SELECT 1")
    assert b"google.spanner.v1.Session" in dict(refusal.value.response.trailing_metadata())["grpc-status-details-bin"]
    google_auth.revoke_tokens()
    with pytest.raises(exceptions.Unauthenticated):
        reader.rows("SELECT 1")


def test_a_script_plays_one_attempt_a_call(spanner, reader):
    columns = [("", "UUID"), ("", "ENUM<shop.Kind>"), ("later", 99)]
    script = spanner.script(
        columns, [Part(["a"], chunked=True, token=b"X"), Fail("UNAVAILABLE", retry_after=1)], [Part(["b", 2])]
    )
    stream = reader.stream("anything")
    fields = spanner_v1.PartialResultSet.pb(next(stream)).metadata.row_type.fields
    assert [field.type_.code for field in fields] == [17, 14, 99]
    with pytest.raises(exceptions.ServiceUnavailable) as failure:
        next(stream)
    assert "google.rpc.retryinfo-bin" in dict(failure.value.response.trailing_metadata())
    assert [list(part.values) for part in reader.stream("anything", resume_token=b"X")] == [["b", "2"]]
    assert script.resume_tokens == [b"", b"X"]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (Reset(), exceptions.ServiceUnavailable),
        (LostReply(), exceptions.ServiceUnavailable),
        (Truncated(), exceptions.ServiceUnavailable),
        (Malformed(), exceptions.InternalServerError),
        (Oversized(5 << 20), exceptions.ResourceExhausted),
    ],
)
def test_faults_in_a_stream(spanner, table, reader, fault, error):
    spanner.shape = Shape(message_size=20)
    spanner.faults.add(fault, on="ExecuteStreamingSql", after=2)
    with pytest.raises(error):
        reader.rows("SELECT * FROM T")

    # The client may send its next call before it has seen the whole connection close.
    reader.options["retry"] = Retry(if_exception_type(exceptions.ServiceUnavailable), initial=0.01, timeout=10)
    assert reader.rows("SELECT * FROM T") == ROWS
