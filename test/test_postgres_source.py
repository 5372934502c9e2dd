"""Reading a table, view or query of this database in full."""

import random

import pytest


@pytest.fixture(autouse=True)
def table(db):
    db.sql("""
        CREATE TABLE t (region text, gone int, id int, "Total" numeric(6, 2) NOT NULL, PRIMARY KEY (id, region));
        ALTER TABLE t DROP gone;
        INSERT INTO t VALUES ('eu', 1, 1.5), ('us', 1, 2.5), ('us', 2, 3.5);
        CREATE VIEW big AS SELECT id, region FROM t WHERE "Total" > 2
    """)


def copy(db, source):
    db.create_job("j", source, {"table": "copy"})
    db.run("j")
    return db.sql("SELECT * FROM copy ORDER BY copy")


def key_of_copy(db):
    return db.column(
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'copy'::regclass AND contype = 'p'"
    )


def test_table_comes_with_its_types_and_key(db):
    assert copy(db, {"table": "Public.T"}) == db.sql("SELECT * FROM t ORDER BY t")
    assert key_of_copy(db) == ["PRIMARY KEY (id, region)"]
    assert db.sql(
        "SELECT format_type(atttypid, atttypmod), attnotnull FROM pg_attribute "
        "WHERE attrelid = 'copy'::regclass AND attname = 'Total'"
    ) == [("numeric(6,2)", True)]


def test_select_and_where(db):
    source = {"table": "t", "select": ["total", "ID"], "where": "region = 'us' OR false -- a comment"}
    assert copy(db, source) == [(2.5, 1), (3.5, 2)]
    assert key_of_copy(db) == []  # Half a key is no key.


def test_view(db):
    assert copy(db, {"table": "big", "key": ["region", "id"]}) == [(1, "us"), (2, "us")]
    assert key_of_copy(db) == ["PRIMARY KEY (region, id)"]


@pytest.mark.parametrize("ending", ["", ";", " ;\r\n", " -- a comment"])
def test_query(db, ending):
    query = "WITH r AS (TABLE t) SELECT region, count(*) AS n FROM r GROUP BY 1" + ending
    assert copy(db, {"query": query, "where": "n > 1"}) == [("us", 2)]


def test_inheriting_tables_may_repeat_the_parents_key(db):
    db.sql("CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES ('eu', 1, 9)")
    assert len(copy(db, {"table": "t"})) == 4


def test_awkward_names_stay_names(db):
    db.sql('''CREATE SCHEMA "a.b"; CREATE TABLE "a.b"."x ""y"";" AS SELECT 1 AS "select", 2 AS "c"",d"''')
    assert copy(db, {"table": '"a.b" . "x ""y"";"', "select": ['c",d', "select"]}) == [(2, 1)]


def test_several_sinks_share_one_read(db):
    sinks = [{"table": "one"}, {"table": "two", "columns": {"total": {"name": "sum"}}}]
    db.create_job("j", {"table": "t"}, sinks)
    result = db.run("j")
    assert (result.rows_read, result.rows_written) == (3, 6)
    assert db.row('SELECT (SELECT sum("Total") FROM one) a, (SELECT sum(sum) FROM two) b') == (7.5, 7.5)


@pytest.mark.parametrize(
    ("source", "sqlstate", "expected"),
    [
        ({"table": "nope"}, "42P01", '"nope" does not exist'),
        ({"table": "t", "select": ["regoin"]}, "42703", 'Perhaps you meant "region"'),
        ({"table": "t", "key": ["nope"]}, "42703", "source.key"),
        ({"table": "t", "where": "nope > 1"}, "42703", '"nope" does not exist'),
        ({"query": "SELECT 1 AS a, 2 AS a"}, "42701", 'two columns named "a"'),
        ({"query": "SELECT"}, "42703", "no columns"),
        ({"query": "WITH d AS (DELETE FROM t RETURNING *) TABLE d"}, "0A000", "data-modifying"),
    ],
)
def test_bad_source_fails_clearly(db, source, sqlstate, expected):
    db.create_job("j", source, {"table": "copy"})
    error = db.run_error("j")
    assert error.sqlstate == sqlstate
    assert expected in error.text
    assert db.last_run("j").status == "failed"
    assert db.row("SELECT to_regclass('copy'), count(*) FROM t") == (None, 3)


LAYOUTS = {
    "bool": "i % 3 = 0",
    "int2": "-i",
    "int4": "-i * 99991",
    "float8": "i / 7.0",
    "name": "'n' || i",
    "macaddr": "lpad(i::text, 12, '0')",
    "uuid": "md5(i::text)",
    "timetz": "timetz '01:00+02' + i * interval '1 s'",
    "text": "repeat('x', i * i % 300 + (i % 50 = 0)::int * 300000)",
    "float8[]": "array_fill(i, ARRAY[i % 20])",
}


@pytest.mark.parametrize("seed", range(3))
def test_any_layout_of_a_heap_is_read_as_the_executor_reads_it(db, seed):
    rng = random.Random(seed)
    kinds = rng.sample([*LAYOUTS] * 2, 2 * len(LAYOUTS))
    values = [
        f"CASE WHEN i % 2 = 0 OR random() < 0.7 THEN ({LAYOUTS[kind]})::{kind} END AS c{n}"
        for n, kind in enumerate(kinds)
    ]
    db.sql(f"""
        SELECT setseed(0.5);
        CREATE TABLE wide AS SELECT {", ".join(values)}, i FROM generate_series(1, 300) i;
        ALTER TABLE wide DROP c3, ADD late text DEFAULT 'old', ADD later int;
        UPDATE wide SET late = NULL, later = i WHERE i % 5 = 0;
        DELETE FROM wide WHERE i % 7 = 0
    """)
    names = [f"c{n}" for n in range(len(kinds)) if n != 3] + ["late", "later"]
    some = ", ".join(rng.sample(names, 6))
    for columns in ["*", some, "c1, c1 AS again", "c0, xmin::text AS x", "ctid AS place, c2"]:
        query = f"SELECT {columns} FROM wide"
        db.create_job(name := db.cluster.unique_name("copy"), {"query": query}, {"table": name})
        db.run(name)
        as_text = "SELECT r::text FROM ({}) r ORDER BY 1"
        assert db.column(as_text.format(f"TABLE {name}")) == db.column(as_text.format(query))


def test_query_may_scan_one_table_twice(db):
    db.sql("CREATE TABLE pair AS SELECT 1 AS a, 2 AS b")
    db.create_job("j", {"query": "SELECT a FROM pair UNION ALL SELECT b FROM pair"}, {"table": "copy"})
    db.run("j")
    assert db.column("SELECT a FROM copy ORDER BY a") == [1, 2]
