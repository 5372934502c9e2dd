"""What Google's emulator cannot show: resume tokens, broken and malformed streams, and newer types."""

import json
import uuid
from datetime import timedelta
from decimal import Decimal

import pytest
from google.cloud import spanner_v1
from google.protobuf import json_format
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cloud.faults import ALWAYS, Fail, Reset, Truncated
from cloud.spanner import Part, Shape, Type
from harness import ROOT

VECTORS = ROOT.parent / "shared/data/spanner/streaming-read-acceptance-test.json"
PAIR = {"id": "INT64", "v": "STRING"}
READ = {"on": "ExecuteStreamingSql", "containing": "FROM `T`"}


@pytest.fixture(autouse=True)
def server(db, spanner):
    spanner.create_server(db, "shop")


def create_job(db, table="copy", **source):
    source = source or {"query": "SELECT anything"}
    db.create_job(table, {"server": "shop"} | source, {"table": table, "mode": "append"})
    return table


def pull(db, **source):
    db.run(create_job(db, **source))
    return db.sql("TABLE copy")


@pytest.fixture
def table(spanner):
    table = spanner.create_table("T", {"id": "INT64 NOT NULL", "v": "STRING(MAX)", "u": "TIMESTAMP"}, key=["id"])
    table.upsert([(i, f"value {i}", f"2024-01-01T00:00:{i:02}Z") for i in range(1, 21)])
    spanner.shape = Shape(message_size=50, token_every=3)
    return table


def test_break_inside_a_value_resumes_at_the_last_token(db, spanner):
    script = spanner.script(
        PAIR,
        [Part([1, "a"], token=b"X"), Part([2, "b", 3, "hal"], chunked=True), Fail("UNAVAILABLE")],
        [Part([2, "b", 3, "half"])],
    )
    assert pull(db) == [(1, "a"), (2, "b"), (3, "half")]
    assert script.resume_tokens == [b"", b"X"]


def test_token_inside_a_value(db, spanner):
    script = spanner.script(
        PAIR,
        [Part([1, "on"], chunked=True, token=b"X"), Part(["lost"], chunked=True), Fail("UNAVAILABLE")],
        [Part(), Part(["e", 2], token=b"Y"), Reset()],
        [Part(["two"])],
    )
    assert pull(db) == [(1, "one"), (2, "two")]
    assert script.resume_tokens[-1] in (b"X", b"Y") and len(script.resume_tokens) == 3


@pytest.mark.skipif(not VECTORS.exists(), reason="Google's chunk-merging vectors are not beside the repository")
def test_googles_chunk_vectors(db, spanner):
    """Each gives the same table as its merged rows sent whole."""

    def parse_type(message):
        fields = tuple((field.name, parse_type(field.type_)) for field in message.struct_type.fields)
        element = parse_type(message.array_element_type) if message.HasField("array_element_type") else None
        return Type(
            message.code if not (fields or element) else spanner_v1.TypeCode(message.code).name, element, fields
        )

    cases = json.loads(VECTORS.read_text())["tests"]
    assert len(cases) == 16
    for number, case in enumerate(cases):
        chunks = [json_format.Parse(chunk, spanner_v1.PartialResultSet.pb()()) for chunk in case["chunks"]]
        columns = [(field.name, parse_type(field.type_)) for field in chunks[0].metadata.row_type.fields]
        whole = json_format.ParseDict(
            {"values": [v for row in case["result"]["value"] for v in row]}, type(chunks[0])()
        )
        for name, messages in [("chunked", chunks), ("whole", [whole])]:
            spanner.script(columns, [Part(), *messages])
            db.run(create_job(db, f"{name}{number}"))
        rows, expected = (db.column(f"SELECT t::text FROM {name}{number} t") for name in ("chunked", "whole"))
        assert (rows, len(rows)) == (expected, len(case["result"]["value"])), case["name"]


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)


@given(
    rows=st.lists(st.tuples(st.none() | TEXT, st.none() | st.lists(st.none() | TEXT, max_size=4)), max_size=12),
    shape=st.builds(Shape, st.integers(1, 30), st.booleans(), st.integers(0, 4), st.booleans()),
    breaks=st.lists(st.integers(0, 8), max_size=3),
)
def test_any_chunking_and_breaks_give_each_row_once(db, spanner, rows, shape, breaks):
    rows = [(number, *row) for number, row in enumerate(rows)]
    spanner.create_table("T", {"id": "INT64", "v": "STRING", "a": "ARRAY<STRING>"}, key=["id"]).upsert(rows)
    spanner.shape = shape
    spanner.faults.clear()
    for after in breaks:
        spanner.faults.add(Fail("UNAVAILABLE"), nth=2, after=after, **READ)
    db.sql("DROP TABLE IF EXISTS copy")
    assert pull(db, query="SELECT * FROM `T`") == rows


