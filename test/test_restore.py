"""Jobs in a dump or a copied database: whole, paused, and harmless to the original."""

import itertools
from contextlib import ExitStack

import pytest

from cloud.faults import ALWAYS, Fail
from conftest import SHORT_NETWORK_SETTINGS, check_log
from harness import Cluster
from harness.bigquery_job import define_load, incremental, stored
from harness.parquet_dataset import Dataset
from harness.process import run

BY_SNAPSHOT = {"table": "t", "replication": {"type": "incremental", "column": "id"}}
BY_CURSOR = {"query": "TABLE t", "replication": {"type": "incremental", "column": "id", "lookback": 0}}
CDC = {"table": "t", "replication": {"type": "cdc"}}
JOBS = {
    "full": ({"table": "t"}, None),
    "upsert": (BY_SNAPSHOT, None),
    "append": (BY_SNAPSHOT, "append"),
    "cursor": (BY_CURSOR, None),
    "cdc": (CDC, None),
}
NAMES = (f"staging_{number}" for number in itertools.count())


def client(db, program, *arguments, **options):
    return run([db.cluster.bindir / program, f"--dbname={db.conninfo}", *arguments], **options)


def load_script(db, script, *options):
    client(db, "psql", "--no-psqlrc", "--quiet", *options, input=script)


@pytest.fixture
def make_staging(cdc_cluster):
    """make_staging(template="template0") makes a database beside `cdc_db`."""
    with ExitStack() as stack:

        def make(template="template0"):
            name = next(NAMES)
            with cdc_cluster.connect() as admin:
                admin.sql(f"CREATE DATABASE {name} TEMPLATE {template}")
            stack.callback(cdc_cluster.drop_database, name)
            return stack.enter_context(cdc_cluster.connect(name))

        yield make


@pytest.fixture
def copy_of(installation, make_staging, tmp_path):
    """copy_of(db, way) returns a session in a copy of the database."""

    def plain(db, *options):
        staging = make_staging()
        load_script(staging, client(db, "pg_dump", *options), "--set=ON_ERROR_STOP=1")
        return staging

    def custom(db, into=None, *options):
        into = into or make_staging()
        client(db, "pg_dump", "--format=custom", f"--file={tmp_path / 'dump'}")
        client(into, "pg_restore", "--jobs=4", "--exit-on-error", *options, tmp_path / "dump")
        return into

    def template(db):
        db.close()
        staging = make_staging(db.name)
        db.reconnect()
        return staging

    def other_cluster(db):
        cluster = stack.enter_context(Cluster(installation, SHORT_NETWORK_SETTINGS))
        stack.callback(check_log, cluster)
        cluster.allow_cdc()
        with cluster.connect() as admin:
            load_script(admin, client(db, "pg_dumpall", "--exclude-database=template*"))
        return stack.enter_context(cluster.connect(db.name))

    def in_place(db):
        return custom(db, db, "--clean")

    ways = {way.__name__: way for way in (plain, custom, template, other_cluster, in_place)}
    with ExitStack() as stack:
        yield lambda db, way="plain", *options: ways[way](db, *options)


def catalog(db):
    jobs = db.sql("SELECT job, owner, source, sink, options, search_path, created_at FROM rivet.jobs ORDER BY 1")
    return [jobs, *(db.sql(f"TABLE rivet.{table} ORDER BY 1, 2, 3") for table in ("bookmarks", "targets", "intents"))]


def ids(db, table):
    return db.column(f"SELECT id FROM {table} ORDER BY id")


@pytest.mark.parametrize("way", ["plain", "custom", "template", "other_cluster", "in_place"])
def test_jobs_come_back_whole_and_paused_and_then_go_on(cdc_db, copy_of, way):
    owner = cdc_db.connect(cdc_db.create_role(attributes="LOGIN REPLICATION"))
    cdc_db.sql(f"GRANT CREATE ON SCHEMA public TO {owner.user}")
    owner.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    for job, (source, mode) in JOBS.items():
        owner.create_job(job, source, {"table": f"by_{job}", "mode": mode})
        owner.run(job)
    owner.sql("INSERT INTO t VALUES (2)")
    original = catalog(cdc_db)

    staging = copy_of(cdc_db, way).connect(owner.user)
    assert catalog(staging) == original
    assert staging.column("SELECT paused FROM rivet.jobs") == [True] * len(JOBS)
    assert {staging.run(job).status for job in JOBS} == {"skipped"}

    staging.notices.clear()
    staging.sql("SELECT rivet_resume(job) FROM rivet.pauses WHERE restored")
    assert staging.notices == ['job "cdc" needs a reset before it can run']
    assert "rivet_reset" in staging.run_error("cdc").hint
    staging.sql("SELECT rivet_reset('cdc')")
    if way != "template":
        assert "rivet_set_bookmark" in staging.run_error("append").hint
        staging.sql("SELECT rivet_set_bookmark('append', 1)")
    for job in JOBS:
        assert (staging.run(job).status, ids(staging, f"by_{job}")) == ("succeeded", [1, 2])

    staging.sql("SELECT rivet_drop_job(job) FROM rivet.jobs")
    if way != "in_place":
        assert (cdc_db.run("cdc").rows_read, ids(cdc_db, "by_cdc")) == (1, [1, 2])


