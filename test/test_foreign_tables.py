"""Spanner's tables as foreign tables: importing, planning, and life in a user's own backend."""

import itertools
from pathlib import Path

import pytest

from cloud.faults import Fail
from cloud.spanner import Part, Shape

IMPORT = "IMPORT FOREIGN SCHEMA public FROM SERVER shop INTO public"
TABLES = "SELECT foreign_table_name::text FROM information_schema.foreign_tables ORDER BY 1"


@pytest.fixture
def table(db, spanner):
    table = spanner.create_table("T", {"Id": "INT64 NOT NULL", "V": "STRING(MAX)"}, key=["Id"])
    table.upsert([(i, f"value {i}") for i in range(1, 21)])
    spanner.shape = Shape(message_size=50, token_every=1)
    db.sql(f"CREATE FOREIGN TABLE t (id bigint NOT NULL, v text) SERVER {spanner.create_server(db, 'shop')}")
    return table


def explain(db, query):
    return "\n".join(db.column(f"EXPLAIN (VERBOSE, COSTS OFF) {query}"))


def usage(db):
    descriptors = Path(f"/proc/{db.value('SELECT pg_backend_pid()')}/fd").iterdir()
    contexts = "SELECT count(*) FROM pg_backend_memory_contexts WHERE name ~ 'Spanner|gRPC'"
    return sum("socket" in str(path.resolve()) for path in descriptors), db.value(contexts)


def endless(spanner):
    class Parts:
        def __iter__(self):
            return (Part([i, "x" * 10000], token=b"%d" % i) for i in itertools.count(1))

    spanner.script({"Id": "INT64", "V": "STRING"}, Parts(), containing="`V` FROM")


def test_import_from_googlesql(db, spanner_emulator):
    spanner = spanner_emulator.create_database(
        "CREATE TABLE Orders (OrderId INT64 NOT NULL, Total NUMERIC, Tags ARRAY<STRING(9)>, XMin JSON, `Order` DATE)"
        " PRIMARY KEY (OrderId)",
        "CREATE VIEW Ids SQL SECURITY INVOKER AS SELECT Orders.OrderId FROM Orders",
        "CREATE SCHEMA Sales",
        "CREATE TABLE Sales.Leads (Id INT64) PRIMARY KEY (Id)",
    )
    spanner.write("Orders", [{"OrderId": 1, "Tags": ["a"]}])
    spanner.create_server(db, "shop")
    assert "Orders" in db.error(IMPORT.replace("FROM", "LIMIT TO (ordrs) FROM")).hint
    assert db.error(IMPORT.replace("public", "sale", 1)).sqlstate == "HV00Q"
    db.sql(IMPORT.replace("FROM", 'LIMIT TO ("Orders") FROM'))
    assert db.column(TABLES) == ["orders"]
    db.sql(IMPORT.replace("FROM", "EXCEPT (Orders) FROM"))
    db.sql(IMPORT.replace("public", "sales", 1))
    assert db.column(TABLES) == ["ids", "leads", "orders"]
    assert db.sql(
        "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute"
        " WHERE attrelid = 'orders'::regclass AND attnum > 0 ORDER BY attnum"
    ) == [
        ("orderid", "bigint", True),
        ("total", "numeric(38,9)", False),
        ("tags", "text[]", False),
        ("xmin_2", "jsonb", False),
        ("order", "date", False),
    ]
    assert db.sql("SELECT OrderId, tags, (SELECT count(*) FROM leads) FROM orders JOIN ids USING (orderid)") == [
        (1, ["a"], 0)
    ]


def test_options_are_checked_and_writes_refused(db, table):
    assert "table_name" in db.error("ALTER FOREIGN TABLE t OPTIONS (tablename 'T')").hint
    assert db.error("ALTER FOREIGN TABLE t ALTER v OPTIONS (column_name ' ')").sqlstate == "HV024"
    for write in ["INSERT INTO t VALUES (0)", "UPDATE t SET v = ''", "DELETE FROM t", "TRUNCATE t"]:
        assert db.error(write).sqlstate == "0A000"
    db.sql("ALTER FOREIGN TABLE t RENAME v TO w")
    assert db.error("TABLE t").sqlstate == "42703"
    db.sql("ALTER FOREIGN TABLE t ALTER w OPTIONS (column_name 'v')")
    assert db.value("SELECT t::text FROM t WHERE id = 2") == '(2,"value 2")'


def test_a_value_that_the_local_type_would_change_fails(db, table):
    db.sql("ALTER FOREIGN TABLE t ALTER v TYPE varchar(7), ALTER id TYPE text")
    assert db.column("SELECT id FROM t WHERE id < '11' ORDER BY id") == ["1", "10"]
    error = db.error("TABLE t")
    assert "(Id)=(10)" in error.detail
    assert "ALTER FOREIGN TABLE" in error.hint


