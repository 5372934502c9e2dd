"""The workspace's side of a Zerobus sink: its table, the DDL that makes it, and the change log's view."""

import time
from decimal import Decimal

import pytest

from cloud.faults import ALWAYS, Fail, LostReply, Malformed
from harness.bigquery_job import incremental
from harness.databricks_job import LOG, TABLE, define, run_hint, select, statements
from harness.process import wait_until


@pytest.fixture(autouse=True)
def workspace(db, zerobus):
    zerobus.ack_delay = 0
    zerobus.create_server(db, "lake")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    return zerobus.workspace


ROWS = [(1, "a"), (2, "b")]
NO_WAREHOUSE = "ALTER SERVER lake OPTIONS (DROP warehouse_id)"


def define_log(db, source=None, **keys):
    return define(db, source or incremental(), mode="changes", **keys)


# The definition


def test_a_name_has_three_plain_parts(db, zerobus, workspace):
    for name in ["t", "a.t", "a.b.c.d", "a..t", "a.b.", "a.b.é", "a.b-c.t", "a.b.`t", "a.b.t/x", "a.b." + "t" * 256]:
        assert (
            "catalog.schema.table" in db.create_job_error("j", {"table": "t"}, {"server": "lake", "table": name}).text
        )
    assert '"sink.table"' in db.create_job_error("j", {"table": "t"}, {"server": "lake"}).message
    assert "no room" in db.run_error(define_log(db, table="main.default." + "t" * 250)).message
    db.sql("SELECT rivet_drop_job('j')")
    assert "no effect" in db.run_error(define(db, deletes="mark")).message
    assert not workspace.requests

    db.run(define(db, table=" `Main`.DEFAULT.`T` "))
    assert select(zerobus) == ROWS


def test_a_type_is_checked_at_creation(db):
    sink = {"server": "lake", "table": TABLE, "mode": "append"}
    error = db.create_job_error("j", {"table": "t"}, sink | {"columns": {"v": {"type": "GEOGRAPHY"}}})
    assert '"TIMESTAMP_NTZ", "VARIANT"' in error.hint
    assert "INT64" not in error.hint


# Finding the table


def test_a_missing_table_and_schema_are_created_once(db, zerobus, workspace):
    db.run(define(db, table="main.shop.t"))
    db.run("j")
    assert statements(zerobus) == ["CREATE SCHEMA", "CREATE TABLE", "GRANT USE", "GRANT SELECT,"]
    assert ("MODIFY", "main.shop.t", workspace.client_id) in workspace.catalog.grants
    assert zerobus.table("main.shop.t").types == {"id": "int", "v": "string"}
    assert select(zerobus, name="main.shop.t") == sorted(ROWS * 2)


def test_a_run_without_rows_creates_the_table_and_one_that_fails_at_once_does_not(db, zerobus, workspace):
    db.run_error(define(db, {"query": "SELECT 'infinity'::date AS d"}))
    assert not workspace.catalog.tables
    db.run(define(db, {"table": "t", "where": "false"}))
    assert select(zerobus) == []


def test_an_existing_table_is_matched_by_name_and_numbered_by_position(db, zerobus):
    zerobus.sql(f"CREATE TABLE {TABLE} (other MAP<STRING, INT>, V VARCHAR(1), ID BIGINT NOT NULL)")
    table = zerobus.table(TABLE)
    columns = [column | {"position": 2 * column["position"]} for column in table.resource()["columns"]]
    table.overrides["columns"] = columns[::-1]
    db.run(define(db))
    assert table.rows == [{"other": None, "V": v, "ID": id} for id, v in ROWS]
    assert {field.name: field.number for field in zerobus.streams[0].descriptor.field} == {"V": 3, "ID": 5}
    assert not statements(zerobus)

    db.sql("UPDATE t SET v = 'ab'")
    assert "holds 1" in db.run_error("j").detail


