"""Many tables in a job: which tables it takes, and how each keeps its own state."""

import pytest

INCREMENTAL = {"type": "incremental"}
BY_ID = {"type": "incremental", "column": "id"}
COPY = {"table": "copy.{table}"}
APPEND = COPY | {"mode": "append"}


@pytest.fixture(autouse=True)
def shop(db):
    db.sql("CREATE SCHEMA shop; CREATE SCHEMA copy")
    make(db, "shop.a", "shop.b")


def make(db, *tables, rows=2):
    for table in tables:
        db.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, v text)")
        add(db, table, *range(1, rows + 1))


def add(db, table, *numbers):
    db.sql(f"INSERT INTO {table} SELECT unnest('{{{','.join(map(str, numbers))}}}'::int[]), 'v'")


def ids(db, table):
    return db.column(f"SELECT id FROM {table} ORDER BY id")


def define(db, tables, sink=COPY, **source):
    db.create_job("j", {"tables": tables} | source, sink, replace=True)


def run(db):
    """Return the rows written, by table."""
    db.run("j")
    return db.last_run("j").table_rows


def bookmarked(db):
    return db.column("SELECT source_table FROM rivet.bookmarks ORDER BY 1")


@pytest.mark.parametrize(
    ("tables", "taken"),
    [
        (["shop.*"], ["shop.a", "shop.ab", "shop.b"]),
        ("SHOP.A*", ["shop.a", "shop.ab"]),
        (["*.*b"], ["shop.ab", "shop.b"]),
        (["*"], ["public.c"]),
        (["c", "shop.a*", "shop.*b"], ["c", "shop.a", "shop.ab", "shop.b"]),
        (["*.*"], ["public.c", "shop.a", "shop.ab", "shop.b"]),
    ],
)
def test_names_and_patterns(db, tables, taken):
    make(db, "shop.ab", "c", "pg_temp.b")
    db.sql("CREATE VIEW shop.a_view AS TABLE shop.a")
    define(db, tables)
    assert run(db) == dict.fromkeys(taken, 2)
    assert [ids(db, f"copy.{table.split('.')[-1]}") for table in taken] == [[1, 2]] * len(taken)


def test_entry_overrides_the_source_and_a_name_beats_a_pattern(db):
    make(db, "shop.c", "shop.log")
    tables = [
        {"table": "shop.l*", "replication": {"type": "full"}},
        "shop.*",
        {"table": "shop.b", "where": None},
        {"table": "Shop.C", "select": ["id"]},
    ]
    define(db, tables, where="id > 1", replication=INCREMENTAL)
    assert run(db) == {"shop.a": 1, "shop.b": 2, "Shop.C": 1, "shop.log": 1}
    assert db.sql("TABLE copy.c") == [(2,)]
    assert sorted(bookmarked(db)) == ["Shop.C", "shop.a", "shop.b"]


def test_refused_definitions(db):
    for source, sink, text in [
        ({"tables": ["*"]}, {"table": "{table}"}, "its own target"),
        ({"tables": ["shop.*"]}, {"table": "{schema}.{table}"}, "its own target"),
        ({"tables": []}, COPY, "It is empty"),
        ({"tables": [1]}, COPY, '"source.tables[0]" must be a name, a pattern or an object'),
        ({"tables": [""]}, COPY, "It is blank"),
        ({"tables": ["a.b.*"]}, COPY, "invalid table name"),
        ({"tables": ["a"], "table": "b"}, COPY, 'also has "table"'),
        ({"tables": ["a"], "query": "SELECT 1"}, COPY, 'also has "query"'),
        ({"tables": ["a"], "uris": ["gs://b/f"]}, COPY, 'also has "uris"'),
        ({"tables": [{"table": "a", "uris": ["gs://b/f"]}]}, COPY, "uris"),
        ({"tables": [{"where": "true"}]}, COPY, 'missing key "source.tables[0].table"'),
        ({"tables": ["a", {"table": "b*", "wher": "true"}]}, COPY, 'unknown key "source.tables[1].wher"'),
        ({"tables": [{"table": "a", "server": "s"}]}, COPY, "one server"),
        ({"tables": ["a", {"table": "b", "replication": {"type": "cdc"}}]}, COPY, "one stream"),
        ({"table": "a"}, COPY, 'no "tables"'),
        ({"tables": ["a", "b"]}, {"table": "t"}, 'two tables have the target "t"'),
        ({"tables": ["x.a", "y.a"]}, COPY, 'two tables have the target "copy.a"'),
        ({"tables": ["shop.*"]}, {"table": "{schema}"}, "Put {table}"),
        ({"tables": ["*.a"]}, COPY, "{schema}"),
    ]:
        assert text in db.create_job_error("j", source, sink).text


