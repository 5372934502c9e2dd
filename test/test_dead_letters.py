"""Dead letters: what becomes one, what removes one, and rivet_retry. The other sinks have a file of their own."""

import random

import pytest

from harness.letters import KEEP, keys, letters, retry

BY_SNAPSHOT = {"table": "t", "replication": {"type": "incremental"}}
CDC = {"table": "t", "replication": {"type": "cdc"}}


def set_up(db, source, target="v int CHECK (v >= 0)", options=KEEP, **sink):
    """Row 2 cannot be converted, and row 4 is refused."""
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE copy (id int PRIMARY KEY, {target})")
    db.sql("INSERT INTO t VALUES (1, '1'), (2, 'two'), (3, '3'), (4, '-4'), (5, '5')")
    db.create_job("j", source, {"table": "copy"} | sink, options)


def copied(db):
    return db.sql("TABLE copy ORDER BY id")


def test_letters_tell_all_and_the_run_reports_them(db):
    set_up(db, BY_SNAPSHOT)
    run = db.run("j")
    assert (run.rows_read, run.rows_written, db.last_run("j").dead_letters) == (5, 3, 2)
    assert db.notices == ['2 rows for "copy" became dead letters']
    assert copied(db) == [(1, 1), (3, 3), (5, 5)]

    unconverted, refused = letters(db)
    assert unconverted[:8] == ("j", "t", "copy", {"id": "2"}, False, {"id": "2", "v": "two"}, "v", "22P02")
    assert "invalid input syntax" in unconverted.reason
    assert ("a type that holds" in unconverted.remedy, unconverted.run_id) == (True, run.run_id)
    assert (refused.row_data, refused.sqlstate) == ({"id": "4", "v": "-4"}, "23514")
    assert "copy_v_check" in refused.reason

    assert (db.run("j").rows_read, keys(db), db.last_run("j").dead_letters) == (0, [2, 4], 0)


def test_by_default_the_run_fails_and_names_the_option(db):
    set_up(db, BY_SNAPSHOT, options={})
    assert '"on_bad_row"' in db.run_error("j").hint
    db.sql("DELETE FROM t WHERE id = 2")
    assert ('"on_bad_row"' in db.run_error("j").hint, keys(db)) == (True, [])
    assert "on_bad_row" in db.create_job_error("k", BY_SNAPSHOT, {"table": "c"}, {"max_dead_letters": 5}).hint


def test_limit_counts_the_letters_that_stand(db):
    set_up(db, BY_SNAPSHOT, options=KEEP | {"max_dead_letters": 2})
    db.run("j")
    db.sql("UPDATE t SET v = v || '0' WHERE id IN (2, 4)")
    db.run("j")
    for bad in ("six", "-6"):
        db.sql("INSERT INTO t VALUES (6, %s), (7, '7') ON CONFLICT (id) DO UPDATE SET v = excluded.v", [bad])
        error = db.run_error("j")
        assert (error.sqlstate, "max_dead_letters" in error.hint) == ("53400", True)
        assert (keys(db), len(copied(db))) == ([2, 4], 3)
    assert db.value("""SELECT rivet_discard_letters('j', 't', '{"id": 2}')""") == 1
    db.run("j")
    assert (keys(db), db.value("SELECT rivet_discard_letters('j')"), keys(db)) == ([4, 6], 2, [])


@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_full_job_keeps_older_versions_and_piles_nothing_up(db, mode):
    set_up(db, {"table": "t"}, mode=mode)
    db.sql("INSERT INTO copy VALUES (2, 20), (4, 40), (9, 90)")
    db.run("j")
    db.run("j")
    assert keys(db) == [2, 4]
    assert copied(db) == [(1, 1), (2, 20), (3, 3), (4, 40), (5, 5), *[(9, 90)] * (mode == "upsert")]
    db.sql("DELETE FROM t WHERE id <> 2")
    db.run("j")
    assert (keys(db), (2, 20) in copied(db)) == ([2], True)