@pytest.mark.parametrize(
    ("columns", "overrides", "words"),
    [
        ("id INT, v STRING", {"table_type": "EXTERNAL"}, "type in Databricks is EXTERNAL"),
        ("id INT, v STRING", {"data_source_format": "PARQUET"}, "format in Databricks is PARQUET"),
        ("id INT, v STRING", {"columns": []}, "without its columns"),
        ("id INT, v STRING", {"columns": [{"type_text": "int"}]}, "without its name"),
        ("id INT, v MAP<STRING, INT>", {}, 'column "v" of type text cannot be written'),
        ("id INT, v ARRAY<ARRAY<INT>>", {}, 'column "v" of type text cannot be written'),
        ("id DATE, v STRING", {}, "as DATE"),
        ("id INT, v STRING, w INT NOT NULL", {}, 'requires column "w"'),
    ],
)
def test_an_unfit_table_is_refused_before_any_row(db, zerobus, columns, overrides, words):
    zerobus.sql(f"CREATE TABLE {TABLE} ({columns})")
    zerobus.table(TABLE).overrides = overrides
    assert words in db.run_error(define(db)).text
    assert not zerobus.requests
    assert not statements(zerobus)


def test_odd_descriptions_of_other_columns_do_no_harm(db, zerobus):
    def nested(depth):
        return '{"type":"struct","fields":[{"name":"a","type":' * depth + '"long"' + "}]}" * depth

    zerobus.sql(f"CREATE TABLE {TABLE} (id INT, v STRING)")
    table = zerobus.table(TABLE)
    odd = [{"type_text": "struct<>", "type_json": text} for text in (nested(600), nested(50_000), "{", "{}")]
    odd += [{"type_text": text} for text in ("decimal(99999999999999999999,-1)", "decimal(", "", "char(3)")]
    columns = table.resource()["columns"] + [column | {"name": f"c{i}"} for i, column in enumerate(odd)]
    table.overrides["columns"] = [column | {"position": 2**62} for column in columns]
    db.run(define(db))
    assert select(zerobus) == ROWS

    table.overrides["columns"][1] |= {"type_text": "struct<>", "type_json": nested(600)}
    assert 'column "v" of type text cannot be written' in db.run_error("j").message


def test_a_failed_look_up_is_not_a_missing_table(db, zerobus, workspace):
    assert "catalog must exist" in db.run_error(define(db, table="mian.default.t")).hint
    db.sql("SELECT rivet_drop_job('j')")
    workspace.faults.add(Fail(404, body=b"<html>"), on="tables.get")
    assert "workspace_url" in db.run_error(define(db)).hint
    assert not statements(zerobus)

    workspace.faults.add(Fail(503), on="tables.get", times=2)
    db.run("j")
    workspace.faults.add(Malformed(), on="tables.get")
    assert db.run_error("j").sqlstate == "08P01"


def test_a_table_without_grants_gets_them_from_the_hint(db, zerobus, workspace):
    zerobus.sql(f"CREATE TABLE {TABLE} (id INT, v STRING)")
    workspace.denied.add(TABLE)
    error = db.run_error(define(db))
    assert error.sqlstate == "42501"
    run_hint(zerobus, error)
    db.run("j")
    assert select(zerobus) == ROWS


def test_a_table_that_was_dropped_or_made_again_stops_a_resuming_job(db, zerobus):
    db.run(define(db, incremental()))
    zerobus.sql(f"DROP TABLE {TABLE}")
    db.sql("UPDATE t SET v = v")
    assert "no longer exists" in db.run_error("j").message
    zerobus.sql(f"CREATE TABLE {TABLE} (id INT, v STRING)")
    error = db.run_error("j")
    assert "dropped and created again" in error.message

    db.sql(error.hint.partition("after: ")[2])
    db.run("j")
    db.run("j")
    assert select(zerobus) == ROWS


def test_a_table_that_the_job_created_is_known_by_its_id(db, zerobus):
    db.run(define(db, incremental()))
    zerobus.table(TABLE).id = "another"
    db.sql("UPDATE t SET v = v")
    assert "dropped and created again" in db.run_error("j").message


# Names


