"""Changes from this database's WAL: what arrives, and when a table is copied again."""

import pytest

CDC = {"table": "t", "replication": {"type": "cdc"}}
LOG = {"server": "bigquery", "dataset_id": "d", "table_id": "t", "method": "write"}


class Mirror:
    """The job "j", from the table t into both a local table and a change log on BigQuery."""

    def __init__(self, db, bigquery):
        self.db = db
        self.bigquery = bigquery
        bigquery.create_server(db, "bigquery")

    def start(self, ddl="CREATE TABLE t (id int PRIMARY KEY, v text)", **source):
        self.db.sql(ddl)
        self.db.create_job("j", CDC | source, [{"table": "copy"}, LOG])
        self.db.run("j")
        return self

    def after(self, sql, columns="id, v"):
        """Change the source, run, and return the rows on which both targets agree."""
        self.db.sql(sql)
        self.db.notices.clear()
        self.result = self.db.run("j")
        query = f"SELECT {columns} FROM %s ORDER BY {columns}"
        local = [tuple(row) for row in self.db.sql(query % "copy")]
        assert [tuple(row.values()) for row in self.bigquery.query(query % "d.t")] == local
        return local

    @property
    def copied_again(self):
        return any("is copied again" in notice for notice in self.db.notices)

    def log(self):
        return [row["__op"] for row in self.bigquery.query("SELECT __op FROM d.t__changes ORDER BY __pos, __seq")]


@pytest.fixture
def db(cdc_db):
    return cdc_db


@pytest.fixture
def mirror(db, bigquery):
    return Mirror(db, bigquery)


