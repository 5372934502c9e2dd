"""Databricks' own SDK accepts the Zerobus stand-in, and rivet's rows arrive there as the SDK's do."""

import math

import pytest

from cloud.zerobus import FailAfterStoring, Rotate
from harness.zerobus_sdk import sdk_ingest

TABLE = "main.default.t"
BATCHES = [[{"id": 2 * number}, {"id": 2 * number + 1}] for number in range(6)]

# By column: its types in PostgreSQL and in Delta, and three values as PostgreSQL reads them and as the SDK takes them.
COLUMNS = {
    "id": ("int8 NOT NULL", "BIGINT NOT NULL", {"0": 0, str(-(2**63)): -(2**63), str(2**63 - 1): 2**63 - 1}),
    "flag": ("bool", "BOOLEAN", {"f": False, "t": True, "no": False}),
    "tiny": ("int2", "TINYINT", {"0": 0, "-128": -128, "127": 127}),
    "small": ("int2", "SMALLINT", {"0": 0, "-32768": -32768, "32767": 32767}),
    "medium": ("int4", "INT", {"0": 0, "-2147483648": -(2**31), "2147483647": 2**31 - 1}),
    "single": ("float4", "FLOAT", {"-0": -0.0, "0.1": 0.1, "-Infinity": -math.inf}),
    "wide": ("float8", "DOUBLE", {"5e-324": 5e-324, "0.1": 0.1, "NaN": math.nan}),
    "words": ("text", "STRING", {text: text for text in ["", 'é\n"🙂', "x" * 20_000]}),
    "code": ("varchar(3)", "VARCHAR(3)", {text: text for text in ["", "ééé", "a "]}),
    "price": ("numeric(38, 2)", "STRING", {"0": "0.00", "-.05": "-0.05", "1e35": f"{10**35}.00"}),
    "blob": ("bytea", "BINARY", {"": b"", r"\x00ff": b"\0\xff", "abc": b"abc"}),
    "day": ("date", "DATE", {"1970-01-01": 0, "0001-01-01": -719_162, "9999-12-31": 2_932_896}),
    "instant": (
        "timestamptz",
        "TIMESTAMP",
        {"1970-01-01 02:00+02": 0, "1969-12-31 23:59:59.999999Z": -1, "2000-01-01 00:00Z": 946_684_800 * 10**6},
    ),
    "wall": (
        "timestamp",
        "TIMESTAMP_NTZ",
        {"1970-01-01": 0, "0001-01-01": -62_135_596_800 * 10**6, "9999-12-31 23:59:59": 253_402_300_799 * 10**6},
    ),
    "document": ("json", "VARIANT", {text: text for text in ["null", '{"a":[1,"é"]}', '"text"']}),
    "numbers": ("int4[]", "ARRAY<INT>", {"{}": [], "{0}": [0], "{-1,300}": [-1, 300]}),
    "labels": ("text[]", "ARRAY<STRING>", {"{}": [], '{""}': [""], "{a,é}": ["a", "é"]}),
    "pair": (
        "pair",
        "STRUCT<n: INT, s: STRING>",
        {"(,)": {}, '(0,"")': {"n": 0, "s": ""}, "(-1,a)": {"n": -1, "s": "a"}},
    ),
    "pairs": (
        "pair[]",
        "ARRAY<STRUCT<n: INT, s: STRING>>",
        {"{}": [], '{"(,)"}': [{}], '{"(1,a)","(2,)"}': [{"n": 1, "s": "a"}, {"n": 2}]},
    ),
}


@pytest.fixture
def table(zerobus):
    zerobus.sql(f"CREATE TABLE {TABLE} (id BIGINT NOT NULL, pairs MAP<STRING, INT>)")
    return zerobus.table(TABLE)


def test_sdk_ingests_batches_and_lone_records(zerobus, table):
    sdk_ingest(zerobus, TABLE, [*BATCHES, {"id": 12, "pairs": {"a": 1}}])
    assert table.column("id") == list(range(13))
    assert table.rows[-1]["pairs"] == {"a": 1}
    (stream,) = zerobus.streams
    assert [batch.count for batch in stream.batches if batch.acked] == [2] * 6 + [1]
    assert [token.table for token in zerobus.workspace.tokens.values()] == [None, TABLE]


def test_sdk_drains_and_goes_on_in_a_new_stream_when_told_to_close(zerobus, table):
    zerobus.faults.add(Rotate(grace=30), on="batch", nth=3)
    sdk_ingest(zerobus, TABLE, BATCHES, max_inflight_records=1)
    first, second = zerobus.streams
    # The SDK sometimes lets one more batch out on the old stream, and then sends it again.
    assert [row["id"] for row in first.rows] in (list(range(6)), list(range(8)))
    assert [row["id"] for row in second.rows] == list(range(6, 12))
    assert first.batches[2].acked < second.opened < first.signalled + 30


def test_sdk_resends_what_was_stored_but_not_acknowledged(zerobus, table):
    zerobus.acks_before_failure = True
    zerobus.faults.add(FailAfterStoring(), on="batch", nth=3)
    sdk_ingest(zerobus, TABLE, BATCHES, max_inflight_records=1)
    assert table.column("id") == [*range(6), *range(4, 12)]


def test_sdk_gives_up_on_a_refused_row(zerobus, table):
    zerobus.refuse_row = lambda row: row["id"] == 3
    with pytest.raises(RuntimeError, match="Record decoder/encoder error"):
        sdk_ingest(zerobus, TABLE, BATCHES)
    assert table.column("id") == [0, 1]


def shape(descriptor):
    """Its fields, whatever the nested messages are called."""
    nested = {message.name: shape(message) for message in descriptor.nested_type}
    return [
        (field.name, field.number, field.label, field.type, nested.get(field.type_name.rpartition(".")[2]))
        for field in descriptor.field
    ]


def test_rivet_and_the_sdk_send_the_same_descriptor_and_values(db, zerobus):
    sources, targets, values = zip(*COLUMNS.values(), strict=True)
    zerobus.sql(f"CREATE TABLE {TABLE} ({', '.join(map('{} {}'.format, COLUMNS, targets))})")
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*map(dict.values, values), strict=True)]
    sdk_ingest(zerobus, TABLE, [[*rows, {"id": 1}]])

    db.sql("CREATE TYPE pair AS (n int4, s text)")
    db.sql(f"CREATE TABLE t ({', '.join(map('{} {}'.format, COLUMNS, sources))})")
    for row in zip(*values, strict=True):
        db.sql(f"INSERT INTO t VALUES ({', '.join(['%s'] * len(row))})", row)
    db.sql("INSERT INTO t (id) VALUES (1)")
    zerobus.create_server(db, "lake", warehouse_id=None)
    # The protocol cannot tell a NULL array from an empty one, which rivet must be told to accept.
    arrays = {name: {"invalid": "null"} for name in ("numbers", "labels", "pairs")}
    db.create_job("j", {"table": "t"}, {"server": "lake", "table": TABLE, "mode": "append", "columns": arrays})
    db.run("j")

    sdk, rivet = zerobus.streams
    assert shape(rivet.descriptor) == shape(sdk.descriptor)
    assert len(sdk.rows) == 4
    # Unlike ==, repr tells -0.0 from 0.0 and takes NaN for NaN.
    assert list(map(repr, rivet.rows)) == list(map(repr, sdk.rows))