def test_case_13_names_that_differ_by_case(db, zerobus):
    db.sql('CREATE TABLE n (id int PRIMARY KEY, "Total" int, total int); INSERT INTO n VALUES (1, 2, 3)')
    assert '"Total" and "total"' in db.run_error(define(db, {"table": "n"})).message
    assert not statements(zerobus)
    assert '"big_total"' in db.run_error(define(db, {"table": "n"}, columns={"Total": {"name": "big total"}})).hint
    db.run(define(db, {"table": "n"}, columns={"Total": {"name": "big"}}))
    assert zerobus.table(TABLE).rows == [{"id": 1, "big": 2, "total": 3}]


def test_case_13_awkward_names_in_a_cursor_and_a_view(db, zerobus):
    db.sql("""DROP TABLE t; CREATE TABLE t ("名" int PRIMARY KEY, "前" int, "seg.date" date, "1st" int, "a` b" int,
              "select" int, t int); INSERT INTO t VALUES (1, 2, '2024-01-01', 3, 4, 5, 6)""")
    db.run(define_log(db, incremental("seg.date")))
    db.sql("""UPDATE t SET "seg.date" = '2024-01-02'""")
    db.run("j")
    (row,) = zerobus.sql(f"SELECT * FROM {TABLE}")
    assert str(row.pop("seg_date")) == "2024-01-02"
    assert row == {"_u540d": 1, "_u524d": 2, "_1st": 3, "a__b": 4, "select": 5, "t": 6}


# The warehouse


def test_without_a_warehouse_the_error_holds_all_the_ddl(db, zerobus, workspace):
    db.sql(NO_WAREHOUSE + "; ALTER TABLE t ADD price numeric(5, 2) DEFAULT 1.5")
    error = db.run_error(define_log(db, table="main.shop.t"))
    assert (error.sqlstate, error.message) == ("55000", 'Databricks table "main.shop.t__changes" does not exist')
    run_hint(zerobus, error)
    assert {grant[:2] for grant in workspace.catalog.grants} == {
        ("USE CATALOG", "main"),
        ("USE SCHEMA", "main.shop"),
        ("SELECT", "main.shop.t__changes"),
        ("MODIFY", "main.shop.t__changes"),
        ("SELECT", "main.shop.t"),
    }
    db.run("j")

    db.sql("ALTER TABLE t ADD at timestamp, ADD n numeric(3, 1); UPDATE t SET n = id")
    run_hint(zerobus, db.run_error("j"))
    db.run("j")
    assert select(zerobus, "id, price, at, n", "main.shop.t") == [(id, Decimal("1.5"), None, id) for id in (1, 2)]
    assert not statements(zerobus)


def test_zerobus_may_learn_late_of_what_a_person_has_just_made(db, zerobus):
    db.sql(NO_WAREHOUSE)
    run_hint(zerobus, db.run_error(define(db, retry_backoff="10ms", max_ack_retries=1)))
    zerobus.schema_delay = 3600
    zerobus.table(TABLE).overrides["updated_at"] = int(time.time() - 600) * 1000
    db.run_error("j")

    zerobus.table(TABLE).overrides["updated_at"] = int(time.time()) * 1000
    run = db.run_in_background("j")
    wait_until(lambda: len(zerobus.calls("create")) > 5, what="more tries than max_ack_retries")
    zerobus.schema_delay = 0
    run.result()
    assert select(zerobus) == ROWS


def test_the_ddl_of_the_widest_table_is_not_cut_short(db, zerobus):
    names = [f"{'c' * 58}{i}" for i in range(1598)]
    db.sql(f"{NO_WAREHOUSE}; ALTER TABLE t " + ", ".join(f"ADD {name} bool" for name in names))
    run_hint(zerobus, db.run_error(define(db)))
    db.run("j")
    assert zerobus.table(TABLE).rows[0] == {"id": 1, "v": "a"} | dict.fromkeys(names)


def test_a_slow_warehouse_is_awaited(db, zerobus, workspace):
    db.sql(f"ALTER SERVER lake OPTIONS (SET warehouse_id ' /sql/1.0/warehouses/{workspace.warehouse_id}')")
    workspace.pending_polls = 3
    workspace.faults.add(Fail(503), on="statements.get")
    db.run(define(db))
    assert select(zerobus) == ROWS


