"""What each sink does when the columns of its source change."""

from decimal import Decimal

import duckdb
import pytest

from cloud.faults import Fail
from harness import bigquery_job
from harness.process import wait_until

INCREMENTAL = {"table": "t", "replication": {"type": "incremental"}}


@pytest.fixture(autouse=True)
def one_row(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL); INSERT INTO t VALUES (1, 'a')")


def column_type(db, name):
    query = (
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'dst'::regclass AND attname = %s"
    )
    return db.value(query, [name])


def start(db, source=INCREMENTAL, **sink):
    db.create_job("j", source, {"table": "dst"} | sink, replace=True)
    db.run("j")


# Into PostgreSQL


@pytest.mark.parametrize("mode", ["upsert", "append", "replace"])
def test_postgres_adds_a_column_and_writes_null_for_a_dropped_one(db, mode):
    start(db, {"table": "t"} if mode == "replace" else INCREMENTAL, mode=mode)
    db.sql("ALTER TABLE dst ALTER v SET DEFAULT 'default', ADD own int DEFAULT 5")
    db.sql('ALTER TABLE t DROP v, ADD "New one" text COLLATE "C"; INSERT INTO t VALUES (2, \'n\')')
    db.run("j")
    assert db.sql("TABLE dst ORDER BY id") == [(1, None if mode == "replace" else "a", 5, None), (2, None, 5, "n")]
    assert db.notices[-1] == 'added column "New one" to "dst"'

    db.sql("""UPDATE t SET "New one" = 'm' WHERE id = 1""")
    db.run("j")
    assert db.value("""SELECT v FROM dst WHERE "New one" = 'm'""") is None


def test_postgres_widens(db):
    cases = [
        ("int", "bigint", "bigint", "5000000000"),
        ("bigint", "numeric", "numeric", "1.5"),
        ("int", "numeric(5,2)", "numeric(12,2)", "1.25"),
        ("numeric(5,2)", "numeric(9,3)", "numeric(9,3)", "123456.789"),
        ("real", "float8", "double precision", "0.1"),
        ('varchar(2) COLLATE "C"', "varchar(4)", "character varying(4)", "abcd"),
        ("varchar(2)", "text", "text", "abcdef"),
        ("timestamp(0)", "timestamp(3)", "timestamp(3) without time zone", "2020-01-01 00:00:00.123"),
        ("int[]", "bigint[]", "bigint[]", "{5000000000}"),
        ("bigint", "int", "bigint", "7"),
    ]
    db.sql("ALTER TABLE t " + ", ".join(f"ADD c{i} {case[0]}" for i, case in enumerate(cases)))
    start(db)
    db.sql("ALTER TABLE t " + ", ".join(f"ALTER c{i} TYPE {case[1]}" for i, case in enumerate(cases)))
    db.sql("ALTER TABLE t ALTER id TYPE bigint, ALTER v DROP NOT NULL")
    db.sql("INSERT INTO t VALUES (5000000000, NULL, " + ", ".join(f"'{case[3]}'" for case in cases) + ")")
    db.run("j")
    assert [column_type(db, f"c{i}") for i in range(len(cases))] == [case[2] for case in cases]
    assert db.sql("TABLE dst ORDER BY id") == db.sql("TABLE t ORDER BY id")
    assert db.value("SELECT collation for (c5) FROM dst LIMIT 1") == '"C"'


@pytest.mark.parametrize(
    ("old", "new"), [("int", "text"), ("text", "int"), ("bigint", "float8"), ("timestamp", "timestamptz")]
)
def test_postgres_refuses_other_changes_and_the_hint_works(db, old, new):
    db.sql(f"ALTER TABLE t ADD c {old}")
    start(db)
    db.sql(f"ALTER TABLE t ALTER c TYPE {new} USING NULL; INSERT INTO t VALUES (2, 'b')")
    for _ in range(2):
        error = db.run_error("j")
        assert (error.sqlstate, error.message[:24]) == ("42804", 'column "c" changed from ')
    assert db.column("SELECT id FROM dst") == [1]

    db.sql(error.hint[error.hint.index("ALTER TABLE") :])
    db.run("j")
    assert db.column("SELECT id FROM dst ORDER BY id") == [1, 2]


def test_postgres_keeps_types_that_always_differed(db):
    db.sql("ALTER TABLE t ADD small int, ADD words int; CREATE TABLE dst (id int, v text, small int2, words text)")
    start(db)
    db.sql("ALTER TABLE t ALTER small TYPE bigint, ALTER words TYPE bigint; UPDATE t SET small = 3, words = 4")
    db.run("j")
    assert (column_type(db, "small"), db.sql("SELECT small, words FROM dst")) == ("smallint", [(3, "4")])


def test_a_dropped_column_cannot_return_as_another_type(db):
    start(db)
    db.sql("ALTER TABLE t DROP v")
    db.run("j")
    db.sql("ALTER TABLE t ADD v int")
    assert "changed from text to integer" in db.run_error("j").message
    start(db, columns={"v": {"name": "v2"}})
    assert column_type(db, "v2") == "integer"


