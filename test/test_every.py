"""Jobs that the launcher starts: at an interval, or continuously."""

import time
from itertools import pairwise
from pathlib import Path

import pytest

from conftest import SHORT_NETWORK_SETTINGS, check_log
from harness import Cluster, bigquery_job, zerobus_job
from harness.parquet_dataset import Dataset
from harness.process import wait_until

PRELOAD = {"shared_preload_libraries": "rivet", "max_worker_processes": 8, "autovacuum": "off"}
CDC = {"table": "t", "replication": {"type": "cdc"}}
COPY = {"table": "copy"}
CONTINUOUS = {"every": "continuous"}
HOURLY = {"every": "1 hour"}


@pytest.fixture(scope="module")
def preloaded(installation):
    with Cluster(installation, SHORT_NETWORK_SETTINGS | PRELOAD) as cluster:
        cluster.allow_cdc()
        yield cluster


@pytest.fixture
def empty(preloaded):
    with preloaded.create_database() as db:
        yield db
        db.reconnect()
        db.sql("SELECT rivet_drop_job(job) FROM rivet.jobs")
    preloaded.drop_database(db.name)
    check_log(preloaded)


@pytest.fixture
def shop(empty):
    return with_table(empty)


def with_table(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    return db


def await_copy(db, table="copy"):
    def is_equal():
        exists = db.value("SELECT to_regclass(%s)", [table])
        return exists and db.sql(f"SELECT id, v FROM {table} ORDER BY id") == db.sql("TABLE t ORDER BY id")

    wait_until(is_equal, what=f"{table} to equal t")


def statuses(db, job="j"):
    return db.column("SELECT status FROM rivet.runs WHERE job = %s ORDER BY number", [job])


def gaps(db, count):
    """The seconds between the starts of the first runs."""
    wait_until(lambda: len(statuses(db)) >= count)
    starts = db.column("SELECT started_at FROM rivet.runs ORDER BY number LIMIT %s", [count])
    return [(later - earlier).total_seconds() for earlier, later in pairwise(starts)]


def workers(db, kind):
    return db.column("SELECT pid FROM pg_stat_activity WHERE backend_type = %s", [f"rivet {kind}"])


def await_stillness(read, seconds=1.2):
    def is_still():
        before = read()
        time.sleep(seconds)
        return read() == before

    wait_until(is_still, timeout=15, what="nothing to happen")


def test_without_the_launcher_the_error_says_how_to_get_it(db):
    error = db.create_job_error("j", {"table": "t"}, COPY, HOURLY)
    assert error.sqlstate == "55000"
    assert "ALTER SYSTEM SET shared_preload_libraries = 'rivet';" in error.hint


def test_bad_values_are_refused(db):
    for every, advice in [
        ("*/5 * * * *", "pg_cron"),
        ("0 3 1 1 0", "pg_cron"),
        ("@daily", "pg_cron"),
        ("continous", '"continuous"'),
        (0, "less than a second"),
        ("-5s", "out of range"),
        (" Continuous ", "Only a cdc job"),
    ]:
        assert advice in db.create_job_error("j", {"table": "t"}, COPY, {"every": every}).text


def test_an_interval_job_starts_at_the_commit_and_repeats(shop):
    shop.sql("BEGIN")
    shop.create_job("undone", {"table": "t"}, {"table": "never"}, {"every": 1})
    shop.sql("ROLLBACK")
    shop.create_job("j", {"table": "t"}, COPY, {"Every": "1s"})
    assert min(gaps(shop, 3)) > 0.5
    assert statuses(shop)[:2] == ["succeeded"] * 2
    assert shop.value("SELECT to_regclass('never')") is None

    shop.create_job("j", {"table": "t"}, COPY, replace=True)
    runs = len(statuses(shop))
    time.sleep(1.2)
    assert len(statuses(shop)) == runs


def test_failures_are_retried_ever_more_slowly_and_at_once_after_a_change(empty):
    empty.create_job("j", {"table": "t"}, COPY, HOURLY)
    first, second = gaps(empty, 3)
    assert first >= 1
    assert second >= 2
    assert statuses(empty)[:2] == ["failed"] * 2

    with_table(empty).create_job("j", {"table": "t"}, COPY, HOURLY)
    wait_until(lambda: "succeeded" in statuses(empty), timeout=3)


def test_between_runs_nothing_is_connected_and_the_launcher_sleeps(preloaded):
    with with_table(preloaded.create_database()) as db:
        db.create_job("j", {"table": "t"}, COPY, HOURLY)
        wait_until(lambda: statuses(db) == ["succeeded"])
    with preloaded.connect() as admin:
        admin.sql(f"CREATE DATABASE twin TEMPLATE {db.name}")
        admin.sql("DROP DATABASE twin")
        admin.sql(f"DROP DATABASE {db.name}")
        (launcher,) = workers(admin, "launcher")
        await_stillness(Path(f"/proc/{launcher}/schedstat").read_text)


def test_continuous_jobs_keep_one_run_and_come_to_rest(shop):
    shop.create_job("j", CDC, COPY, CONTINUOUS)
    await_copy(shop)
    shop.create_job("next", CDC | {"table": "copy"}, {"table": "second"}, CONTINUOUS)
    await_copy(shop, "second")
    for change in ["INSERT INTO t VALUES (2, 'b')", "UPDATE t SET v = 'c' WHERE id = 2", "DELETE FROM t WHERE id = 1"]:
        shop.sql(change)
        await_copy(shop, "second")

    wait_until(lambda: shop.last_run("j").rows_written == 4)
    assert statuses(shop) == ["running"]
    await_stillness(lambda: shop.value("SELECT pg_snapshot_xmax(pg_current_snapshot())::text"))


def test_a_continuous_job_makes_way_for_each_function(shop):
    def restarts_after(action):
        before = shop.last_run("j").number
        action()
        wait_until(lambda: (run := shop.last_run("j")).number > before and run.status == "running")
        shop.sql("INSERT INTO t SELECT max(id) + 1 FROM t")
        await_copy(shop)

    shop.create_job("j", CDC, COPY, CONTINUOUS)
    await_copy(shop)
    restarts_after(lambda: shop.run("j"))
    assert statuses(shop) == ["cancelled", "succeeded", "running"]
    restarts_after(lambda: shop.create_job("j", CDC, COPY, CONTINUOUS | {"timeout": "1 min"}, replace=True))
    restarts_after(lambda: shop.sql("BEGIN; SELECT rivet_drop_job('j'); ROLLBACK"))
    restarts_after(lambda: shop.sql("DELETE FROM copy; SELECT rivet_reset('j')"))

    shop.sql("SELECT rivet_drop_job('j')")
    assert workers(shop, "continuous run") == []
    assert shop.sql("TABLE pg_replication_slots") == []


def test_a_continuous_job_can_be_paused_and_cancelled(shop):
    shop.create_job("j", CDC, COPY, CONTINUOUS)
    await_copy(shop)
    assert "continuous" in shop.error("SELECT rivet_wait('j')").message
    shop.sql("SELECT rivet_pause('j')")
    assert (statuses(shop), workers(shop, "continuous run")) == (["cancelled"], [])

    shop.sql("INSERT INTO t VALUES (2, 'b')")
    shop.create_job("later", {"table": "t"}, {"table": "second"}, HOURLY)
    await_copy(shop, "second")
    assert (shop.run("j").status, statuses(shop)) == ("skipped", ["cancelled"])
    shop.sql("SELECT rivet_resume('j')")
    await_copy(shop)

    assert shop.value("SELECT rivet_cancel('j')")
    assert shop.notices[-1] == 'job "j" has "every", and will start again'
    wait_until(lambda: statuses(shop) == ["cancelled", "cancelled", "running"])


def test_a_copy_of_an_interval_job_waits_to_be_resumed(shop, preloaded):
    shop.create_job("j", {"table": "t"}, COPY, {"every": "1s"})
    await_copy(shop)
    shop.sql("SELECT rivet_pause('j')")
    shop.sql(f"CREATE DATABASE staging TEMPLATE {shop.name}")
    with preloaded.connect("staging") as staging:
        before = statuses(staging)
        staging.sql("INSERT INTO t VALUES (2, 'b')")
        staging.create_job("later", {"table": "t"}, {"table": "second"}, HOURLY)
        await_copy(staging, "second")
        assert statuses(staging) == before
        staging.sql("SELECT rivet_resume('j')")
        await_copy(staging)
    preloaded.drop_database("staging")


def test_jobs_go_on_after_a_restart_and_a_promotion(shop, preloaded):
    shop.create_job("j", CDC, COPY, CONTINUOUS)
    shop.create_job("hourly", {"table": "t"}, {"table": "second"}, HOURLY)
    await_copy(shop)
    wait_until(lambda: statuses(shop, "hourly") == ["succeeded"])

    preloaded.stop("fast", timeout=5)
    (preloaded.data / "standby.signal").touch()
    preloaded.start()
    shop.reconnect()
    assert statuses(shop) == ["cancelled"]
    assert workers(shop, "launcher") == []

    shop.sql("SELECT pg_promote()")
    shop.sql("INSERT INTO t VALUES (2, 'b')")
    await_copy(shop)
    assert statuses(shop, "hourly") == ["succeeded"]


def test_workers_are_left_for_others(shop):
    for number in range(3):
        shop.create_job(f"c{number}", CDC, {"table": f"copy{number}"}, CONTINUOUS)
    error = shop.create_job_error("j", CDC, COPY, CONTINUOUS)
    assert "ALTER SYSTEM SET max_worker_processes = 10;" in error.hint
    await_copy(shop, "copy2")

    for number in range(4):
        slow = {"query": "SELECT 1 AS id FROM pg_sleep(0.1)"}
        shop.create_job(f"i{number}", slow, {"table": f"slow{number}"}, HOURLY)
    wait_until(lambda: statuses(shop, "i3") == ["succeeded"])
    spans = shop.sql("SELECT started_at, duration FROM rivet.runs WHERE job LIKE 'i%' ORDER BY 1")
    assert len(spans) == 4
    assert all(later.started_at - span.started_at > span.duration / 2 for span, later in pairwise(spans))


def test_bigquery_is_streamed_to_at_a_pace(shop, bigquery):
    bigquery.create_server(shop, "bigquery")
    shop.create_job("j", CDC, bigquery_job.insert_all(method=None, mode=None), CONTINUOUS)
    wait_until(lambda: shop.bookmark("j"))
    began = time.monotonic()
    shop.sql("INSERT INTO t VALUES (2, 'b')")
    wait_until(lambda: len(bigquery.table("shop", "t__changes").rows) == 2)
    assert time.monotonic() - began > 0.3
    assert shop.last_run("j").rows_landed in (None, 0)


def test_parquet_gets_no_file_for_each_commit(shop):
    dataset = Dataset(shop)
    shop.create_job("j", CDC, {"path": str(dataset.path)}, CONTINUOUS)
    wait_until(dataset.files)
    shop.sql("INSERT INTO t VALUES (2, 'b')")
    time.sleep(0.5)
    assert dataset.ids() == [1]
    shop.run("j")
    assert dataset.ids() == [1, 2]


def test_a_change_stream_is_followed(empty, spanner_emulator):
    spanner = spanner_emulator.create_database(
        "CREATE TABLE T (id INT64, v STRING(MAX)) PRIMARY KEY (id)", "CREATE CHANGE STREAM changes FOR T"
    )
    replication = {"type": "cdc", "change_stream": "changes"}
    source = {"server": spanner.create_server(empty), "table": "T", "replication": replication}
    empty.create_job("j", source, COPY, CONTINUOUS)
    wait_until(lambda: empty.bookmark("j"))
    spanner.write("T", [{"id": 1, "v": "a"}])
    wait_until(lambda: empty.sql("SELECT id, v FROM copy") == [(1, "a")])
    assert statuses(empty) == ["running"]


def test_zerobus_gets_each_change_on_the_same_tokens(empty, zerobus):
    zerobus_job.connect(empty, zerobus, rows=1)
    empty.create_job("j", CDC, zerobus_job.sink(mode=None), CONTINUOUS)
    wait_until(lambda: empty.bookmark("j"))
    for count in (2, 3):
        zerobus_job.add_rows(empty, 1)
        wait_until(lambda count=count: zerobus_job.current(zerobus) == zerobus_job.upto(count))
    assert statuses(empty) == ["running"]
    assert len(zerobus.workspace.tokens) == 2


def test_a_continuous_job_follows_spanner(empty, spanner):
    table = spanner.create_table("T", {"id": "INT64", "v": "STRING(MAX)"}, key=["id"])
    spanner.create_change_stream("feed")
    spanner.create_server(empty, "shop")
    source = {"server": "shop", "table": "T", "replication": {"type": "cdc", "change_stream": "feed"}}
    empty.create_job("j", source, COPY, CONTINUOUS)
    wait_until(lambda: empty.bookmark("j"))
    for value in "ab":
        table.upsert([(1, value)])
        wait_until(lambda value=value: empty.sql("TABLE copy") == [(1, value)])
    assert (statuses(empty), len(spanner.calls("CreateSession"))) == (["running"], 1)


# Drops


def follow_as_new_role(db):
    role = db.create_role(attributes="LOGIN REPLICATION")
    db.sql(f"GRANT SELECT ON t TO PUBLIC; GRANT CREATE ON SCHEMA public TO PUBLIC; SET ROLE {role}")
    db.create_job("j", CDC, COPY, CONTINUOUS)
    db.sql("RESET ROLE")
    await_copy(db)
    return role


def test_a_continuous_run_passes_to_the_new_owner(shop):
    old, new = follow_as_new_role(shop), shop.create_role(attributes="LOGIN REPLICATION")
    shop.sql(f"REASSIGN OWNED BY {old} TO {new}; DROP ROLE {old}")
    users = "SELECT usename FROM pg_stat_activity WHERE backend_type = 'rivet continuous run'"
    wait_until(lambda: shop.column(users) == [new])
    shop.sql("INSERT INTO t VALUES (2)")
    await_copy(shop)


def test_a_continuous_run_outlives_a_rollback_but_not_the_extension(shop):
    follow_as_new_role(shop)
    shop.sql("BEGIN; DROP EXTENSION rivet; ROLLBACK; INSERT INTO t VALUES (2)")
    await_copy(shop)
    shop.sql("DROP EXTENSION rivet")
    assert (workers(shop, "continuous run"), shop.sql("TABLE pg_replication_slots")) == ([], [])
    shop.sql("CREATE EXTENSION rivet")


def test_a_continuous_run_gives_way_to_drop_database(preloaded):
    with with_table(preloaded.create_database()) as db:
        role = follow_as_new_role(db)
    with preloaded.connect(user=role) as stranger, preloaded.connect() as admin:
        before = workers(admin, "continuous run")
        assert stranger.error(f"DROP DATABASE {db.name}").sqlstate == "42501"
        assert workers(admin, "continuous run") == before
        admin.sql(f"DROP DATABASE {db.name}")
        assert (workers(admin, "continuous run"), admin.sql("TABLE pg_replication_slots")) == ([], [])