def test_a_warehouse_that_never_starts_is_given_up_or_cancelled(db, zerobus, workspace):
    workspace.pending_polls = ALWAYS
    run = db.run_in_background(define(db))
    wait_until(lambda: workspace.calls("statements.get"), what="a poll")
    started = time.monotonic()
    run.cancel()
    assert run.error().sqlstate == "57014"
    assert time.monotonic() - started < 5

    db.set({"rivet.network_timeout": "150ms", "rivet.max_retries": 100})
    assert "did not finish" in db.run_error("j").message
    assert workspace.statements[-1].status == {"state": "CANCELED"}
    assert not zerobus.requests


def test_a_statement_that_fails_in_http_200_gives_what_is_left_to_run(db, zerobus, workspace):
    workspace.refuse_statement = lambda sql: "VIEW" in sql and "PERMISSION_DENIED: User does not have CREATE TABLE"
    error = db.run_error(define_log(db))
    assert error.sqlstate == "42501"
    assert "does not have CREATE TABLE" in error.detail
    assert "USING DELTA" not in error.hint
    assert not zerobus.requests
    run_hint(zerobus, error)
    db.run("j")
    assert select(zerobus) == ROWS


def test_a_wrong_warehouse_is_named(db):
    db.sql("ALTER SERVER lake OPTIONS (SET warehouse_id 'feed')")
    error = db.run_error(define(db))
    assert '"feed"' in error.message
    assert "warehouse_id" in error.hint


def test_a_statement_whose_reply_is_lost_may_fail_the_second_time(db, zerobus, workspace):
    db.run(define(db, incremental()))
    db.sql("ALTER TABLE t ADD c int; INSERT INTO t VALUES (3, 'c', 7)")
    workspace.pending_polls = 0
    workspace.faults.add(LostReply(), on="statements.execute")
    db.run("j")
    assert [statement.status["state"] for statement in workspace.statements[-2:]] == ["SUCCEEDED", "FAILED"]
    assert select(zerobus)[-1] == (3, "c", 7)


@pytest.mark.parametrize(
    ("rival", "words"),
    [
        (f"CREATE TABLE {LOG} (__op STRING, __pos STRING, __seq BIGINT, id DATE, v STRING)", "must become INT"),
        (f"CREATE VIEW {TABLE} AS SELECT 1 AS id", "a view that rivet did not create"),
    ],
)
def test_what_appears_while_the_warehouse_starts_is_checked(db, zerobus, workspace, rival, words):
    rivals = [rival]
    workspace.refuse_statement = lambda _: rivals and zerobus.sql(rivals.pop())
    assert words in db.run_error(define_log(db)).message
    assert not zerobus.requests


def test_a_table_that_is_replaced_while_the_warehouse_starts_is_noticed(db, zerobus, workspace):
    db.run(define(db, incremental()))
    db.sql("ALTER TABLE t ADD c int")
    workspace.refuse_statement = lambda _: setattr(zerobus.table(TABLE), "id", "another")
    assert "dropped during the run" in db.run_error("j").message


def test_a_statement_that_the_catalog_never_shows_is_noticed(db, zerobus):
    db.run(define(db))
    zerobus.table(TABLE).overrides["columns"] = zerobus.table(TABLE).resource()["columns"]
    db.sql("ALTER TABLE t ADD c int")
    assert "not as rivet has just made it" in db.run_error("j").message


# The view


def test_the_view_shows_each_key_once_and_changes_only_when_it_must(db, zerobus):
    db.run(define_log(db))
    db.sql("UPDATE t SET v = 'c' WHERE id = 2")
    db.run("j")
    log = zerobus.table(LOG)
    assert log.column("__op") == ["insert", "insert", "update"]
    log.append(log.rows[::-1])
    assert select(zerobus) == [(1, "a"), (2, "c")]
    assert statements(zerobus) == ["CREATE TABLE", "GRANT SELECT,", "CREATE VIEW"]

    log.append([log.rows[2] | {"__op": "delete", "__seq": 9}])
    assert select(zerobus) == [(1, "a")]
    db.run(define_log(db, deletes="mark"))
    assert select(zerobus) == [(1, "a", False), (2, "c", True)]
    assert statements(zerobus)[3:] == ["ALTER VIEW"]

    zerobus.sql(f"DROP VIEW {TABLE}")
    db.sql("DELETE FROM t WHERE id = 1; SELECT rivet_reset('j')")
    db.run("j")
    assert select(zerobus) == [(2, "c", False)]