def test_a_column_is_not_added_if_earlier_rows_would_be_wrong(db):
    start(db)
    db.sql("ALTER TABLE dst DROP v")
    assert 'no longer has column "v"' in db.run_error("j").message
    db.sql("SELECT rivet_reset('j')")
    db.run("j")
    assert db.sql("TABLE dst") == [(1, "a")]

    db.sql("ALTER TABLE t RENAME id TO k")
    assert '"k", which is part of the key' in db.run_error("j").message


def test_case_13_postgres_adds_a_name_that_differs_only_in_case(db):
    start(db)
    db.sql("""ALTER TABLE t ADD "V" int DEFAULT 7""")
    db.run("j")
    assert db.sql('SELECT v, "V" FROM dst') == [("a", 7)]


def test_only_an_owner_alters(db):
    role = db.create_role()
    db.sql(f"CREATE TABLE dst (LIKE t INCLUDING ALL); GRANT ALL ON t, dst TO {role}")
    db.sql(f"GRANT USAGE ON SCHEMA rivet TO {role}; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO {role}")
    user = db.connect(role)
    start(user)
    db.sql("ALTER TABLE t ADD c date, ALTER id TYPE bigint")
    error = user.run_error("j")
    assert (error.sqlstate, error.hint) == (
        "42501",
        "ALTER TABLE public.dst ALTER COLUMN id TYPE bigint, ADD COLUMN c date;",
    )
    db.sql(error.hint)
    assert user.run("j").status == "succeeded"


