"""Many tables in a job, from each source and into each sink."""

import duckdb
import pytest

from cloud.faults import ALWAYS, Fail

INCREMENTAL = {"type": "incremental"}
CDC = {"type": "cdc"}
COPY = {"table": "copy.{table}"}

# A source's name, and its target's in each system.
NAMES = [
    {"postgres": "plain", "parquet": "plain", "bigquery": "plain", "zerobus": "plain"},
    {"postgres": "../Up", "parquet": "%2E.%2FUp", "bigquery": "___Up", "zerobus": "___up"},
    {"postgres": "a`;\"' é", "parquet": "a`;\"' é", "bigquery": "a____ é", "zerobus": "a______u00e9"},
    {"postgres": "{schema}=%s", "parquet": "{schema}%3D%25s", "bigquery": "_schema___s", "zerobus": "_schema___s"},
]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def make(db, *tables):
    for table in tables:
        db.sql(f"CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1), (2)")


def ids(db, table):
    return db.column(f"SELECT id FROM {table} ORDER BY id")


def run(db):
    db.run("j")
    return db.last_run("j").table_rows


def postgres_sink(db, request, _):
    db.sql("CREATE SCHEMA copy")
    return {"table": "copy.{schema}_{table}"}, lambda name: ids(db, "copy." + quoted(f"public_{name}"))


def parquet_sink(db, request, _):
    root = db.cluster.make_directory()

    def read(name):
        files = [str(file) for file in (root / "public" / name).glob("*.parquet")]
        with duckdb.connect() as reader:
            table = reader.read_parquet(files)
            if "__op" not in table.columns:
                return sorted(number for (number,) in table.select("id").fetchall())
            last = dict(table.filter("id IS NOT NULL").order("__pos, __seq").select("id, __op").fetchall())
        return sorted(number for number, op in last.items() if op != "delete")

    return {"path": f"{root}/{{schema}}/{{table}}"}, read


def bigquery_sink(db, request, method):
    bigquery = request.getfixturevalue("bigquery")
    sink = {"server": bigquery.create_server(db, "warehouse"), "dataset_id": "{schema}", "table_id": "{table}"}

    def read(name):
        return sorted(row["id"] for row in bigquery.query(f"SELECT * FROM `{bigquery.project}.public.{name}`"))

    return sink | {"method": method}, read


def zerobus_sink(db, request, _):
    zerobus = request.getfixturevalue("zerobus")
    zerobus.ack_delay = zerobus.workspace.pending_polls = 0

    def read(name):
        return sorted(row["id"] for row in zerobus.sql(f"SELECT id FROM main.default.{name}"))

    return {"server": zerobus.create_server(db, "lake"), "table": "main.default.{table}"}, read


SINKS = {"postgres": postgres_sink, "parquet": parquet_sink, "bigquery": bigquery_sink, "zerobus": zerobus_sink}


@pytest.mark.parametrize(
    ("system", "method", "kind"),
    [(system, "load", kind) for system in SINKS for kind in ("full", "incremental", "cdc")]
    + [("bigquery", "write", "cdc"), ("bigquery", "insert_all", "incremental")],
)
def test_odd_names_into_every_sink(request, system, method, kind):
    db = request.getfixturevalue("cdc_db" if kind == "cdc" else "db")
    tables = [quoted(name["postgres"]) for name in NAMES]
    make(db, *tables)
    sink, read = SINKS[system](db, request, method)
    if (system, kind) == ("zerobus", "full"):
        sink["mode"] = "changes"
    db.create_job("j", {"tables": "public.*", "replication": {"type": kind}}, sink)
    db.run("j")
    for number, table in enumerate(tables[1:], 3):
        db.sql(f"INSERT INTO {table} VALUES ({number})" + (f"; DELETE FROM {table} WHERE id = 1" * (kind == "cdc")))
    db.run("j")
    assert [read(name[system]) for name in NAMES] == [ids(db, table) for table in tables]


def test_open_commit_of_a_dropped_table_is_settled(db, request, bigquery):
    make(db, "a")
    sink, read = bigquery_sink(db, request, "load")
    db.create_job("j", {"tables": "*", "replication": INCREMENTAL}, sink | {"mode": "append"})
    bigquery.faults.add(Fail(503), on="jobs.get", times=ALWAYS)
    db.run_error("j")
    assert db.sql("TABLE rivet.intents")
    bigquery.faults.clear()
    db.sql("DROP TABLE a")
    db.run("j")
    assert (read("a"), db.sql("TABLE rivet.intents"), db.sql("TABLE rivet.bookmarks")) == ([1, 2], [], [])