@pytest.mark.parametrize(
    "fault",
    [
        Reset(),
        Truncated(),
        Fail("RESOURCE_EXHAUSTED", retry_after=0.01),
        Fail("INTERNAL", "Received RST_STREAM with error code 2"),
        Fail("UNAUTHENTICATED"),
        Fail("DEADLINE_EXCEEDED"),
    ],
    ids=lambda value: getattr(value, "status", type(value).__name__),
)
def test_passing_faults_lose_and_repeat_nothing(db, spanner, table, fault):
    rule = spanner.faults.add(fault, nth=2, after=7, **READ)
    assert [row.id for row in pull(db, query="SELECT * FROM `T`")] == list(range(1, 21))
    assert rule.fired == 1


def test_lost_session_goes_on_in_the_same_snapshot(db, spanner):
    def first_call():
        yield Part([1, "a"], token=b"X")
        spanner.expire_sessions()
        yield Fail("UNAVAILABLE")

    script = spanner.script(PAIR, first_call(), [Part([1, "a", 2, "b"])])
    assert pull(db) == [(1, "a"), (2, "b")]
    assert script.received[1].transaction.begin.read_only.HasField("read_timestamp")


@pytest.mark.parametrize("same_rows", [True, False])
def test_break_past_the_hold_is_checked(db, spanner, same_rows):
    """Without tokens only so much is held back.  What went out must come again before the rest is trusted."""
    parts = [Part([number, "x"]) for number in range(1100)]
    spanner.script(PAIR, [*parts, Fail("UNAVAILABLE")], [*parts, Part([-1, "x"])][:: 1 if same_rows else -1])
    if same_rows:
        assert sorted(row.id for row in pull(db)) == list(range(-1, 1100))
    else:
        assert "could not resume" in db.run_error(create_job(db)).message


def test_run_reads_one_snapshot_at_low_priority(db, spanner, table):
    pull(db, query="SELECT * FROM `T`", exact_staleness_secs=0.001)
    first, *others = [request.message for request in spanner.calls("ExecuteStreamingSql")]
    assert first.transaction.begin.read_only.exact_staleness.ToTimedelta() == timedelta(milliseconds=1)
    assert len({query.transaction.id for query in others} - {b""}) == 1
    assert {query.request_options.priority for query in [first, *others]} == {1}


def test_bookmark_is_bound_on_the_server(db, spanner, table):
    replication = {"type": "incremental", "column": "u", "initial_value": "2024-01-01T00:00:18Z"}
    for name, source in [
        ("wrapped", {"query": "SELECT * FROM T WHERE u > TIMESTAMP(@bookmark)"}),
        ("bare", {"query": "SELECT * FROM T WHERE u > @bookmark"}),
        ("built", {"table": "T"}),
    ]:
        db.create_job(name, {"server": "shop", "replication": replication} | source, {"table": name})
        assert db.run(name).rows_read == 2
        query = spanner.queries()[-1]
        assert [value.string_value for value in query.params.fields.values()] == ["2024-01-01T00:00:18Z"]
        assert [kind.code for kind in query.param_types.values()] == [6 if name == "wrapped" else 4]


@pytest.mark.parametrize(
    ("fault", "hint"),
    [
        (Fail("PERMISSION_DENIED"), "databaseReader"),
        (Fail("FAILED_PRECONDITION", "exceeded the maximum timestamp staleness"), "version_retention_period"),
        (Fail("UNAVAILABLE"), ""),
    ],
    ids=lambda value: getattr(value, "status", type(value).__name__),
)
def test_failure_mid_stream_leaves_target_and_bookmark(db, spanner, table, fault, hint):
    replication = {"type": "incremental", "column": "id", "initial_value": 0}
    db.create_job("j", {"server": "shop", "table": "T", "replication": replication}, {"table": "copy"})
    db.run("j")
    table.upsert([{"id": i, "v": "x" * 40} for i in range(21, 41)])
    spanner.faults.add(fault, on="ExecuteStreamingSql", containing="`id` >", after=2, times=ALWAYS)
    assert hint in db.run_error("j").hint
    assert (db.value("SELECT count(*) FROM copy"), db.bookmark("j"), db.last_run("j").status) == (20, "20", "failed")

    spanner.faults.clear()
    assert db.run("j").rows_written == 20