@pytest.mark.parametrize(
    "source",
    [
        {"table": "t"},
        BY_SNAPSHOT,
        {"query": "TABLE t", "key": ["id"], "replication": {"type": "incremental", "column": "id"}},
    ],
)
def test_retry_appends_each_row_once(db, source):
    set_up(db, source, mode="append")
    db.sql("ALTER TABLE copy DROP CONSTRAINT copy_pkey")
    db.run("j")
    assert (retry(db).rows_written, keys(db)) == (0, [2, 4])
    db.sql("ALTER TABLE copy DROP CONSTRAINT copy_v_check; UPDATE t SET v = '2' WHERE id = 2")
    assert (retry(db).rows_written, keys(db), retry(db).rows_written) == (2, [], 0)
    assert copied(db) == [(1, 1), (2, 2), (3, 3), (4, -4), (5, 5)]


def test_letter_without_a_row_stays(db):
    set_up(db, BY_SNAPSHOT)
    db.create_job("k", {"query": "TABLE t"}, {"table": "copy", "mode": "append"}, KEEP)
    db.run("j")
    db.sql("DELETE FROM t WHERE id IN (1, 2, 3)")
    retry(db)
    assert (keys(db), any("1 dead letter" in notice and "stays" in notice for notice in db.notices)) == ([2, 4], True)
    db.run("k")
    assert db.sql("SELECT key, sqlstate FROM rivet.dead_letters WHERE job = 'k' ORDER BY 2") == [
        (None, "23505"),
        (None, "23514"),
    ]


def test_letters_are_cleared_after_the_option_has_gone(db):
    set_up(db, BY_SNAPSHOT)
    db.run("j")
    db.create_job("j", BY_SNAPSHOT, {"table": "copy"}, replace=True)
    db.sql("UPDATE t SET v = '2' WHERE id = 2")
    db.run("j")
    assert (keys(db), db.error("SELECT rivet_retry('j')").sqlstate) == ([4], "23514")


def test_keys_of_any_shape_are_found_again(db):
    db.sql("""CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN small AS int CHECK (VALUE < 5);
              CREATE TABLE t (a text, "B" timestamptz, c mood, v int);
              CREATE TABLE copy (a text, "B" timestamptz, c mood, v small);
              INSERT INTO t SELECT a, now(), 'ok', 9 FROM unnest(ARRAY['it''s @bookmark', '\\', '', NULL]) a""")
    db.create_job("j", BY_SNAPSHOT | {"key": ["a", "B", "c"]}, {"table": "copy"}, KEEP)
    db.run("j")
    assert len(letters(db)) == 4
    db.set({"TimeZone": "Asia/Tokyo"})
    db.sql("ALTER DOMAIN small DROP CONSTRAINT small_check")
    assert (retry(db).rows_written, letters(db), db.sql("TABLE t EXCEPT TABLE copy")) == (4, [], [])


@pytest.mark.parametrize(
    ("ddl", "sqlstate"),
    [
        ("ALTER TABLE copy ADD w int NOT NULL", "23502"),
        ("CREATE TRIGGER no BEFORE INSERT ON copy EXECUTE FUNCTION fail('P0001')", "P0001"),
        ("CREATE TRIGGER no BEFORE INSERT ON copy FOR EACH ROW EXECUTE FUNCTION fail('42501')", "42501"),
        ("CREATE TRIGGER no BEFORE INSERT ON copy FOR EACH ROW EXECUTE FUNCTION fail('08006')", "08006"),
    ],
)
def test_faults_that_are_not_the_rows_fail_the_run(db, ddl, sqlstate):
    set_up(db, BY_SNAPSHOT)
    db.sql("""CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql
              AS $$BEGIN RAISE 'no' USING ERRCODE = TG_ARGV[0]; END$$""")
    db.sql(ddl)
    assert (db.run_error("j").sqlstate, keys(db)) == (sqlstate, [])


