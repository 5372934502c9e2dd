"""rivet_verify between tables of this database, and with Parquet files."""

import random

import pytest

from harness.verify import assert_names, ranges, statuses, verdict, verify

KEYS = {
    "bigint": ("k bigint", "n * 7 - 5000"),
    "text": ('k text COLLATE "und-x-icu"', "(ARRAY['a', 'B', 'é', '_'])[n % 4 + 1] || n"),
    "uuid": ("k uuid", "md5(n::text)::uuid"),
}


def copy(db, source=None, **sink):
    db.create_job("j", source or {"table": "s"}, {"table": "t"} | sink)
    db.run("j")


@pytest.mark.parametrize(("seed", "key"), list(enumerate(KEYS)))
def test_damage_is_found_in_narrow_ranges(db, seed, key):
    column, value = KEYS[key]
    db.sql(f"CREATE TABLE s ({column}, v text); INSERT INTO s SELECT {value}, n FROM generate_series(1, 3000) n")
    copy(db, {"table": "s", "key": ["k"]}, mode="append")
    assert verify(db) == [("s", "t", "match", 3000, 3000, None, None, None)]

    chance = random.Random(seed)
    keys = db.column("SELECT k FROM s ORDER BY v")
    damages = ["DELETE FROM t", "UPDATE t SET v = NULL", "UPDATE t SET v = v || ' '", "INSERT INTO t SELECT * FROM s"]
    for count in (1, 4, 12):
        db.sql("TRUNCATE t; INSERT INTO t TABLE s")
        damaged = chance.sample(keys, count)
        for k in damaged:
            db.sql(chance.choice(damages) + " WHERE k = %s", [k])
        assert_names(db, damaged, int if key == "bigint" else lambda k: str(k).encode())


def test_a_missing_stretch_is_one_range_by_a_composite_key(db):
    db.sql("""CREATE TABLE s (day date, id int, PRIMARY KEY (day, id));
              INSERT INTO s SELECT '2024-01-31'::date + n / 2000, n FROM generate_series(1, 6000) n""")
    copy(db)
    db.sql("DELETE FROM t WHERE id BETWEEN 1500 AND 2499")
    assert ranges(db) == [("(2024-01-31, 1500)", "(2024-02-01, 2500)", 1000, 0)]


def test_null_keys_are_a_range_and_no_key_gives_none(db):
    db.sql("CREATE TABLE s AS SELECT nullif(n, 2) AS id, 'x' AS v FROM generate_series(1, 3) n")
    copy(db, {"table": "s", "key": ["id"]})
    db.sql("UPDATE t SET v = 'y' WHERE id IS NULL")
    assert verify(db)[1][2:] == ("range", 1, 1, None, None, 'Rows with NULL in "id": the values differ.')
    db.create_job("keyless", {"table": "s"}, {"table": "t", "mode": "replace"})
    assert "no key" in verdict(db, "differs", "keyless").detail


def test_rows_that_look_alike_differ(db):
    pairs = [
        ("text", "(NULL, 'a')", "('', 'a')"),
        ("text", "(NULL, 'a')", "('N', 'a')"),
        ("text", "('a', 'b')", "('b', 'a')"),
        ("text", "('a,1:b', 'c')", "('a', 'b,1:c')"),
        ("int", "(1, 2), (3, 4)", "(1, 4), (3, 2)"),
        ("int", "(1, 1), (1, 1)", "(2, 2), (2, 2)"),
        ("float8", "(0.1, 0)", "(0.10000000000000002, 0)"),
        ("numeric", "(1.0, 0)", "(1.00, 0)"),
        ("date", "('infinity', NULL)", "('-infinity', NULL)"),
        ("timestamptz", "('2024-10-27 02:30+02', NULL)", "('2024-10-27 02:30+01', NULL)"),
        ("int[]", "('{}', NULL)", "(NULL, '{}')"),
    ]
    db.set({"timezone": "Europe/Berlin", "extra_float_digits": -3})
    for number, (kind, source, target) in enumerate(pairs):
        for name, rows in ((f"s{number}", source), (f"copy_s{number}", target)):
            db.sql(f"CREATE TABLE {name} (a {kind}, b {kind}); INSERT INTO {name} VALUES {rows}")
    db.create_job("j", {"tables": ["public.s*"]}, {"table": "copy_{table}", "mode": "replace"})
    assert statuses(db) == ["differs"] * len(pairs)
    db.run("j")
    assert statuses(db) == ["match"] * len(pairs)
    assert len(db.sql("SELECT * FROM rivet_verify('j', 'public.s3')")) == 1