def test_parameters_and_rescans(db, spanner, table):
    db.sql("SET plan_cache_mode = force_generic_plan")
    db.sql("PREPARE q AS SELECT v FROM t WHERE id > $1 ORDER BY id DESC LIMIT $2")
    assert "SELECT `Id`, `V` FROM `T` WHERE `Id` > @p1 ORDER BY `Id` DESC LIMIT @p2" in explain(db, "EXECUTE q(1, 1)")
    assert db.column("EXECUTE q(17, 2)") == ["value 20", "value 19"]
    assert db.column("EXECUTE q(19, NULL)") == ["value 20"]
    assert db.column("EXECUTE q(NULL, 1)") == []
    assert db.error("EXECUTE q(1, -1)").sqlstate == "2201W"

    join = "SELECT v FROM (VALUES (3), (99), (5)) wanted (id) JOIN t USING (id)"
    assert "SELECT `Id`, `V` FROM `T` WHERE `Id` = @p1" in explain(db, join)
    assert db.column(join) == ["value 3", "value 5"]
    assert db.column("SELECT id FROM t WHERE v <> repeat('x', 3000000) ORDER BY id LIMIT 2 OFFSET 1") == [2, 3]
    assert spanner.queries()[-1].sql == "SELECT `Id`, `V` FROM `T` WHERE TRUE ORDER BY `Id`"


def test_a_statement_reads_at_one_time(db, spanner, table):
    db.sql("BEGIN; DECLARE c CURSOR FOR SELECT v FROM t WHERE id = 1 UNION ALL SELECT v FROM t WHERE id = 2")
    assert db.column("FETCH c") == ["value 1"]
    table.upsert([(2, "new")])
    assert db.value("SELECT v FROM t WHERE id = 2") == "new"
    spanner.expire_sessions()
    assert db.column("FETCH c") == ["value 2"]
    db.sql("COMMIT")


def test_rows_stream_and_nothing_leaks(db, spanner, table):
    endless(spanner)
    first = "SELECT id FROM t WHERE length(v) > 0 LIMIT 1"
    assert db.value(first) == 1
    before = usage(db)
    db.sql("BEGIN; DECLARE c CURSOR FOR TABLE t; FETCH c")
    db.sql(
        "DO $$ BEGIN FOR i IN 1..5 LOOP BEGIN PERFORM 1 / (id - 3), v FROM t;"
        " EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$"
    )
    assert db.row("FETCH c").id == 2
    db.sql("COMMIT; SET statement_timeout = 200")
    assert db.error("SELECT max(id), max(v) FROM t").sqlstate == "57014"
    db.sql("RESET statement_timeout")
    assert [db.value(first) for _ in range(3)] == [1, 1, 1]
    assert usage(db) == before


def test_connections_are_reused_until_options_change(db, spanner, table):
    for _ in range(3):
        assert db.value("SELECT count(*) FROM t") == 20
    assert len(spanner.calls("CreateSession")) == 1
    db.sql("ALTER SERVER shop OPTIONS (SET database 'other')")
    assert "Database not found" in db.error("TABLE t").text
    db.sql(f"ALTER SERVER shop OPTIONS (SET database '{spanner.database_id}'); TABLE t")
    db.sql("DROP USER MAPPING FOR CURRENT_USER SERVER shop")
    db.create_user_mapping("shop", {"auth": "none"})
    assert "credentials" in db.error("TABLE t").hint


def test_rights_are_those_of_the_role_or_of_the_views_owner(db, table):
    role = db.create_role()
    db.sql(f"CREATE VIEW few AS SELECT id FROM t WHERE id < 3; GRANT SELECT ON t, few TO {role}")
    db.sql("PREPARE q AS TABLE t; EXECUTE q")
    db.sql(f"SET ROLE {role}")
    assert db.column("TABLE few ORDER BY id") == [1, 2]
    assert db.error("EXECUTE q").sqlstate == "42501"
    db.sql(f"RESET ROLE; GRANT USAGE ON FOREIGN SERVER shop TO {role}; SET ROLE {role}")
    assert "no user mapping" in db.error("EXECUTE q").message


def test_a_job_reads_a_foreign_table(db, spanner, table):
    spanner.faults.add(Fail("UNAVAILABLE"), on="ExecuteStreamingSql", containing="`V` FROM", after=2)
    source = {"table": "t", "key": ["id"], "replication": {"type": "incremental", "column": "id"}}
    db.create_job("j", source, {"table": "copy"})
    assert db.run("j").rows_written == 20
    table.upsert([(21, "new")])
    db.run("j")
    assert db.sql("TABLE copy ORDER BY id") == db.sql("TABLE t ORDER BY id")


def test_a_bad_value_never_reaches_a_job_as_null(db, table):
    table.upsert([(5, "nul \0")])
    db.create_job("j", {"table": "t", "key": ["id"]}, {"table": "copy"}, {"on_bad_row": "dead_letter"})
    assert db.run_error("j").sqlstate == "22P05"