def test_an_alteration_keeps_no_reader_waiting(db):
    gate, reader = db.connect(), db.connect()
    db.sql("CREATE VIEW slow AS SELECT * FROM t")
    start(db, {"table": "slow"})
    db.sql("CREATE OR REPLACE VIEW slow AS SELECT *, pg_advisory_xact_lock_shared(1)::text AS c FROM t")
    gate.sql("SELECT pg_advisory_lock(1)")
    run = db.run_in_background("j")
    wait_until(lambda: db.column("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
    reader.sql("BEGIN; SET LOCAL lock_timeout = '5s'; TABLE dst")

    gate.sql("SELECT pg_advisory_unlock(1)")
    wait_until(lambda: db.column("SELECT 1 FROM pg_locks WHERE relation = 'dst'::regclass AND NOT granted"))
    assert gate.sql("SET lock_timeout = '5s'; TABLE dst") == [(1, "a")]
    reader.sql("COMMIT")
    run.result()
    assert db.sql("TABLE dst") == [(1, "a", "")]


def test_an_alteration_that_cannot_be_made_changes_nothing(db):
    start(db)
    db.sql("CREATE VIEW report AS TABLE dst; ALTER TABLE t ALTER id TYPE bigint, ADD c int")
    error = db.run_error("j")
    assert "view report" in error.detail
    assert error.hint.startswith("ALTER TABLE public.dst")

    db.sql("DROP VIEW report")
    db.set({"lock_timeout": "100ms"})
    reader = db.connect()
    reader.sql("BEGIN; TABLE dst")
    assert db.run_error("j").sqlstate == "55P03"
    assert db.sql("TABLE dst") == [(1, "a")]


# Into BigQuery


@pytest.fixture(params=["insert_all", "load", "write"])
def push(request, db, bigquery):
    """Defines and runs a job that appends the rows whose id is new."""
    bigquery.create_server(db, "bigquery")

    def run(**keys):
        replication = {"type": "incremental", "column": "id", "lookback": 0}
        source = {"query": "SELECT * FROM t", "replication": replication}
        return db.run(bigquery_job.define(db, source, method=request.param, **keys))

    return run


def test_bigquery_adds_columns_and_fields_and_relaxes_dropped_ones(db, bigquery, push):
    db.sql("CREATE TYPE place AS (city text, gone int); ALTER TABLE t ADD p place; UPDATE t SET p = ('x', 1)")
    members = [{"name": "city", "type": "STRING"}, {"name": "gone", "type": "INT64", "mode": "REQUIRED"}]
    fields = [
        {"name": "ID", "type": "INT64", "mode": "REQUIRED", "description": "kept"},
        {"name": "v", "type": "STRING", "mode": "REQUIRED"},
        {"name": "p", "type": "RECORD", "fields": members},
    ]
    table = bigquery.create_table("shop", "t", fields)
    push()
    assert bigquery.calls("tables.patch") == []

    db.sql("ALTER TYPE place DROP ATTRIBUTE gone, ADD ATTRIBUTE zip int; ALTER TABLE t DROP v, ADD c date")
    db.sql("INSERT INTO t VALUES (2, ('y', 7), NULL)")
    push()
    assert table.rows[1] == {"ID": 2, "v": None, "p": {"city": "y", "gone": None, "zip": 7}, "c": None}
    assert table.resource["schema"]["fields"][0].items() >= {"mode": "REQUIRED", "description": "kept"}.items()
    push()
    assert len(bigquery.calls("tables.patch")) == 1


def test_bigquery_widens(db, bigquery, push):
    db.sql("ALTER TABLE t ADD i int DEFAULT 1, ADD n numeric(10,2) DEFAULT 1, ADD same int, ADD f real")
    push()
    db.sql("ALTER TABLE t ALTER i TYPE numeric(9,1), ALTER n TYPE numeric, ALTER same TYPE bigint, ALTER f TYPE float8")
    db.sql("INSERT INTO t VALUES (2, 'b', 0.5, 1e30)")
    push()
    types = bigquery.table("shop", "t").types
    assert [types[name] for name in ["i", "n", "same", "f"]] == ["NUMERIC", "BIGNUMERIC", "INTEGER", "FLOAT"]
    assert bigquery_job.stored(bigquery, "i") == [1, Decimal("0.5")]
    assert bigquery_job.stored(bigquery, "n") == [1, 10**30]


def test_bigquery_refuses_other_changes_and_the_remedy_works(db, bigquery, push):
    push()
    db.sql("ALTER TABLE t ALTER v TYPE int USING 0; INSERT INTO t VALUES (2, 5)")
    error = db.run_error("j")
    assert 'column "v" changed from text to integer' in error.message
    assert '"type": "STRING"' in error.hint
    assert bigquery_job.stored(bigquery, "v") == ["a"]
    push(columns={"v": {"type": "STRING"}})
    assert bigquery_job.stored(bigquery, "v") == ["a", "5"]


def test_bigquery_keeps_types_that_always_differed(db, bigquery, push):
    db.sql("ALTER TABLE t ADD n numeric(5,1)")
    table = bigquery.create_table("shop", "t", {"id": "INT64", "v": "STRING", "n": "INT64"})
    push()
    db.sql("ALTER TABLE t ALTER n TYPE numeric; INSERT INTO t VALUES (2, 'b', 3)")
    push()
    assert (table.types["n"], table.rows[1]["n"]) == ("INTEGER", 3)


def test_bigquery_gives_the_statement_if_it_may_not_alter(db, bigquery, push):
    push()
    db.sql('ALTER TABLE t ADD "order" int[]')
    bigquery.faults.add(Fail(403, reason="accessDenied"), on="tables.patch")
    assert db.run_error("j").hint == "ALTER TABLE `test-project.shop.t` ADD COLUMN `order` ARRAY<INT64>;"


def test_case_13_a_new_column_never_shares_a_name(db, bigquery, push):
    push()
    db.sql("""ALTER TABLE t ADD "V" text; INSERT INTO t VALUES (2, 'b', 'B')""")
    assert 'columns "v" and "V"' in db.run_error("j").message
    db.sql('ALTER TABLE t DROP "V", ADD "Total" int, ADD total int')
    assert 'columns "Total" and "total"' in db.run_error("j").message
    assert list(bigquery.table("shop", "t").types) == ["id", "v"]


def test_streaming_waits_for_a_new_column_past_the_usual_retries(db, bigquery):
    bigquery.create_server(db, "bigquery")
    table = bigquery.create_table("shop", "t", {"id": "INT64"})
    table.schemas = [(when - 60, fields) for when, fields in table.schemas]
    db.set({"rivet.max_retries": 1})
    bigquery.metadata_delay = 1
    db.run(bigquery_job.define(db))
    assert table.rows == [{"id": 1, "v": "a"}]


def test_the_view_follows_on_the_independent_emulator(db, bigquery_emulator):
    bigquery_emulator.create_server(db)
    db.run(bigquery_job.define(db, INCREMENTAL, mode="changes", dataset_id=bigquery_emulator.dataset))
    db.sql("ALTER TABLE t DROP v, ADD c int; INSERT INTO t VALUES (2, 7)")
    db.run("j")
    assert bigquery_emulator.view_rows("t") == [{"id": 1, "v": "a", "c": None}, {"id": 2, "v": None, "c": 7}]


# Into Parquet files


def test_files_take_changes_that_can_be_read_together(db, cluster):
    path = cluster.make_directory()
    source = {"query": "SELECT * FROM t", "replication": {"type": "incremental", "column": "id", "lookback": 0}}
    db.sql("ALTER TABLE t ADD n int DEFAULT 1")
    db.create_job("j", source, {"path": str(path)})
    db.run("j")
    db.sql("ALTER TABLE t DROP v, ADD c int, ALTER n TYPE numeric(5,1); INSERT INTO t VALUES (2, 0.5, 7)")
    db.run("j")
    query = f"SELECT id, v, n, c FROM read_parquet('{path}/**/*.parquet', union_by_name = true) ORDER BY id"
    expected = [(1, "a", 1, None), (2, None, Decimal("0.5"), 7)]
    assert duckdb.sql(query).fetchall() == expected

    db.sql("ALTER TABLE t ADD v date; INSERT INTO t VALUES (3)")
    assert 'column "v" changed from text to date' in db.run_error("j").message
    assert duckdb.sql(query).fetchall() == expected