@pytest.mark.parametrize("dialect", ["googlesql", "postgresql"])
def test_spanner(db, spanner_emulator, dialect):
    def create(name):
        google = f"CREATE TABLE {name} (id INT64) PRIMARY KEY (id)"
        spanner.ddl(google if dialect == "googlesql" else f"CREATE TABLE {name} (id bigint PRIMARY KEY)")
        spanner.write(name.replace('"', ""), [{"id": 1}, {"id": 2}])

    spanner = spanner_emulator.create_database("CREATE SCHEMA sales", dialect=dialect)
    for name in ("Orders" if dialect == "googlesql" else '"Orders"', "items", "sales.items"):
        create(name)
    source = {"server": spanner.create_server(db), "replication": {"type": "incremental", "column": "id"}}
    tables = ["*", {"table": "ITEMS", "where": "id > 1"}, {"table": "sales.*", "replication": None}]
    db.create_job("j", source | {"tables": tables}, {"table": "{schema}_{table}"})
    assert run(db) == {"Orders": 2, "ITEMS": 1, "sales.items": 2}
    assert [ids(db, table) for table in ('"public_Orders"', '"public_ITEMS"', "sales_items")] == [[1, 2], [2], [1, 2]]

    db.sql("SELECT rivet_set_bookmark('j', 1, 'orders')")
    create("later")
    assert run(db) == {"Orders": 1, "ITEMS": 0, "sales.items": 2, "later": 2}

    db.sql("SELECT rivet_reset('j', 'later')")
    spanner.ddl("DROP TABLE Orders" if dialect == "googlesql" else 'DROP TABLE "Orders"')
    assert run(db) == {"ITEMS": 0, "sales.items": 2, "later": 2}
    assert sorted(db.column("SELECT source_table FROM rivet.bookmarks")) == ["ITEMS", "later"]


def test_cdc_follows_a_schema(cdc_db):
    db = cdc_db
    db.sql("CREATE SCHEMA copy")
    make(db, "a", "b", "c")
    db.create_job("j", {"tables": ["*.*", {"table": "c", "where": "id < 3"}], "replication": CDC}, COPY)
    db.run("j")
    make(db, "d")
    db.sql("DELETE FROM a WHERE id = 1; INSERT INTO c VALUES (0), (3); DROP TABLE b")
    assert sorted(run(db)) == ["c", "public.a", "public.d"]
    assert [ids(db, f"copy.{table}") for table in "abcd"] == [[2], [1, 2], [0, 1, 2], [1, 2]]

    db.sql("CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (7); SELECT rivet_reset('j', 'd')")
    db.sql("INSERT INTO a VALUES (5); DELETE FROM d WHERE id = 2")
    assert run(db)["public.a"] == 1
    assert [ids(db, f"copy.{table}") for table in "abd"] == [[2, 5], [7], [1]]
    assert db.value("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") == 1


def test_cdc_table_that_failed_loses_no_change(cdc_db):
    db = cdc_db
    db.sql("CREATE SCHEMA copy; CREATE SCHEMA other")
    make(db, "a", "b")
    db.create_job("j", {"tables": ["public.*", "other.*"], "replication": CDC}, COPY)
    db.run("j")
    db.sql("ALTER TABLE copy.a ADD CONSTRAINT fussy CHECK (id < 3); INSERT INTO a VALUES (3); INSERT INTO b VALUES (3)")
    assert "fussy" in db.run_error("j").message
    for rival in ("other.a", "other.b"):
        make(db, rival)
        assert db.run_error("j").sqlstate == "42710"
    db.sql("ALTER TABLE copy.a DROP CONSTRAINT fussy; DROP TABLE other.a, other.b; DELETE FROM a WHERE id = 1")
    db.run("j")
    assert (ids(db, "copy.a"), ids(db, "copy.b")) == ([2, 3], [1, 2, 3])


def test_cdc_secondary_that_was_left_behind_is_copied_again(cdc_db):
    db = cdc_db
    db.sql("CREATE SCHEMA copy; CREATE SCHEMA spare")
    make(db, "a", "b")
    db.create_job("j", {"tables": "*", "replication": CDC}, [COPY, {"table": "spare.{table}", "role": "secondary"}])
    db.run("j")
    db.sql("ALTER TABLE spare.a ADD CONSTRAINT fussy CHECK (id < 3)")
    for change in ("INSERT INTO a VALUES (3)", "DELETE FROM a WHERE id = 1; DELETE FROM b WHERE id = 1"):
        db.sql(change)
        position = db.value("SELECT pg_current_wal_lsn()")
        db.run("j")
        assert list(db.last_run("j").secondary_errors) == ["spare.a"]
        slot = "SELECT confirmed_flush_lsn >= %s::pg_lsn FROM pg_replication_slots WHERE database = current_database()"
        assert db.value(slot, [position])
    assert [ids(db, table) for table in ("copy.a", "spare.a", "spare.b")] == [[2, 3], [1, 2], [2]]

    db.sql("ALTER TABLE spare.a DROP CONSTRAINT fussy")
    db.run("j")
    assert (ids(db, "spare.a"), db.last_run("j").secondary_errors) == ([2, 3], None)
    db.sql("INSERT INTO a VALUES (4)")
    assert run(db) == {"public.a": 2, "public.b": 0}
    assert ids(db, "spare.a") == [2, 3, 4]


def test_memory_for_200_tables(db):
    db.sql("CREATE SCHEMA copy;" + ";".join(f"CREATE TABLE t{n:03} AS SELECT 1 AS id" for n in range(200)))
    # The last table's condition is evaluated in the run's own process.
    held = "(SELECT sum(total_bytes) FROM pg_backend_memory_contexts) < 25e6"
    db.create_job("j", {"tables": [{"table": "t199*", "where": held}, "*"]}, COPY)
    assert run(db) == {f"public.t{n:03}": 1 for n in range(200)}