def test_one_table_from_each_schema(db):
    make(db, "a")
    define(db, ["*.a"], {"table": "copy.{schema}"})
    assert run(db) == {"public.a": 2, "shop.a": 2}
    assert ids(db, "copy.public") == ids(db, "copy.shop") == [1, 2]


def test_names_follow_the_search_path_of_the_definition(db):
    make(db, "elsewhere")
    db.sql("SET search_path = shop, public")
    define(db, ["a", "b*"], {"table": "b_{schema}_{table}", "mode": "append"}, replication=BY_ID)
    db.sql("RESET search_path; SELECT rivet_set_bookmark('j', 1, 'a')")
    assert run(db) == {"a": 1, "shop.b": 2}
    assert run(db) == {"a": 0, "shop.b": 0}
    assert ids(db, "shop.b_shop_a") == [2]


def test_new_tables_are_picked_up_and_dropped_ones_let_go(db):
    define(db, ["shop.*"], replication=BY_ID)
    run(db)
    make(db, "shop.c")
    add(db, "shop.a", 3)
    db.sql("DROP TABLE shop.b")
    assert run(db) == {"shop.a": 1, "shop.c": 2}
    assert (bookmarked(db), ids(db, "copy.b")) == (["shop.a", "shop.c"], [1, 2])

    make(db, "shop.b", rows=1)
    assert run(db) == {"shop.a": 0, "shop.b": 1, "shop.c": 0}


def test_pattern_that_matches_nothing_warns(db):
    define(db, ["shoop.*"])
    assert run(db) is None
    assert any("no table matches" in notice for notice in db.notices)


def test_partitions_are_sent_only_through_their_root(db):
    db.sql("""
        CREATE TABLE shop.p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE shop.p1 PARTITION OF shop.p FOR VALUES FROM (1) TO (2);
        CREATE TABLE shop.p2 PARTITION OF shop.p DEFAULT PARTITION BY HASH (id);
        CREATE TABLE shop.p21 PARTITION OF shop.p2 FOR VALUES WITH (MODULUS 1, REMAINDER 0)
    """)
    add(db, "shop.p", 1, 2, 3)
    define(db, ["shop.p*"])
    assert run(db) == {"shop.p": 3}


@pytest.mark.parametrize("target", ["copy.{table}", "shop.{table}_copy", "{schema}_{table}"])
@pytest.mark.parametrize("replication", [None, INCREMENTAL])
def test_own_targets_are_never_matched(db, target, replication):
    make(db, 'shop."q""q"')
    define(db, ["*.*"], {"table": target}, replication=replication)
    assert sorted(run(db)) == sorted(run(db)) == ['shop."q""q"', "shop.a", "shop.b"]
    db.sql("DROP TABLE shop.b")
    assert sorted(run(db)) == sorted(run(db)) == ['shop."q""q"', "shop.a"]


def test_tables_that_come_to_share_a_target_both_fail(db):
    define(db, ["shop.*", "public.*"], replication=INCREMENTAL)
    run(db)
    make(db, "a", rows=5)
    add(db, "shop.b", 3)
    assert db.run_error("j").sqlstate == "42710"
    assert sorted(db.last_run("j").table_errors) == ["public.a", "shop.a"]
    assert (ids(db, "copy.a"), ids(db, "copy.b")) == ([1, 2], [1, 2, 3])

    db.sql("DROP TABLE a")
    assert run(db) == {"shop.a": 0, "shop.b": 0}


@pytest.mark.parametrize("replication", [None, INCREMENTAL])
def test_bad_tables_do_not_stop_the_others(db, replication):
    long = "shop." + "l" * 63
    make(db, "shop.c", long)
    db.sql("CREATE TABLE copy.x_b (id int PRIMARY KEY CONSTRAINT fussy CHECK (id <> 2), v text)")
    define(db, ["shop.*", "missing"], {"table": "copy.x_{table}", "mode": "upsert"}, replication=replication)
    error = db.run_error("j")
    assert error.sqlstate == "42P01"
    assert error.message.startswith('3 of 5 tables failed; the first, "missing": ')
    record = db.last_run("j")
    assert (record.status, record.rows_written, record.table_rows) == ("failed", 4, {"shop.a": 2, "shop.c": 2})
    assert "fussy" in record.table_errors["shop.b"] and "63 bytes" in record.table_errors[long]
    assert (ids(db, "copy.x_b"), ids(db, "copy.x_c")) == ([], [1, 2])

    make(db, "missing")
    db.sql(f"ALTER TABLE copy.x_b DROP CONSTRAINT fussy; DROP TABLE {long}")
    assert run(db)["shop.b"] == 2
    assert db.last_run("j").table_errors is None