def test_newer_types(db, spanner):
    token = uuid.UUID(int=2**127 + 5)
    columns = {"a": "UUID", "b": "INTERVAL", "c": "PROTO<p.M>", "d": "ENUM<p.E>", "e": "PG_NUMERIC", "f": "PG_NUMERIC"}
    spanner.script(columns, [Part([str(token), "P1Y-2M3DT-4H5M6,5S", b"\x08\x01", 7, "NaN", "1.50e-40"])])
    pull(db)
    assert db.row("SELECT a, b = '10 mons 3 days -03:54:53.5' AS b, c, d, e::text, f FROM copy") == (
        (token, True, b"\x08\x01", 7, "NaN", Decimal("1.5e-40"))
    )


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT
DOCUMENTS = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=30)
ODD_JSON = [
    *[
        "-0",
        "-0.00",
        "1.50",
        "1e3",
        '{"a":1,"a":2}',
        '"\\/\\b"',
        '"\\u00e9"',
        '"\\"',
        '"\\x"',
        '"',
        "01",
        "1.",
        ".5",
        "-",
        "+1",
        "1x",
        "tru",
        "nulll",
        "NaN",
    ],
    *["[1,]", "[1 2]", "{1:2}", '{"a"}', '{"a":1,}', "{", "[", "", '"\t"', "[] []", "[" * 40 + "]" * 40],
    json.dumps({str(-key): key for key in range(200)}),
]


@given(documents=st.lists(DOCUMENTS, max_size=20), indent=st.sampled_from([None, 1]))
@example(documents=None, indent=None)
@settings(max_examples=15)
def test_documents_become_the_jsonb_that_postgres_makes(db, spanner, documents, indent):
    texts = ODD_JSON if documents is None else [json.dumps(d, ensure_ascii=False, indent=indent) for d in documents]
    spanner.script({"t": "STRING", "j": "JSON"}, [Part([part for text in texts for part in (text, text)])])
    db.sql("""
        DROP TABLE IF EXISTS copy;
        CREATE OR REPLACE FUNCTION parse(text) RETURNS jsonb LANGUAGE plpgsql AS
          'BEGIN RETURN $1::jsonb; EXCEPTION WHEN data_exception THEN RETURN NULL; END'
    """)
    sink = {"table": "copy", "mode": "append", "columns": {"j": {"invalid": "null"}}}
    db.create_job("j", {"server": "shop", "query": "SELECT anything"}, sink)
    assert db.run("j").rows_written == len(texts)
    assert db.sql("SELECT t FROM copy WHERE (j, j::text) IS DISTINCT FROM (parse(t), parse(t)::text)") == []


def test_unknown_type_is_named_and_can_be_left_out(db, spanner):
    spanner.script({"id": "INT64", "odd": 99}, [Part([1, "x"])])
    spanner.script({"id": "INT64"}, [Part([1])], containing="SELECT `id` FROM")
    assert '"odd"' in db.run_error(create_job(db, "all_columns")).message
    assert pull(db, query="SELECT anything", select=["id"]) == [(1,)]


def nested_list(depth):
    value = b""
    for _ in range(depth):
        value = length_delimited(b"\x0a", length_delimited(b"\x32", value))
    return length_delimited(b"\x12", length_delimited(b"\x32", value))


def length_delimited(tag, body):
    size, length = b"", len(body)
    while length > 127:
        size, length = size + bytes([length & 127 | 128]), length >> 7
    return tag + size + bytes([length]) + body


def test_malformed_results_fail_cleanly(db, spanner):
    create_job(db)
    for columns, steps in [
        (PAIR, [Part([1])]),
        (PAIR, [Part([1, "a"], chunked=True)]),
        (PAIR, [Part([1, True], chunked=True), Part([False])]),
        (PAIR, [Part([1, "a"], chunked=True), Part([["b"]])]),
        (PAIR, [Part(["one", "a"])]),
        (PAIR, [Part(["9223372036854775808", "a"])]),
        (PAIR, [Part([1, 2.5])]),
        (PAIR, [Part(), b"\x12\x7f\x1a"]),
        (PAIR, [Part(), b"\x12" + b"\xff" * 11]),
        (PAIR, []),
        ({"t": "TIMESTAMP"}, [Part(["2024-02-30T00:00:00Z"])]),
        ({"n": "NUMERIC"}, [Part(["1e999999999"])]),
        ({"b": "BYTES"}, [Part(["!"])]),
        ({"a": "ARRAY<INT64>"}, [Part(), nested_list(3000) + b"\x18\x01", nested_list(3000)]),
    ]:
        spanner.script(columns, steps)
        assert db.run_error("copy").sqlstate == "08P01", steps
        assert db.row("SELECT to_regclass('copy'), status FROM rivet.runs ORDER BY number DESC LIMIT 1") == (
            None,
            "failed",
        )