def test_a_full_job_shows_only_complete_snapshots(db, zerobus):
    db.sql("INSERT INTO t SELECT i, repeat('x', 100000) FROM generate_series(3, 40) i")
    define_log(db, {"table": "t"})
    for shown in (0, 40):
        zerobus.refuse_row = lambda row: row["__op"] == "truncate"
        db.run_error("j")
        assert len(zerobus.table(LOG).rows) > shown
        assert len(select(zerobus, "id")) == shown
        zerobus.refuse_row = lambda _: False
        db.run("j")
        assert select(zerobus) == db.sql("TABLE t ORDER BY id")
        db.sql("DELETE FROM t WHERE id > 1")
    db.sql("TRUNCATE t")
    db.run("j")
    assert select(zerobus) == []


@pytest.mark.parametrize(
    ("ddl", "words"),
    [
        (f"CREATE TABLE {TABLE} (id INT)", "is not a view"),
        (f"CREATE VIEW {TABLE} AS SELECT 1 AS id", "did not create"),
        (
            f"CREATE VIEW {TABLE} AS SELECT 1 AS id /* Maintained by rivet, which overwrites any edit. */, 2",
            "not create",
        ),
    ],
)
def test_what_has_the_views_name_is_left_alone(db, zerobus, ddl, words):
    zerobus.sql(ddl)
    assert words in db.run_error(define_log(db)).message
    assert not statements(zerobus)


def test_a_variant_can_be_the_key(db, zerobus):
    db.sql("ALTER TABLE t ALTER id TYPE jsonb USING to_jsonb(id)")
    db.run(define_log(db, columns={"id": {"type": "VARIANT"}}))
    db.sql("UPDATE t SET v = v || v")
    db.run("j")
    assert sorted(select(zerobus)) == [("1", "aa"), ("2", "bb")]


def test_the_view_casts_decimals_and_refuses_what_it_could_not(db, zerobus):
    db.sql("""ALTER TABLE t ADD n numeric(38, 2) DEFAULT -1e35, ADD m money DEFAULT 1.5, ADD free numeric DEFAULT 1e-39,
              ADD wide numeric(39, 0) DEFAULT 7""")
    db.run(define_log(db))
    assert set(zerobus.table(LOG).types.values()) == {"string", "int", "bigint"}
    assert select(zerobus, "n, m, free, wide")[0] == (-(10**35), Decimal("1.50"), "0." + "0" * 38 + "1", "7")

    db.sql("UPDATE t SET n = 'NaN' WHERE id = 1")
    error = db.run_error("j")
    assert error.detail.startswith("Row (id)=(1): ")
    assert '"type": "STRING"' in error.hint
    db.run(define_log(db, columns={"n": {"type": "STRING"}}))
    db.run(define_log(db))
    assert select(zerobus, "n")[0] == ("NaN",)

    db.sql("UPDATE t SET n = 1; SELECT rivet_reset('j')")
    db.run("j")
    assert select(zerobus, "n") == [("1.00",), ("1.00",)]
    zerobus.sql(f"DROP TABLE {LOG}")
    db.sql("SELECT rivet_reset('j')")
    db.run("j")
    assert select(zerobus, "n") == [(1,), (1,)]


def test_a_cast_never_rounds_earlier_rows(db, zerobus):
    db.sql("ALTER TABLE t ADD n numeric(5, 4) DEFAULT 1.2345; CREATE VIEW w AS SELECT id, n FROM t")
    source = {"table": "w", "key": ["id"], "replication": {"type": "incremental", "column": "id"}}
    db.run(define_log(db, source))
    db.sql("DROP VIEW w; ALTER TABLE t ALTER n TYPE numeric(5, 1); CREATE VIEW w AS SELECT id, n FROM t")
    db.sql("INSERT INTO t VALUES (3, 'c', 1234.5)")
    db.run("j")
    assert select(zerobus, "n")[::2] == [(Decimal("1.2345"),), (Decimal("1234.5"),)]
    db.sql("DROP VIEW w; CREATE VIEW w AS SELECT id FROM t")
    db.run("j")
    assert select(zerobus, "n")[0] == (Decimal("1.2345"),)


