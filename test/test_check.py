"""rivet_check(): it writes nothing, and it finds an error exactly if a run would fail."""

import json

import pytest

from cloud.faults import ALWAYS, Stall
from conftest import SHORT_NETWORK_SETTINGS
from harness import Cluster
from harness.process import wait_until
from routes import assert_no_secret

T = {"table": "t"}
BY_TIME = T | {"replication": {"type": "incremental", "column": "at"}}
CDC = T | {"replication": {"type": "cdc"}}
COPY = {"table": "copy"}
BQ = {"server": "bq", "dataset_id": "shop", "table_id": "t"}
LAKE = {"server": "lake", "table": "main.default.t"}
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v varchar(5), at timestamptz); INSERT INTO t VALUES (1, 'a', now())"
PUBLISHED = "CREATE TABLE copy AS SELECT id, 'old' v, at FROM t; CREATE PUBLICATION p FOR TABLE copy"
READS = {"tables.get", "datasets.get", "tables.testIamPermissions", "buckets.testIamPermissions", "warehouses.get"}
READS |= {"token", "objects.list", "objects.get", "GetWriteStream", "CreateSession", "ExecuteStreamingSql"}


def footprint(db, services):
    """Every transaction that writes takes an xid, even if it is rolled back."""
    writes = [
        request.name
        for service in services
        for request in service.requests
        if request.name not in READS and "authorization" in request.headers and b'"dryRun":true' not in request.body
    ]
    local = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text, (SELECT count(*) FROM pg_replication_slots)"
    return writes, db.row(local)


def check(db, *services):
    # Autovacuum takes xids too, but not thrice in a row.
    for _ in range(3):
        before = footprint(db, services)
        rows = db.sql("SELECT * FROM rivet_check('j')")
        if footprint(db, services) == before:
            return rows
    raise AssertionError(f"the check wrote something: {before} became {footprint(db, services)}")


def having(rows, status):
    return [row for row in rows if row.status == status]


def details(rows, kind, status="ok"):
    return [row.detail for row in having(rows, status) if row.kind == kind]


def passes(db, *services):
    rows = check(db, *services)
    assert having(rows, "error") == []
    assert db.run("j").status == "succeeded"
    return rows


def fails(db, kind, text, *services):
    """Returns the one error's remedy."""
    (error,) = having(check(db, *services), "error")
    assert (error.kind, text in error.detail) == (kind, True), error
    db.run_error("j")
    return error.remedy


@pytest.fixture
def shop(db):
    db.sql(TABLE)
    return db


@pytest.fixture
def google(shop, bigquery):
    bigquery.create_server(shop, "bq")
    return bigquery, bigquery.storage, bigquery.write


def test_a_new_table_is_what_the_ddl_says(shop):
    shop.create_job("j", T, {"table": "mart.copy", "columns": {"v": {"name": "Label", "type": "text"}}})
    rows = passes(shop)
    assert details(rows, "column")[:2] == ["id integer -> id integer", "v character varying(5) -> Label text"]
    assert {(row.source_table, row.target) for row in rows if row.kind == "ddl"} == {("t", "mart.copy")}

    shape = """SELECT attname, atttypid, atttypmod, attnotnull, indisprimary FROM pg_attribute
               LEFT JOIN pg_index ON indrelid = attrelid AND attnum = indkey[0]
               WHERE attrelid = 'mart.copy'::regclass ORDER BY attnum"""
    by_run = shop.sql(shape)
    shop.sql(";".join(["DROP SCHEMA mart CASCADE", *details(rows, "ddl")]))
    assert shop.sql(shape) == by_run


def test_a_changed_source_shows_its_alteration(shop):
    shop.create_job("j", T, COPY)
    shop.run("j")
    shop.sql("ALTER TABLE t ADD n int, ALTER id TYPE bigint")
    assert details(passes(shop), "ddl") == ["ALTER TABLE public.copy ALTER COLUMN id TYPE bigint, ADD COLUMN n integer"]
    assert details(passes(shop), "ddl") == []