def test_the_definition_is_honoured(db):
    db.sql("""CREATE TABLE s (id text PRIMARY KEY, price numeric, code text, secret text);
              INSERT INTO s VALUES ('007', 1.5, 'x', 'a'), ('8', 2, '12', 'b'), ('9', -1, '1', 'c')""")
    columns = {
        "id": {"type": "int"},
        "price": {"name": "Cost", "type": "numeric(5,2)"},
        "code": {"type": "int", "invalid": "null"},
    }
    copy(db, {"table": "s", "select": ["id", "price", "code"], "where": "price > 0 -- sold"}, columns=columns)
    db.sql("ALTER TABLE t ADD extra int DEFAULT 1; UPDATE s SET secret = NULL")
    assert verdict(db, "match").source_rows == 2
    db.sql('UPDATE t SET "Cost" = 2.01 WHERE id = 8')
    assert ranges(db) == [("8", None, 1, 1)]
    db.sql("""UPDATE s SET price = 1.555 WHERE id = '007'; UPDATE t SET "Cost" = CASE id WHEN 8 THEN 2 END""")
    assert ranges(db) == [("7", "8", 1, 1)]


def test_an_incremental_query_is_read_from_its_initial_value(db):
    db.sql("CREATE TABLE s AS SELECT n AS id FROM generate_series(1, 9) n")
    replication = {"type": "incremental", "column": "id", "initial_value": 4, "lookback": 0}
    copy(db, {"query": "SELECT * FROM s WHERE id >= @bookmark", "replication": replication})
    assert verdict(db, "match").source_rows == 5
    db.sql("DELETE FROM s WHERE id = 9")
    detail = verdict(db, "differs").detail
    assert "may have changed since the last successful run" in detail
    assert '"append" the target rightly keeps' in detail


def test_missing_parts_are_named_and_nothing_is_written(db):
    db.sql("CREATE TABLE s AS SELECT 1 AS id, 2 AS v, 3 AS w")
    db.create_job("j", {"table": "s"}, {"table": "t"})
    assert verdict(db, "differs").detail.startswith("The target does not exist.  No run")
    assert db.row("SELECT to_regclass('t'), (SELECT count(*) FROM rivet.runs)") == (None, 0)
    db.sql("CREATE TABLE t (id int, v int GENERATED ALWAYS AS (7) STORED); INSERT INTO t VALUES (1)")
    assert 'The target lacks column "w".' in verdict(db, "differs").detail
    db.sql("ALTER TABLE t ADD w int DEFAULT 3")
    assert 'leaves out column "v"' in verdict(db, "partial").detail


def test_it_has_the_owners_rights_and_one_failure_spares_the_rest(db):
    role = db.create_role()
    db.sql(f"""CREATE TABLE s AS SELECT 1 AS id; CREATE TABLE t AS TABLE s; CREATE TABLE u AS TABLE s;
               GRANT SELECT ON s, u TO {role}""")
    db.connect(role).create_job("j", {"table": "s"}, [{"table": "t"}, {"table": "u"}])
    assert statuses(db) == ["failed", "match"]
    assert "permission denied for table t" in verify(db)[0].detail
    assert db.connect(db.create_role()).error("SELECT rivet_verify('j')").sqlstate in ("42501", "42704")


def test_parquet_files_are_counted(db, cluster):
    path = cluster.make_directory()
    db.sql("""CREATE TABLE s (id int PRIMARY KEY, day date, tags text[], n numeric(5,2));
              INSERT INTO s SELECT n, '2024-01-01'::date + (n - 1) / 100, '{a}', 1 FROM generate_series(1, 300) n""")
    sinks = [{"path": f"{path}/a", "partition_by": "day"}, {"path": f"{path}/b", "mode": "changes"}]
    db.create_job("j", {"table": "s"}, sinks)
    db.run("j")
    counted, log = verify(db)
    assert (counted.status, counted.target_rows, log.status) == ("partial", 300, "unchecked")
    assert "Only rows were counted" in counted.detail

    first, second, _ = path.glob("a/*/*.parquet")
    first.unlink()
    assert verify(db)[0][2:5] == ("differs", 300, 200)
    second.write_bytes(second.read_bytes()[:-1])
    assert "no valid Parquet footer" in verify(db)[0].detail