# Schema changes


def test_new_and_dropped_columns(db, zerobus):
    db.run(define_log(db))
    db.sql("ALTER TABLE t DROP v, ADD at timestamp, ADD doc jsonb; INSERT INTO t VALUES (3, '2024-01-01', '[1]')")
    zerobus.schema_delay = 0.3
    db.run(define_log(db, columns={"doc": {"type": "VARIANT"}}, retry_backoff="50ms"))
    assert statements(zerobus)[3:] == ["ALTER TABLE"] * 3 + ["ALTER VIEW"]
    assert f'added column "doc" to "{LOG}"' in db.notices
    assert select(zerobus, "id, v, doc, YEAR(at)") == [
        (1, "a", None, None),
        (2, "b", None, None),
        (3, None, "[1]", 2024),
    ]


def test_new_fields_of_a_composite(db, zerobus):
    db.sql("CREATE TYPE pair AS (a int); ALTER TABLE t ADD p pair, ADD ps pair[]; UPDATE t SET ps = '{}'")
    db.run(define_log(db))
    db.sql("ALTER TYPE pair ADD ATTRIBUTE b text; UPDATE t SET p = (1, 'x'), ps = ARRAY[(2, 'y')::pair]")
    db.run("j")
    assert select(zerobus, "p, ps")[0] == ({"a": 1, "b": "x"}, [{"a": 2, "b": "y"}])
    assert statements(zerobus)[3:] == ["ALTER TABLE", "ALTER VIEW"]

    db.sql("ALTER TABLE t DROP p, DROP ps; ALTER TYPE pair ALTER ATTRIBUTE a TYPE bigint; ALTER TABLE t ADD p pair")
    error = db.run_error("j")
    assert "ALTER COLUMN `p`.`a` TYPE BIGINT;" in error.hint
    assert '"type"' not in error.hint


def test_not_null_is_lifted_with_the_sources(db, zerobus):
    zerobus.sql(f"CREATE TABLE {TABLE} (id INT NOT NULL, v STRING NOT NULL)")
    db.sql("ALTER TABLE t ALTER v SET NOT NULL")
    db.run(define(db, incremental()))
    db.sql("ALTER TABLE t ALTER v DROP NOT NULL; INSERT INTO t VALUES (3, NULL)")
    db.run("j")
    assert select(zerobus) == [*ROWS, (3, None)]
    assert [column.nullable for column in zerobus.table(TABLE).columns] == [False, True]


def test_a_type_is_never_changed_and_each_remedy_works(db, zerobus):
    db.sql("ALTER TABLE t ADD n int")
    db.run(define_log(db))
    db.sql("ALTER TABLE t ALTER n TYPE bigint; UPDATE t SET n = id")
    error = db.run_error("j")
    assert error.message == f'column `n` of Databricks table "{LOG}" must become BIGINT'
    assert '"type": "INT"' in error.hint
    assert len(statements(zerobus)) == 3

    db.run(define_log(db, columns={"n": {"type": "INT"}}))
    db.sql("UPDATE t SET n = 2147483648 WHERE id = 2")
    assert "Type INT cannot hold" in db.run_error("j").detail
    run_hint(zerobus, error)
    db.run(define_log(db))
    assert select(zerobus, "n") == [(1,), (2**31,)]
    assert statements(zerobus)[3:] == ["ALTER VIEW"]

    db.sql("ALTER TABLE t ALTER n TYPE date USING '2024-01-01'")
    assert "cannot follow" in db.run_error("j").message
    db.run(define_log(db, columns={"n": {"name": "day"}}))
    assert select(zerobus, "YEAR(day)") == [(2024,), (2024,)]