def test_the_tables_can_be_restored_in_any_order(cdc_db, make_staging):
    """As pg_restore --jobs may do."""
    cdc_db.sql("CREATE TABLE t AS SELECT 1 AS id")
    cdc_db.create_job("j", BY_CURSOR, {"table": "copy"})
    cdc_db.run("j")
    staging = make_staging()
    for part in ("--exclude-table-data=rivet.definitions", "--table=rivet.definitions"):
        load_script(staging, client(cdc_db, "pg_dump", part), "--set=ON_ERROR_STOP=1")
    assert catalog(staging) == catalog(cdc_db)


def test_a_table_that_took_the_targets_place_is_not_emptied_after_a_restore(cdc_db, copy_of):
    cdc_db.create_job("j", {"query": "SELECT 1 AS id"}, {"table": "copy"})
    cdc_db.run("j")
    cdc_db.sql("DROP TABLE copy; CREATE TABLE copy AS SELECT 7 AS id")
    staging = copy_of(cdc_db)
    staging.sql("SELECT rivet_resume('j')")
    assert "did not create it" in staging.run_error("j").message


def test_a_job_with_an_outside_target_goes_on_with_a_warning(cdc_db, copy_of, spanner):
    table = spanner.create_table("T", {"id": "INT64"}, key=["id"])
    spanner.create_change_stream("feed")
    source = {"server": spanner.create_server(cdc_db, "shop"), "table": "T"}
    dataset = Dataset(cdc_db)
    dataset.define(source | {"replication": {"type": "incremental", "column": "id"}}, mode="append")
    cdc_db.create_job("cdc", source | {"replication": {"type": "cdc", "change_stream": "feed"}}, {"table": "copy"})
    table.upsert([(1,)])
    cdc_db.sql("SELECT rivet_run(job) FROM rivet.jobs")
    table.upsert([(2,)])

    staging = copy_of(cdc_db)
    staging.sql("SELECT rivet_resume(job) FROM rivet.jobs")
    assert staging.notices == ['job "j" goes on from the bookmarks that were restored']
    assert (staging.run("j").rows_written, dataset.ids()) == (1, [1, 2])
    assert (staging.run("cdc").rows_written, ids(staging, "copy")) == (1, [1, 2])


def test_a_copy_leaves_an_open_commit_to_the_original(cdc_db, copy_of, bigquery):
    bigquery.create_server(cdc_db, "bigquery")
    cdc_db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    define_load(cdc_db, incremental("id"), mode="append")
    bigquery.faults.add(Fail(503), on="jobs.get", times=ALWAYS)
    cdc_db.run_error("j")
    bigquery.faults.clear()
    staging = copy_of(cdc_db)
    calls = len(bigquery.requests)

    elsewhere = """SELECT rivet_create_job('j', '{"table": "t"}', '{"table": "copy"}', replace => true)"""
    assert "rivet_reset" in staging.error(elsewhere).hint
    for change, intents in {
        """SELECT rivet_create_job(job, source, sink, '{"timeout": "1h"}', true) FROM rivet.jobs""": 1,
        "SELECT rivet_pause('j'); SELECT rivet_drop_job('j')": 0,
        "DROP SERVER bigquery CASCADE": 0,
        "SELECT rivet_set_bookmark('j', 1)": 0,
        f"SELECT rivet_reset('j'); {elsewhere}": 0,
    }.items():
        staging.sql(f"BEGIN; {change}")
        assert len(staging.sql("TABLE rivet.intents")) == intents
        staging.sql("ROLLBACK")
    assert len(bigquery.requests) == calls

    staging.sql("SELECT rivet_resume('j')")
    staging.run_error("j")  # Its snapshot is void, but the commit is settled first.
    assert (staging.sql("TABLE rivet.intents"), staging.bookmark("j")) == ([], "1")
    cdc_db.run("j")
    assert stored(bigquery, "id") == [1]


def test_an_ordinary_role_dumps_its_own_jobs(cdc_db, make_staging):
    owner, other = (cdc_db.connect(cdc_db.create_role()) for _ in range(2))
    for session in (owner, other):
        session.create_job(session.user, {"table": "t"}, {"table": "copy"})
    with pytest.raises(RuntimeError, match="row-level security"):
        client(owner, "pg_dump")

    staging = make_staging()
    load_script(staging, client(owner, "pg_dump", "--enable-row-security"), "--set=ON_ERROR_STOP=1")
    assert staging.sql("SELECT job, owner, paused FROM rivet.jobs") == [(owner.user, owner.user, True)]


@pytest.mark.parametrize("statement", ["DROP SERVER shop CASCADE", "ALTER SERVER shop RENAME TO store"])
def test_a_restored_job_depends_on_its_server(cdc_db, copy_of, statement):
    cdc_db.create_server("shop", "rivet_spanner", {"project_id": "p", "instance": "i", "database": "d"})
    cdc_db.create_job("j", {"server": "shop", "table": "T"}, {"table": "copy"})
    staging = copy_of(cdc_db)
    assert "rivet_job.j()" in staging.error("DROP SERVER shop").detail
    staging.sql(statement)
    assert staging.column("SELECT source->>'server' FROM rivet.jobs") == ([] if "DROP" in statement else ["store"])