@pytest.mark.parametrize("target", ["UNIQUE (v)", "FOREIGN KEY (v) REFERENCES t"])
def test_refused_rows_are_sifted_from_many(db, target):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT i, i FROM generate_series(1, 10000) i")
    db.sql(f"CREATE TABLE copy (id int PRIMARY KEY, v int, {target})")
    db.sql("UPDATE t SET v = %s WHERE id IN (2, 4097, 10000)", [1 if "UNIQUE" in target else 0])
    db.create_job("j", {"query": "TABLE t ORDER BY id", "key": ["id"]}, {"table": "copy", "mode": "append"}, KEEP)
    assert (db.run("j").rows_written, keys(db), len(copied(db))) == (9997, [2, 4097, 10000], 9997)


@pytest.mark.parametrize("role", ["primary", "secondary"])
def test_row_that_is_bad_for_one_sink_reaches_the_other(db, role):
    set_up(db, BY_SNAPSHOT)
    db.create_job("j", BY_SNAPSHOT, [{"table": "whole"}, {"table": "copy", "role": role}], KEEP, replace=True)
    assert (db.run("j").rows_written, {letter.target for letter in letters(db)}) == (8, {"copy"})
    db.sql("ALTER TABLE copy DROP CONSTRAINT copy_v_check")
    assert (retry(db).rows_written, keys(db), len(db.sql("TABLE whole"))) == (1, [2], 5)


def test_letters_are_the_owners_and_go_with_the_job(db):
    set_up(db, BY_SNAPSHOT)
    db.run("j")
    for attributes in ("LOGIN", "LOGIN IN ROLE pg_monitor"):
        other = db.connect(db.create_role(attributes=attributes))
        assert letters(other) == []
        assert other.error("DELETE FROM rivet.dead_letters").sqlstate == "42501"
        for function in ("rivet_retry", "rivet_discard_letters"):
            assert other.error(f"SELECT {function}('j')").sqlstate == "42501"
    assert db.value("SELECT 'rivet.dead_letters'::regclass = ANY (extconfig) FROM pg_extension WHERE extname = 'rivet'")
    db.sql("SELECT rivet_drop_job('j')")
    assert letters(db) == []


def test_refused_delete_is_retried(cdc_db):
    db = cdc_db
    db.sql("CREATE DOMAIN present AS int NOT NULL")
    set_up(db, CDC, target="v present")
    db.run("j")
    db.sql("CREATE TABLE child (id int REFERENCES copy); INSERT INTO child VALUES (1); DELETE FROM t WHERE id <= 3")
    db.run("j")
    assert ([(letter.key, letter.is_delete) for letter in letters(db)], len(copied(db))) == ([({"id": "1"}, True)], 3)
    db.sql("DROP TABLE child")
    assert (retry(db).rows_written, keys(db), copied(db)) == (1, [], [(4, -4), (5, 5)])


@pytest.mark.parametrize("seed", range(2))
def test_each_key_is_either_right_or_has_a_letter(cdc_db, seed):
    db, pick = cdc_db, random.Random(seed)
    set_up(db, CDC)
    for _ in range(12):
        for _ in range(10):
            key, value = pick.randrange(8), pick.choice(["1", "2", "3", "bad", "-1"])
            put = f"INSERT INTO t VALUES ({key}, '{value}') ON CONFLICT (id) DO UPDATE SET v = excluded.v"
            db.sql(pick.choices([put, f"DELETE FROM t WHERE id = {key}", "TRUNCATE t"], [30, 8, 1])[0])
        db.sql(f"SELECT {pick.choice(['rivet_run', 'rivet_retry'])}('j')")
        bad = db.column("SELECT id FROM t WHERE v !~ '^[0-9]' ORDER BY id")
        assert keys(db) == bad
        good = db.sql("SELECT id, v::int FROM t WHERE v ~ '^[0-9]' ORDER BY id")
        assert [row for row in copied(db) if row.id not in bad] == good
