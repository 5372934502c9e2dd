"""A table whose partitions are on two other servers, through postgres_fdw, as a source and as a target."""

from contextlib import ExitStack

import pytest

from harness import Cluster
from harness.postgres_sink import copy, define, rows

SRC = {"table": "src"}
INCREMENTAL = SRC | {"key": ["id"], "replication": {"type": "incremental", "column": "changed"}}
COLUMNS = "id int NOT NULL, v text, changed bigint"


@pytest.fixture(scope="module")
def shard_clusters(installation):
    with Cluster(installation) as first, Cluster(installation) as second:
        yield first, second


@pytest.fixture
def shards(db, shard_clusters):
    """A session on each of the two servers, which `db` knows as shard_0 and shard_1."""
    db.sql("CREATE EXTENSION postgres_fdw")
    with ExitStack() as stack:
        sessions = [stack.enter_context(cluster.create_database()) for cluster in shard_clusters]
        for n, shard in enumerate(sessions):
            options = {"host": shard.cluster.host, "port": shard.cluster.port, "dbname": shard.name}
            options |= {"async_capable": True, "batch_size": 1000, "fetch_size": 10000}
            db.create_server(f"shard_{n}", "postgres_fdw", options, {"user": shard.user})
        yield sessions


def create_tables(db, shards, sharded):
    """`sharded` has its even keys on the first shard and the odd ones on the second. The other table is local."""
    db.sql(f"CREATE TABLE {'dst' if sharded == 'src' else 'src'} ({COLUMNS}, PRIMARY KEY (id))")
    db.sql(f"CREATE TABLE {sharded} ({COLUMNS}) PARTITION BY LIST ((id % 2))")
    for n, shard in enumerate(shards):
        shard.sql(f"CREATE TABLE part_{n} ({COLUMNS}, PRIMARY KEY (id))")
        db.sql(f"CREATE FOREIGN TABLE part_{n} PARTITION OF {sharded} FOR VALUES IN ({n}) SERVER shard_{n}")
    db.sql("INSERT INTO src SELECT i, 'v' || i, i FROM generate_series(1, 20) i")


def assert_equal(db):
    assert rows(db) == db.sql("SELECT id, v FROM src ORDER BY id")


@pytest.mark.parametrize("sharded", ["src", "dst"])
@pytest.mark.parametrize("key", [None, ["id"]])
def test_replace(db, shards, sharded, key):
    create_tables(db, shards, sharded)
    assert copy(db, SRC | {"key": key}, mode="replace").rows_written == 20
    assert [shard.value(f"SELECT count(*) FROM part_{n}") for n, shard in enumerate(shards)] == [10, 10]
    db.sql("UPDATE src SET v = NULL WHERE id < 3; DELETE FROM src WHERE id > 18; INSERT INTO src VALUES (31), (32)")
    db.run("j")
    assert_equal(db)


@pytest.mark.parametrize("mode", ["upsert", "append"])
def test_incremental_into_shards(db, shards, mode):
    create_tables(db, shards, "dst")
    assert copy(db, INCREMENTAL, mode=mode).rows_written == 20
    change = "UPDATE src SET v = 'new', changed = 20 + id WHERE id < 3"
    db.sql(change if mode == "upsert" else "INSERT INTO src VALUES (21, 'a', 21), (22, 'b', 22)")
    db.sql("INSERT INTO src VALUES (23, 'c', 23)")
    assert [db.run("j").rows_written for _ in range(2)] == [3, 0]
    assert_equal(db)


@pytest.mark.parametrize(("mode", "counts"), [("upsert", [21, 22, 0]), ("append", [0, 22, 0])])
def test_incremental_from_shards_gets_a_lesser_number_that_commits_later(db, shards, mode, counts):
    create_tables(db, shards, "src")
    shards[0].sql("BEGIN; INSERT INTO part_0 VALUES (22, 'late', 21)")
    shards[1].sql("INSERT INTO part_1 VALUES (21, 'early', 22)")
    first = copy(db, INCREMENTAL, mode=mode)
    shards[0].sql("COMMIT")
    assert [run.rows_written for run in (first, db.run("j"), db.run("j"))] == counts
    assert_equal(db)


def test_row_that_a_shard_refuses_leaves_all_unchanged(db, shards):
    create_tables(db, shards, "dst")
    shards[1].sql("ALTER TABLE part_1 ADD CHECK (id <> 13)")
    define(db, SRC, mode="upsert")
    error = db.run_error("j")
    assert (error.sqlstate, rows(db)) == ("23514", [])
    assert "(id)=(13)" in error.detail


def fail_second_commit(shards):
    """Whichever shard commits last fails, since a deferred trigger there finds the other's rows."""
    for n, (shard, other) in enumerate([shards, shards[::-1]]):
        shard.sql(f"""
            CREATE EXTENSION dblink;
            CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $body$ BEGIN
                PERFORM FROM public.dblink($${other.conninfo}$$, 'SELECT id FROM part_{1 - n}') t (id int);
                IF FOUND THEN
                    RAISE 'disk on fire';
                END IF;
                RETURN NULL;
            END $body$;
            CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON part_{n} INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION fail()""")


@pytest.mark.parametrize(("mode", "count"), [("upsert", 20), ("append", 30)])
def test_failure_between_the_commits_loses_no_row(db, shards, mode, count):
    create_tables(db, shards, "dst")
    fail_second_commit(shards)
    define(db, INCREMENTAL, mode=mode)
    assert db.run_error("j").message == "disk on fire"
    assert (len(rows(db)), db.bookmark("j")) == (10, None)

    for n, shard in enumerate(shards):
        shard.sql(f"DROP FUNCTION fail CASCADE; ALTER TABLE part_{n} DROP CONSTRAINT part_{n}_pkey")
    db.run("j")
    assert (len(rows(db)), len(set(rows(db)))) == (count, 20)


def test_cdc_refuses_foreign_partitions(cdc_db):
    cdc_db.sql(f"""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{cdc_db.cluster.host}');
        CREATE TABLE src ({COLUMNS}) PARTITION BY LIST (id);
        CREATE FOREIGN TABLE part PARTITION OF src DEFAULT SERVER far""")
    define(cdc_db, SRC | {"key": ["id"], "replication": {"type": "cdc"}})
    assert "foreign" in cdc_db.run_error("j").detail