def test_copy_then_inserts_updates_and_deletes(mirror):
    mirror.start("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    changes = "INSERT INTO t VALUES (3, 'c'); UPDATE t SET v = NULL WHERE id = 1; DELETE FROM t WHERE id = 2"
    assert mirror.after(changes) == [(1, None), (3, "c")]
    assert (mirror.result.rows_read, mirror.copied_again) == (3, False)

    requests = len(mirror.bigquery.requests)
    assert mirror.db.run("j").rows_read == 0
    assert len(mirror.bigquery.requests) == requests


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_untouched_large_value(mirror, identity):
    mirror.start(f"""
        CREATE TABLE t (id int PRIMARY KEY, v text, doc text);
        ALTER TABLE t ALTER doc SET STORAGE EXTERNAL, REPLICA IDENTITY {identity}
    """)
    doc = "x" * 10000
    assert mirror.after(f"INSERT INTO t VALUES (1, 'a', '{doc}')", "v, doc") == [("a", doc)]
    assert mirror.after("UPDATE t SET v = 'b'", "v, doc") == [("b", doc)]
    assert mirror.after("UPDATE t SET v = 'c'; UPDATE t SET id = 2; UPDATE t SET id = 3", "id, doc") == [(3, doc)]
    assert mirror.after("UPDATE t SET doc = NULL", "v, doc") == [("c", None)]
    assert not mirror.copied_again


@pytest.mark.parametrize("key", ["id", "v, id"])
def test_key_changes(mirror, key):
    mirror.start(f"CREATE TABLE t (id int, v text, PRIMARY KEY ({key})); INSERT INTO t VALUES (1, 'a')")
    assert mirror.after("UPDATE t SET id = 2") == [(2, "a")]


def test_truncate_stands_in_its_place(mirror):
    mirror.start().after("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    assert mirror.after("INSERT INTO t VALUES (4, 'd'); TRUNCATE t; INSERT INTO t VALUES (3, 'c')") == [(3, "c")]
    assert (mirror.log()[-3:], mirror.copied_again) == (["insert", "truncate", "insert"], False)


def test_changes_to_one_key_in_one_transaction(mirror):
    assert mirror.start().after("""
        INSERT INTO t VALUES (1, 'a'); DELETE FROM t WHERE id = 1;
        INSERT INTO t VALUES (2, 'old'); DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (2, 'new')
    """) == [(2, "new")]
    assert mirror.bigquery.query("SELECT 1 FROM d.t__changes GROUP BY __pos, __seq HAVING COUNT(*) > 1") == []


def test_transaction_open_across_a_run_arrives_once(mirror):
    mirror.start()
    other = mirror.db.connect()
    other.sql("BEGIN; INSERT INTO t VALUES (1, 'slow'); SAVEPOINT s; INSERT INTO t VALUES (9, 'no'); ROLLBACK TO s")
    assert mirror.after("INSERT INTO t VALUES (2, 'quick')") == [(2, "quick")]
    other.sql("COMMIT")
    assert mirror.after("SELECT") == [(1, "slow"), (2, "quick")]
    assert mirror.log().count("insert") == 2


@pytest.mark.parametrize(("ending", "rows"), [("COMMIT", [(1, "late"), (2, "b")]), ("ROLLBACK", [(2, "b")])])
def test_prepared_transaction_counts_from_its_commit(mirror, ending, rows):
    mirror.start().db.sql("BEGIN; INSERT INTO t VALUES (1, 'late'); PREPARE TRANSACTION 'p'")
    assert mirror.after("INSERT INTO t VALUES (2, 'b')") == [(2, "b")]
    assert mirror.after(f"{ending} PREPARED 'p'") == rows


def test_rows_enter_and_leave_a_condition(mirror):
    mirror.start("CREATE TABLE t (id int PRIMARY KEY, v text, n int)", where="n > 0", select=["id", "v"])
    assert mirror.after("INSERT INTO t VALUES (1, 'a', 1), (2, 'b', -1)") == [(1, "a")]
    assert mirror.after("UPDATE t SET n = -n") == [(2, "b")]


PARTITIONED = """
    CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (0) TO (100);
    CREATE TABLE p2 (v text, gone int, id int NOT NULL); ALTER TABLE p2 DROP gone;
    ALTER TABLE t ATTACH PARTITION p2 FOR VALUES FROM (100) TO (200);
    CREATE TABLE p3 (LIKE t); INSERT INTO p3 VALUES (201, 'c');
    INSERT INTO t VALUES (1, 'a'), (101, 'b')
"""
A, B, C = (1, "a"), (101, "b"), (201, "c")


@pytest.mark.parametrize(
    ("change", "rows", "copied"),
    [
        ("INSERT INTO t VALUES (2, 'x'); INSERT INTO p2 VALUES ('y', 102)", [A, (2, "x"), B, (102, "y")], False),
        ("UPDATE t SET id = 150 WHERE id = 1", [B, (150, "a")], False),
        ("CREATE TABLE p4 PARTITION OF t DEFAULT; INSERT INTO t VALUES (201, 'c')", [A, B, C], False),
        ("TRUNCATE t", [], False),
        ("VACUUM FULL t", [A, B], False),
        ("TRUNCATE p1", [B], True),
        ("DROP TABLE p1", [B], True),
        ("ALTER TABLE t DETACH PARTITION p2", [A], True),
        ("ALTER TABLE t ATTACH PARTITION p3 DEFAULT", [A, B, C], True),
        ("ALTER TABLE t ALTER v TYPE text USING upper(v)", [(1, "A"), (101, "B")], True),
        (
            "ALTER TABLE t DETACH PARTITION p1; DELETE FROM p1; ALTER TABLE t ATTACH PARTITION p1 DEFAULT",
            [B],
            True,
        ),
    ],
)
def test_partitions(mirror, change, rows, copied):
    assert (mirror.start(PARTITIONED).after(change), mirror.copied_again) == (rows, copied)
    mirror.after("UPDATE t SET v = 'z'")
    assert (mirror.result.rows_read, mirror.copied_again) == (len(rows), False)


ONE_ROW = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')"


@pytest.mark.parametrize(
    ("change", "first", "copied"),
    [
        ("ALTER TABLE t ADD c int DEFAULT 7", 7, True),
        ("ALTER TABLE t ADD c int DEFAULT 7 + 0 * random()", 7, True),
        ("ALTER TABLE t ADD c int; ALTER TABLE t ALTER c SET DEFAULT 7", None, False),
    ],
)
def test_added_column(mirror, change, first, copied):
    mirror.start(ONE_ROW)
    assert mirror.after(f"{change}; INSERT INTO t VALUES (2, 'b')", "id, c") == [(1, first), (2, 7)]
    assert mirror.copied_again == copied


@pytest.mark.parametrize(
    "change",
    [
        "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (2, 'a')",
        "ALTER TABLE t SET UNLOGGED; UPDATE t SET id = 2; ALTER TABLE t SET LOGGED",
        "ALTER TABLE t REPLICA IDENTITY NOTHING; UPDATE t SET id = 2; ALTER TABLE t REPLICA IDENTITY DEFAULT",
        """ALTER TABLE t ALTER v SET NOT NULL; CREATE UNIQUE INDEX i ON t (v);
           ALTER TABLE t REPLICA IDENTITY USING INDEX i; UPDATE t SET id = 2;
           ALTER TABLE t REPLICA IDENTITY DEFAULT""",
    ],
)
def test_changes_that_the_wal_does_not_describe(mirror, change):
    assert (mirror.start(ONE_ROW).after(change), mirror.copied_again) == ([(2, "a")], True)


@pytest.mark.parametrize("run_between", [False, True])
def test_column_takes_the_name_of_a_dropped_one(mirror, run_between):
    mirror.start(ONE_ROW).db.sql("ALTER TABLE t DROP v")
    if run_between:
        mirror.db.run("j")
    assert mirror.after("ALTER TABLE t ADD v text") == [(1, None)]


def test_a_table_so_wide_that_its_bookmark_is_toasted(mirror):
    columns = mirror.db.value("SELECT string_agg('c' || md5(n::text) || ' int', ', ') FROM generate_series(1, 300) n")
    mirror.start(f"CREATE TABLE t (id int PRIMARY KEY, v text, {columns})")
    assert mirror.after("INSERT INTO t VALUES (1, 'a')") == [(1, "a")]


def test_another_primary_key(mirror):
    mirror.start(ONE_ROW).after("INSERT INTO t VALUES (2, 'b'); DELETE FROM t WHERE id = 1")
    assert mirror.after("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)") == [(2, "b")]
    assert mirror.after("UPDATE t SET id = 3") == [(3, "b")]


@pytest.mark.parametrize("column", ["mood", "mood[]"])
def test_renamed_enum_label(mirror, column):
    value = "'{sad}'" if column.endswith("]") else "'sad'"
    mirror.start(f"""
        CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, v text, m {column});
        INSERT INTO t VALUES (1, 'a', {value})
    """)
    mirror.after("ALTER TYPE mood ADD VALUE 'glad'")
    assert not mirror.copied_again
    mirror.after("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
    assert "blue" in mirror.bigquery.query("SELECT m FROM d.t")[0]["m"]


def test_transaction_larger_than_memory(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    db.create_job("j", CDC, {"table": "copy"})
    db.run("j")
    db.sql("INSERT INTO t SELECT i, repeat('x', 900) FROM generate_series(1, 40000) i; DELETE FROM t WHERE id % 4 = 0")
    assert db.run("j").rows_read == 50000
    assert db.row("SELECT count(*), sum(length(v)) FROM copy") == (30000, 27_000_000)


def test_failed_run_loses_no_change(mirror):
    mirror.start(ONE_ROW).db.sql("ALTER TABLE copy ADD CONSTRAINT fussy CHECK (id <> 2); UPDATE t SET id = 2")
    assert "fussy" in mirror.db.run_error("j").text
    assert mirror.after("ALTER TABLE copy DROP CONSTRAINT fussy") == [(2, "a")]
    assert not mirror.copied_again