@pytest.mark.parametrize(
    ("setup", "source", "sink", "kind", "text"),
    [
        ("DROP TABLE t", T, COPY, "source", "does not exist"),
        ("", T | {"where": "nope > 0"}, COPY, "source", "nope"),
        ("", T | {"replication": {"type": "incremental", "column": "at", "initial_value": "x"}}, COPY, "source", "x"),
        ("ALTER TABLE t DROP id", T | {"replication": {"type": "incremental"}}, COPY, "source", "needs a key"),
        ("CREATE TABLE copy AS TABLE t", T, COPY, "target", "has rows"),
        ("", T, T | {"mode": "append"}, "target", "its own target"),
        ("CREATE TABLE copy (LIKE t, x int NOT NULL)", T, COPY, "column", "NOT NULL"),
        ("ALTER TABLE t ADD doc json", T | {"key": ["doc"]}, COPY, "column", "no ordering"),
        ("", {"query": "SELECT ROW(1) r"}, COPY, "column", "pseudo-type"),
        ("", T, COPY | {"columns": {"v": {"type": "nope"}}}, "column", "nope"),
        ("CREATE DOMAIN d AS int NOT NULL; CREATE TABLE copy (LIKE t, x d)", T, COPY, "column", "Domain d"),
        (PUBLISHED, T, COPY | {"mode": "replace"}, "target", "replica identity"),
        ("", T, {"path": "/dev/null/x"}, "rights", "Not a directory"),
    ],
)
def test_what_stops_a_run_is_an_error(shop, setup, source, sink, kind, text):
    shop.create_job("j", source, sink)
    shop.sql(setup or "SELECT")
    fails(shop, kind, text)


def test_rights_are_the_owners_and_each_remedy_works(shop):
    owner = shop.create_role()
    shop.connect(owner).create_job("j", T, [COPY, {"table": "mart.copy"}])
    shop.sql(f"ALTER ROLE {owner} NOLOGIN")
    shop.sql(fails(shop, "settings", "not permitted to log in").removeprefix("Use: "))

    errors = having(check(shop), "error")
    assert [(row.kind, row.target) for row in errors] == [("rights", None), ("rights", "copy"), ("rights", "mart.copy")]
    shop.sql(errors[1].remedy + errors[2].remedy)
    fails(shop, "rights", "table t")
    shop.sql(f"GRANT SELECT ON t TO {owner}")
    passes(shop)
    assert shop.connect(shop.create_role()).error("SELECT rivet_check('j')").sqlstate == "42501"
    assert shop.error("SELECT rivet_check(NULL)").sqlstate == "22004"


def test_cursors(shop):
    def warnings(source, **replication):
        shop.sql("SELECT rivet_drop_job(job) FROM rivet.jobs; DROP TABLE IF EXISTS copy")
        shop.create_job("j", source | {"replication": {"type": "incremental"} | replication}, COPY)
        return having(passes(shop), "warning")

    (unindexed,) = warnings(T, column="at")
    shop.sql(unindexed.remedy)
    assert warnings(T, column="AT") == []
    assert ["in the key" in row.detail for row in warnings(T, column="id")] == [True]
    assert ["never sent" in row.detail for row in warnings({"query": "TABLE t"}, column="at", lookback=0)] == [True]
    shop.sql("ALTER TABLE t ADD n int GENERATED ALWAYS AS IDENTITY (CACHE 9)")
    assert ["cached sequence" in row.detail for row in warnings(T, column="n")] == [True]


def test_a_temporary_target_is_refused(shop):
    shop.create_job("j", T, {"table": "pg_temp.copy"})
    assert "cannot be the target" in shop.value("SELECT detail FROM rivet_check('j') WHERE status = 'error'")


def test_it_reads_no_row(shop):
    shop.create_job("j", {"query": "SELECT 1 / (id - 1) AS x FROM t"}, COPY)
    assert having(check(shop), "error") == []


def test_one_table_or_sink_hides_no_other(shop):
    shop.sql("CREATE SCHEMA s; CREATE TABLE s.a (); CREATE TABLE s.b (id int); CREATE TABLE b_1 AS SELECT 1 id")
    shop.create_job("j", {"tables": ["s.*"]}, [{"table": "{table}_1"}, {"table": "{table}_2"}])
    rows = check(shop)
    assert [(row.source_table, row.target) for row in having(rows, "error")] == [("s.a", None), ("s.b", "b_1")]
    assert details(rows, "ddl") == ["CREATE TABLE public.b_2 (id integer)"]


