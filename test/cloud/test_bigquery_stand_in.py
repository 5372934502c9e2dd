"""Google's own client writes to the BigQuery stand-in, and meets the service's rules."""

import datetime
import math
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
import requests
from google.api_core import exceptions
from google.cloud.bigquery import Client, SchemaField, Table

from cloud.faults import ALWAYS, Fail, LostReply, Malformed, Oversized, Reset, Stall, Truncated

TABLE = "test-project.d.t"
VALUES = {
    "INT64": -(2**63),
    "FLOAT64": -math.inf,
    "NUMERIC": Decimal("99999999999999999999999999999.999999999"),
    "BIGNUMERIC": Decimal("0.00000000000000000000000000000000000001"),
    "BOOL": False,
    "STRING": 'Zürich "東京"',
    "BYTES": b"\0\xff",
    "DATE": datetime.date(1, 1, 1),
    "TIME": datetime.time(23, 59, 59, 999999),
    "DATETIME": datetime.datetime(2024, 2, 29, 12, 34, 56, 789012),
    "TIMESTAMP": datetime.datetime(2024, 2, 29, 12, 34, 56, 789012, datetime.UTC),
    "JSON": {"a": [1, None]},
}


@pytest.fixture
def client(bigquery, google_credentials, authorized_http):
    return Client(bigquery.project, google_credentials, authorized_http, client_options={"api_endpoint": bigquery.url})


@pytest.fixture
def table(bigquery):
    return bigquery.create_table("d", "t", {"id": "REQUIRED INT64", "v": "STRING"})


@pytest.fixture
def post(bigquery, authorized_http):
    url = f"{bigquery.url}/bigquery/v2/projects/test-project/datasets/d/tables/t/insertAll"
    return lambda rows, timeout=30: authorized_http.post(
        url, json={"rows": [{"json": row} for row in rows]}, timeout=timeout
    )


def reasons(errors):
    return {entry["index"]: entry["errors"][0]["reason"] for entry in errors}


def test_every_type_arrives_on_one_connection(bigquery, client):
    client.create_dataset("d")
    nested = SchemaField("r", "RECORD", "REPEATED", fields=[SchemaField("n", "INT64")])
    client.create_table(Table(TABLE, [*(SchemaField(kind, kind) for kind in VALUES), nested]))
    row = VALUES | {"r": [{"n": 1}, {"n": None}]}
    assert client.insert_rows(client.get_table(TABLE), [row]) == []
    assert bigquery.table("d", "t").rows == [row]
    assert len({request.connection for request in bigquery.requests}) == 1


@pytest.mark.parametrize("names", [["a.b"], ["_PARTITIONx"], ["Id", "id"], ["x" * 301]])
def test_bad_column_names(client, names):
    client.create_dataset("d")
    with pytest.raises(exceptions.BadRequest, match=r"(?i)field"):
        client.create_table(Table(TABLE, [SchemaField(name, "INT64") for name in names]))


def test_a_patch_only_adds_nullable_columns(client, table):
    remote = client.get_table(TABLE)
    columns = remote.schema
    remote.schema = [*columns, SchemaField("extra", "DATE", "REQUIRED")]
    with pytest.raises(exceptions.BadRequest, match="required"):
        client.update_table(remote, ["schema"])
    remote.schema = [*columns, SchemaField("extra", "DATE")]
    client.update_table(remote, ["schema"])
    assert table.types == {"id": "INTEGER", "v": "STRING", "extra": "DATE"}
    with pytest.raises(exceptions.PreconditionFailed):
        client.update_table(remote, ["schema"])


def test_bad_values_stop_the_other_rows(bigquery, client):
    bad = [
        ("INT64", 2**53),
        ("INT64", str(2**63)),
        ("NUMERIC", "1e29"),
        ("NUMERIC", "NaN"),
        ("STRING", "\ud800"),
        ("BYTES", "_w=="),
        ("DATE", "infinity"),
        ("TIME", "24:00:00"),
        ("TIMESTAMP", "10000-01-01T00:00:00Z"),
        ("JSON", {"bare": 1}),
        ("list", [1, None]),
        ("unknown", 1),
    ]
    table = bigquery.create_table("d", "t", {kind: kind for kind in VALUES} | {"list": "REPEATED INT64"})
    rows = [{"INT64": 1}, *({name: value} for name, value in bad)]
    assert reasons(client.insert_rows_json(TABLE, rows)) == {0: "stopped"} | dict.fromkeys(
        range(1, len(rows)), "invalid"
    )
    assert table.rows == []
    client.insert_rows_json(TABLE, rows, skip_invalid_rows=True)
    assert table.column("INT64") == [1]


def test_row_faults_and_insert_ids(bigquery, client, table):
    bigquery.fail_rows(lambda row: row["id"] == 2, "backendError")
    rows = [{"id": 1}, {"id": 2}, {"id": 3}]
    assert reasons(client.insert_rows_json(TABLE, rows, row_ids=["a", "b", None])) == {1: "backendError"}
    assert client.insert_rows_json(TABLE, rows, row_ids=["a", "b", None]) == []
    assert table.column("id") == [1, 3, 2, 3]
    assert reasons(client.insert_rows_json(TABLE, rows[:1], row_ids=["x" * 129])) == {0: "invalid"}


def test_limits_and_new_tables(bigquery, table, post):
    assert "size exceeds" in post([{"id": 1, "v": "x" * 10_000_000}]).text
    assert "too many rows" in post([{"id": 1}] * 50_001).text
    bigquery.metadata_delay = 600
    assert post([{"id": 1}]).json()["error"]["errors"][0]["reason"] == "notFound"
    assert table.rows == []


@pytest.mark.parametrize(
    ("fault", "error", "stored"),
    [
        (Reset(), requests.ConnectionError, 0),
        (LostReply(), requests.ConnectionError, 1),
        (Truncated(), requests.exceptions.ChunkedEncodingError, 1),
        (Malformed(), requests.JSONDecodeError, 1),
        (Stall(), requests.Timeout, 0),
    ],
)
def test_faults_on_the_wire(bigquery, table, post, fault, error, stored):
    bigquery.faults.add(fault)
    with pytest.raises(error):
        post([{"id": 1}], timeout=0.5 if isinstance(fault, Stall) else 30).json()
    assert len(table.rows) == stored


def test_faults_strike_the_calls_named(bigquery, table, post):
    bigquery.faults.add(Fail(500), on="tables.get", times=ALWAYS)
    bigquery.faults.add(Fail(403, reason="rateLimitExceeded", retry_after=2), on="insertAll", nth=2, times=2)
    bigquery.faults.add(Oversized(100_000), containing='"id": 4')
    replies = [post([{"id": n}]) for n in (1, 2, 3, 4)]
    assert [reply.status_code for reply in replies] == [200, 403, 403, 200]
    assert replies[1].headers["Retry-After"] == "2"
    assert len(replies[3].content) == 100_000
    assert table.column("id") == [1, 4]


def test_requests_in_flight_are_counted(bigquery, table, post):
    bigquery.faults.add(Stall(), times=3)
    with ThreadPoolExecutor() as pool:
        for n in range(3):
            pool.submit(post, [{"id": n}])
        bigquery.wait_for("insertAll", 3)
        bigquery.stop()
    assert bigquery.max_in_flight == 3