def test_table_that_the_owner_may_not_read_fails_by_name(db):
    role = db.create_role()
    db.sql(f"GRANT ALL ON SCHEMA shop, copy TO {role}; GRANT SELECT ON shop.b TO {role}")
    define(db.connect(role), ["shop.*"])
    assert db.run_error("j").sqlstate == "42501"
    assert (list(db.last_run("j").table_errors), ids(db, "copy.b")) == (["shop.a"], [1, 2])


def test_timeout_stops_all_tables(db):
    db.create_job("j", {"tables": "shop.*", "where": "pg_sleep(3) IS NULL"}, COPY, {"timeout": "200ms"})
    assert "ran past its timeout" in db.run_error("j").message
    assert db.last_run("j").table_errors is None


@pytest.mark.parametrize("spelling", ["shop.a", "SHOP.A", '"shop"."a"', "a"])
def test_reset_of_one_table(db, spelling):
    make(db, 'shop."B"')
    define(db, ["shop.*"], replication=INCREMENTAL)
    run(db)
    db.sql("SELECT rivet_reset('j', %s)", [spelling])
    db.sql("SELECT rivet_reset('j', 'shop.b')")
    assert run(db) == {"shop.a": 2, "shop.b": 2, 'shop."B"': 0}


def test_reset_of_an_unclear_table_is_refused(db):
    make(db, "copy.a")
    define(db, ["*.*"], {"table": "{schema}_{table}"}, replication=INCREMENTAL)
    run(db)
    assert "several tables" in db.error("SELECT rivet_reset('j', 'a')").message
    assert "shop.b" in db.error("SELECT rivet_reset('j', 'shop.bb')").hint
    assert len(bookmarked(db)) == 3


def test_bookmark_of_one_table_is_set_even_before_the_first_run(db):
    define(db, ["shop.*"], APPEND, replication=BY_ID)
    assert "source_table" in db.error("SELECT rivet_set_bookmark('j', 1)").hint
    db.sql("SELECT rivet_set_bookmark('j', 1, 'shop.b')")
    assert run(db) == {"shop.a": 2, "shop.b": 1}
    db.sql("SELECT rivet_set_bookmark('j', 0, 'shop.a')")
    assert run(db) == {"shop.a": 2, "shop.b": 0}


def test_bookmark_outlives_a_change_in_how_its_table_is_listed(db):
    make(db, "c")
    db.create_job("j", {"table": "c", "replication": INCREMENTAL}, {"table": "copy.c", "mode": "append"})
    db.run("j")
    for tables in (["public.*"], ["PUBLIC.C", "shop.*"], ["*.*", {"table": "Shop.A", "where": "id > 0"}]):
        define(db, tables, APPEND, replication=INCREMENTAL)
        run(db)
    assert ids(db, "copy.a") == ids(db, "copy.b") == ids(db, "copy.c") == [1, 2]


def test_replacing_one_table_leaves_the_others_alone(db):
    make(db, "shop.c")
    define(db, ["shop.a", "shop.b"], replication=INCREMENTAL)
    run(db)
    define(db, ["shop.a", "shop.c"], replication=INCREMENTAL)
    assert run(db) == {"shop.a": 0, "shop.c": 2}
    assert bookmarked(db) == ["shop.a", "shop.c"]

    source = {"tables": ["shop.a", {"table": "shop.c", "replication": BY_ID}], "replication": INCREMENTAL}
    hint = db.create_job_error("j", source, COPY, replace=True).hint
    db.sql(hint.removeprefix("First run: "))
    db.create_job("j", source, COPY, replace=True)
    assert run(db) == {"shop.a": 0, "shop.c": 2}


def test_moving_the_targets_needs_a_reset(db):
    define(db, ["shop.*"], replication=INCREMENTAL)
    run(db)
    source = {"tables": ["shop.*"], "replication": INCREMENTAL}
    assert "needs a reset" in db.create_job_error("j", source, {"table": "{table}"}, replace=True).message