def test_a_runs_warning_and_a_locked_table_are_warnings(shop):
    shop.sql("CREATE TABLE copy (LIKE t)")
    shop.create_job("j", T, COPY)
    assert "only while it is empty" in details(check(shop), "target", "warning")[0]
    assert shop.notices == []

    shop.set({"lock_timeout": "50ms"})
    shop.connect().sql("BEGIN; LOCK copy IN SHARE MODE")
    assert "locked" in details(check(shop), "target", "warning")[0]


def test_a_paused_job_is_checked(shop):
    shop.create_job("j", T, COPY)
    shop.sql("SELECT rivet_pause('j')")
    rows = check(shop)
    (paused,) = having(rows, "warning")
    assert details(rows, "ddl")
    shop.sql(paused.remedy)
    assert having(passes(shop), "warning") == []


def test_parquet_and_a_running_job_are_left_alone(shop):
    path = shop.cluster.make_directory() / "new"
    slow = {"query": "SELECT n, CASE n WHEN 2 THEN pg_advisory_lock(6)::text END x FROM generate_series(1, 2) n"}
    shop.create_job("j", slow, [{"path": str(path)}, COPY | {"mode": "replace"}])
    shop.sql("CREATE TABLE copy (n int, x text)")
    assert "n integer -> n INT32" in details(check(shop), "column")
    assert not path.exists()

    shop.sql("SELECT pg_advisory_lock(6)")
    run = shop.run_in_background("j")
    wait_until(lambda: shop.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory'"), what="the run")
    staged = sorted(path.rglob("*"))
    assert {row.status for row in shop.sql("SELECT * FROM rivet_check('j')")} == {"ok"}
    assert sorted(path.rglob("*")) == staged != []
    shop.sql("SELECT pg_advisory_unlock(6)")
    assert run.result().rows_written == 4


def test_cdc_names_the_settings_and_the_table_at_once(shop):
    shop.create_job("j", CDC | {"key": ["v"]}, COPY)
    assert "wal_level" in having(check(shop), "error")[0].remedy
    assert details(check(shop), "source", "error")


def test_cdc_slot_and_identity(cdc_db):
    cdc_db.sql(TABLE)
    cdc_db.create_job("j", CDC | {"key": ["v"]}, COPY)
    cdc_db.sql(fails(cdc_db, "source", "replica identity").removeprefix("Use: "))
    cdc_db.sql("""SELECT pg_create_physical_replication_slot('filler' || n, temporary => true)
                  FROM generate_series((SELECT count(*) + 1 FROM pg_replication_slots),
                                       current_setting('max_replication_slots')::int) n""")
    fails(cdc_db, "settings", "slots are in use")
    cdc_db.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name ~ '^filler'")
    passes(cdc_db)
    passes(cdc_db)
    cdc_db.sql(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = %s", [cdc_db.name]
    )
    assert "rivet_reset" in fails(cdc_db, "settings", "no longer has the changes")


@pytest.mark.parametrize(("method", "mode"), [("load", "changes"), ("write", "upsert"), ("insert_all", "changes")])
def test_bigquery_ddl(shop, google, method, mode):
    shop.create_job("j", BY_TIME, BQ | {"method": method, "mode": mode, "partition_by": "DATE(at)"})
    rows = passes(shop, *google)
    schema, table, *view = details(rows, "ddl")
    assert schema == "CREATE SCHEMA `test-project.shop`"
    assert table.endswith("`at` TIMESTAMP) PARTITION BY TIMESTAMP_TRUNC(`at`, DAY) CLUSTER BY `id`")
    assert "id integer -> id INT64" in details(rows, "column")
    if mode == "changes":
        assert view == [
            f"CREATE VIEW `test-project.shop.t` AS\n{google[0].table('shop', 't').resource['view']['query']}"
        ]

    shop.sql("ALTER TABLE t ADD n date")
    assert "ADD COLUMN `n` DATE" in details(passes(shop, *google), "ddl")[0]
    assert details(passes(shop, *google), "ddl") == []


def test_bigquery_permissions(shop, google):
    bigquery = google[0]

    def needs(permission):
        bigquery.denied = {permission}
        (error,) = having(check(shop, *google), "error")
        assert (error.kind, permission in error.detail + error.remedy) == ("rights", True)
        assert shop.run_error("j").sqlstate == "42501"
        bigquery.denied = set()

    shop.create_job("j", T, BQ | {"mode": "append"})
    for permission in ["datasets.create", "tables.get"]:
        needs(f"bigquery.{permission}")
    bigquery.create_table("shop", "other", {"id": "INT64"})
    for permission in ["tables.create", "jobs.create"]:
        needs(f"bigquery.{permission}")
    shop.create_job("j", T, BQ | {"mode": "append", "method": "insert_all"}, replace=True)
    needs("bigquery.tables.updateData")
    shop.sql("ALTER TABLE t ADD n int")
    needs("bigquery.tables.update")


def test_buckets(shop, google):
    shop.create_job("j", T, BQ)
    shop.sql("ALTER SERVER bq OPTIONS (ADD staging_uri 'gs://nope')")
    fails(shop, "rights", "does not exist", *google)
    shop.sql("ALTER SERVER bq OPTIONS (SET staging_uri 'gs://bucket/x')")
    google[1].read_only = True
    fails(shop, "rights", "storage.objects.create", *google)
    google[1].read_only = False
    passes(shop, *google)

    shop.sql("SELECT rivet_drop_job('j')")
    files = {"uris": "gs://bucket/in/*", "columns": [{"name": "id", "type": "INT64"}]}
    shop.create_job("j", files, BQ | {"table_id": "u"})
    fails(shop, "target", "No file matches", *google)


def test_bad_credentials_hide_nothing_else(shop, google, google_auth):
    shop.create_job("j", T | {"where": "nope"}, BQ | {"method": "write"})
    shop.sql("DROP USER MAPPING FOR CURRENT_USER SERVER bq")
    shop.create_user_mapping("bq", google_auth.mapping_options() | {"json": json.dumps(google_auth.forged_key())})
    google[2].stop()
    rows = check(shop, *google)
    assert [row.kind for row in having(rows, "error")] == ["source", "reachability", "credentials"]
    assert len(details(rows, "reachability")) == 1
    assert_no_secret(google_auth, str(rows))


def test_a_silent_service_is_asked_once(shop, google):
    shop.set({"rivet.network_timeout": "1s", "rivet.max_retries": 100})
    shop.sql("CREATE TABLE u (id int)")
    shop.create_job("j", {"tables": ["t", "u"]}, BQ | {"table_id": "{table}"})
    google[0].faults.add(Stall(), times=ALWAYS)
    rows = check(shop)
    assert [(row.target, row.kind) for row in having(rows, "error")] == [("server bq", "reachability")]
    assert [row.source_table for row in having(rows, "warning")] == ["t", "u"]
    assert len(google[0].requests) == 1


def test_zerobus(shop, zerobus):
    services = zerobus, zerobus.workspace
    zerobus.create_server(shop, "lake", warehouse_id="nope")
    shop.create_job("j", BY_TIME, LAKE | {"mode": "changes"})
    fails(shop, "rights", "warehouse nope", *services)
    shop.sql(f"ALTER SERVER lake OPTIONS (SET warehouse_id '{zerobus.workspace.warehouse_id}')")
    planned = details(passes(shop, *services), "ddl")
    shop.sql("ALTER TABLE t ADD n int")
    planned += details(passes(shop, *services), "ddl")
    assert planned == [statement.sql for statement in zerobus.workspace.statements] != []

    zerobus.sql("CREATE TABLE main.default.u (id INT, v STRING, `at` TIMESTAMP, n INT)")
    zerobus.workspace.denied.add("main.default.u")
    zerobus.sql(f"GRANT SELECT ON TABLE main.default.u TO `{zerobus.workspace.client_id}`")
    shop.sql("SELECT rivet_drop_job('j')")
    shop.create_job("j", BY_TIME, LAKE | {"table": "main.default.u"})
    assert "MODIFY" in fails(shop, "rights", "token to write", *services)
    zerobus.stop()
    assert details(check(shop), "reachability", "error")


@pytest.mark.parametrize("dialect", ["googlesql", "postgresql"])
def test_spanner_cursors_and_streams(db, spanner_emulator, dialect):
    columns = {
        "googlesql": "(id INT64, n INT64, ts TIMESTAMP OPTIONS (allow_commit_timestamp = true)) PRIMARY KEY (id)",
        "postgresql": "(id bigint PRIMARY KEY, n bigint, ts spanner.commit_timestamp)",
    }
    ddl = [f"CREATE TABLE t {columns[dialect]}", "CREATE INDEX by_ts ON t (ts)", "CREATE CHANGE STREAM feed FOR t(n)"]
    server = spanner_emulator.create_database(*ddl, dialect=dialect).create_server(db)

    def define(replication, **keys):
        db.sql("SELECT rivet_drop_job(job) FROM rivet.jobs; DROP TABLE IF EXISTS copy")
        db.create_job("j", T | {"server": server, "replication": replication} | keys, COPY)

    define({"type": "incremental", "column": "ts"})
    assert having(passes(db), "warning") == []
    define({"type": "incremental", "column": "n", "initial_value": 0})
    unordered, unindexed = details(passes(db), "cursor", "warning")
    assert ("commit order" in unordered, "No index" in unindexed) == (True, True)
    define({"type": "cdc", "change_stream": "feed"})
    fails(db, "source", 'does not watch column "ts"')
    define({"type": "cdc", "change_stream": "feed"}, select=["id", "n"])
    passes(db)
    passes(db)


def test_spanner_is_only_asked_to_plan(db, spanner):
    spanner.create_table("Items", {"id": "INT64 NOT NULL"}, key=["id"]).upsert([(1,)])
    db.create_job("j", {"server": spanner.create_server(db, "s"), "tables": ["Items"]}, {"table": "{table}"})
    rows = check(db, spanner)
    assert (having(rows, "error"), details(rows, "column")) == ([], ["id bigint -> id bigint"])
    assert {call.message.query_mode for call in spanner.calls("ExecuteStreamingSql") if b"`Items`" in call.body} == {1}
    spanner.stop()
    assert [row.kind for row in having(check(db), "error")] == ["reachability"]


def test_schedules(installation, bigquery):
    settings = {
        "shared_preload_libraries": "rivet,pg_cron",
        "cron.launch_active_jobs": "off",
        "cron.database_name": "d",
    }
    with Cluster(installation, SHORT_NETWORK_SETTINGS | settings) as cluster, cluster.create_database("d") as db:
        db.sql(f"{TABLE}; CREATE EXTENSION pg_cron")
        bigquery.create_server(db, "bq")

        def schedule(options=None, **keys):
            db.sql("BEGIN")
            db.create_job("j", T, BQ | keys, options, replace=True)
            db.sql("SELECT rivet_pause('j'); COMMIT")
            return db.row("SELECT * FROM rivet_check('j') WHERE detail LIKE 'The job runs%'")

        assert (schedule({"every": "57s"}).status, schedule({"every": "58s"}).status) == ("warning", "ok")
        assert schedule({"every": "5s"}, method="write").status == "ok"
        for number, (when, job) in enumerate([("* * * * *", "j"), ("@hourly", "j"), ("* * * * *", "jj")]):
            db.sql("SELECT cron.schedule(%s, %s, %s)", [str(number), when, f"SELECT rivet_run('{job}')"])
        assert schedule()[3:5] == ("ok", "The job runs at most 1464 times a day.")
        db.sql("SELECT cron.schedule('3', '0,10-40/5 */2 * * *', $$SELECT rivet_start('j')$$)")
        assert "1560 times" in schedule().detail
        assert "58 seconds" in schedule().remedy

        schedule({"every": "1h"})
        db.sql("ALTER SYSTEM SET shared_preload_libraries = pg_cron")
        cluster.restart()
        db.reconnect()
        assert "shared_preload_libraries" in details(check(db), "settings", "error")[0]
