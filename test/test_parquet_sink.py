"""The Parquet sink: its keys, modes, folders and values, as DuckDB and pyarrow read them."""

import shutil
from datetime import UTC, date, datetime

import pyarrow.parquet
import pytest

from harness.parquet_dataset import CURRENT_STATE, Dataset

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


def incremental(column=None):
    return {"table": "t", "replication": {"type": "incremental", "column": column}}


def current_state(out):
    return sorted(out.query(CURRENT_STATE))


@pytest.fixture
def out(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    return Dataset(db)


# Definitions and rights


def test_bad_definitions(db, out):
    link = out.path.parent / "link"
    link.symlink_to(db.cluster.data)
    path = str(out.path)
    for sink, words in [
        ({}, '"path" for Parquet files'),
        ({"path": path, "table": "u"}, "one of the two"),
        ({"path": "export"}, "absolute"),
        ({"path": "gs://bucket/x"}, "absolute"),
        ({"path": "/x" * 600}, "longer"),
        ({"path": str(db.cluster.data)}, "data directory"),
        ({"path": f"{path}/../../data/new"}, "data directory"),
        ({"path": f"{link}/new/newer"}, "data directory"),
        ({"path": path, "compression": "zip"}, '"zstd"'),
        ({"path": path, "mode": "upsert"}, "a Parquet sink does not support"),
        ({"path": path, "columns": {"v": {"type": "BIGNUMERIC"}}}, "not a Parquet type"),
        ({"path": path, "columns": {"v": {"type": "numeric(39,2)"}}}, "from 1 to 38"),
        ({"path": path, "columns": {"v": {"type": "numeric(5,)"}}}, "from 1 to 38"),
    ]:
        assert words in db.create_job_error("j", {"table": "t"}, sink).text, sink
    out.define()
    assert not out.path.exists()
    out.path.symlink_to(db.cluster.data)
    assert "data directory" in db.run_error("j").text


def test_needs_the_right_to_write_files_at_each_run(db, out):
    role = db.create_role()
    db.sql(f"GRANT SELECT ON t TO {role}")
    owner = db.connect(role)
    sink = {"path": str(out.path)}
    assert f"GRANT pg_write_server_files TO {role}" in owner.create_job_error("j", {"table": "t"}, sink).hint
    db.sql(f"GRANT pg_write_server_files TO {role}")
    owner.create_job("j", {"table": "t"}, sink)
    assert owner.run("j").rows_written == 2
    db.sql(f"REVOKE pg_write_server_files FROM {role}")
    assert db.run_error("j").sqlstate == "42501"
    owner.sql("SELECT rivet_drop_job('j')")
    assert out.ids() == [1, 2]


def test_directory_is_created_and_readable_by_all(db, out):
    out.path = out.path / "a b" / "é"
    run = db.run(out.define(path=f"{out.path}//"))
    (file,) = out.files()
    assert [path.stat().st_mode & 0o777 for path in (file, out.path, out.path.parent)] == [0o644, 0o755, 0o755]
    assert run.bytes == file.stat().st_size


def test_directory_that_the_server_cannot_write(db, out):
    out.path.mkdir(0o555)
    error = db.run_error(out.define())
    assert (error.sqlstate, "operating-system user" in error.hint) == ("42501", True)


@pytest.mark.parametrize(("given", "codec"), [(None, "ZSTD"), ("None", "UNCOMPRESSED")])
def test_compression(db, out, given, codec):
    db.run(out.define(compression=given))
    assert out.query("SELECT DISTINCT compression FROM parquet_metadata({files})") == [(codec,)]


# Modes


def test_replace_removes_only_its_own_files(db, out):
    db.sql("ALTER TABLE t ADD d date DEFAULT '2024-01-01'")
    db.run(out.define(partition_by="d"))
    (file,) = out.files()
    foreign = [out.path / "notes.txt", file.with_name("mine.parquet"), file.with_stem(f"{file.stem} (1)")]
    for path in foreign:
        shutil.copy(file, path)
    db.sql("UPDATE t SET d = d + 1")
    db.run("j")
    assert "did not write are kept" in db.notices[-1]
    assert not file.exists()
    for path in foreign:
        path.unlink()
    assert out.rows("id, d") == [(1, date(2024, 1, 2)), (2, date(2024, 1, 2))]


def test_replace_among_the_files_of_other_jobs(db, out):
    db.run(out.define(mode="append"))
    assert "another job" in db.run_error(out.define(job="other", mode="replace")).message
    db.sql("SELECT rivet_drop_job('j'); DELETE FROM t WHERE id = 1")
    assert '"mode": "replace"' in db.run_error(out.define()).hint
    assert out.ids() == [1, 2]
    db.run(out.define(mode="replace", replace=True))
    assert out.ids() == [2]


@pytest.mark.parametrize("partition_by", [None, "d"])
def test_replace_by_an_empty_source(db, out, partition_by):
    db.sql("ALTER TABLE t ADD d date DEFAULT '2024-01-01'")
    db.run(out.define(partition_by=partition_by))
    db.sql("TRUNCATE t")
    db.run("j")
    assert (out.rows("id, v, d"), out.arrow(), out.leftovers()) == ([], [], [])
    db.sql("INSERT INTO t VALUES (3)")
    db.run("j")
    assert (out.rows("id, d"), len(out.files())) == ([(3, date(2024, 1, 1))], 1)


def test_jobs_append_side_by_side(db, out):
    for job in ("j", "k", "j"):
        db.run(out.define(job=job, mode="append"))
    assert out.ids() == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("mode", ["append", "changes"])
def test_run_with_nothing_new_writes_no_file(db, out, mode):
    db.sql("TRUNCATE t")
    db.run(out.define(incremental(), mode=mode))
    assert list(out.path.iterdir()) == []
    db.sql("INSERT INTO t VALUES (1)")
    db.run("j")
    db.run("j")
    assert (out.ids(), len(list(out.path.iterdir()))) == ([1], 1)


def test_lost_directory_is_not_recreated_without_its_rows(db, out):
    db.run(out.define(incremental()))
    shutil.rmtree(out.path)
    assert "rivet_reset" in db.run_error("j").hint


@pytest.mark.parametrize("partition_by", [None, "d"])
def test_change_log_gives_the_current_state(db, out, partition_by):
    db.sql("ALTER TABLE t ADD a int[] DEFAULT '{1}', ADD d date DEFAULT '2024-01-05'")
    db.run(out.define(incremental(), partition_by=partition_by))
    assert out.rows("__op") == [("insert",), ("insert",)]
    for change in [
        "UPDATE t SET v = 'c', d = d - 1 WHERE id = 1; INSERT INTO t VALUES (3)",
        "UPDATE t SET v = NULL WHERE id = 1",
        "DELETE FROM t WHERE id = 2; COMMIT; SELECT rivet_reset('j')",
    ]:
        db.sql(change)
        db.run("j")
        assert current_state(out) == db.sql("SELECT * FROM t ORDER BY id")


# Folders


def test_date_is_the_folder(db, out):
    db.sql("ALTER TABLE t ADD d date; INSERT INTO t VALUES (3, 'c', '2024-02-29'), (4, 'd', '0044-03-15 BC')")
    db.run(out.define(partition_by="D"))
    assert out.folders() == ["d=-0043-03-15", "d=2024-02-29", f"d={NULL_FOLDER}"]
    days = out.query("SELECT d - DATE '2000-01-01' FROM {files} ORDER BY id")
    assert days == db.sql("SELECT d - DATE '2000-01-01' FROM t ORDER BY id")
    assert [row["d"] for row in out.arrow()] == [None, None, "2024-02-29", "-0043-03-15"]


def test_columns_after_the_date_keep_their_values(db, out):
    query = "SELECT DATE '2024-01-09' - id AS d, id, v FROM t ORDER BY id"
    db.run(out.define({"query": query}, partition_by="d"))
    assert out.rows("d, id, v") == db.sql(query)


def test_timestamp_keeps_its_time_beside_its_day_in_utc(db, out):
    db.set({"timezone": "Asia/Tokyo"})
    times = [datetime(1999, 12, 31, 23, 59, 59, 999999, UTC), datetime(2024, 1, 1, 20, tzinfo=UTC)]
    db.sql("ALTER TABLE t ADD at timestamptz")
    db.sql("UPDATE t SET at = (%s::timestamptz[])[id]", [times])
    db.run(out.define(partition_by="at"))
    assert out.folders() == ["at_date=1999-12-31", "at_date=2024-01-01"]
    assert [row["at"] for row in out.arrow()] == times
    expected = [(time.replace(tzinfo=None), time.date()) for time in times]
    assert out.query('SELECT "at"::timestamp, at_date FROM {files} ORDER BY id') == expected


@pytest.mark.parametrize(
    ("name", "key"), [("../a=b/%", "a_b___date"), ("_d", "d_date"), ("x y", "x_y_date_2"), ("..", "date")]
)
def test_awkward_name_stays_in_the_files(db, out, name, key):
    db.sql(f"""ALTER TABLE t ADD "{name}" date DEFAULT '2024-01-01', ADD x_y_date int""")
    db.run(out.define(partition_by=name))
    assert out.folders() == [f"{key}=2024-01-01"]
    assert out.arrow()[0][name] == out.rows(f'"{name}"')[0][0] == date(2024, 1, 1)


def test_partition_column_is_checked(db, out):
    assert db.run_error(out.define(partition_by="v")).sqlstate == "42804"
    db.sql("ALTER TABLE t ADD day date DEFAULT '2024-01-01'; UPDATE t SET day = 'infinity' WHERE id = 2")
    assert '"day"' in db.run_error(out.define(partition_by="dya", replace=True)).hint
    assert "(id)=(2)" in db.run_error(out.define(partition_by="day", replace=True)).detail
    db.run(out.define(partition_by="day", columns={"day": {"invalid": "null"}}, replace=True))
    assert (out.rows("day"), db.last_run("j").nulled_values) == ([(date(2024, 1, 1),), (None,)], 1)
    db.run(out.define(partition_by="day", columns={"day": {"type": "text"}}, replace=True))
    assert out.rows("day") == [("2024-01-01",), ("infinity",)]


def test_layouts_are_not_mixed(db, out):
    db.sql("ALTER TABLE t ADD d date DEFAULT '2024-01-01'")
    db.run(out.define(mode="append"))
    assert "another way" in db.run_error(out.define(mode="append", partition_by="d", replace=True)).message


@pytest.mark.parametrize(("day", "days", "most_files"), [("i / 300", 11, 11), ("i * 7919 % 1100", 1100, 1200)])
def test_few_files_for_each_day(db, out, day, days, most_files):
    query = f"SELECT i AS id, DATE '2020-01-01' + {day} AS d FROM generate_series(0, 3299) i"
    db.run(out.define({"query": query}, partition_by="d"))
    assert (len(out.folders()), len(out.files()) <= most_files) == (days, True)
    assert out.query("SELECT id, d FROM {files} ORDER BY id") == db.sql(query)


def test_sorting_keeps_toasted_values_and_the_order_within_a_day(db, out):
    db.sql("""
        TRUNCATE t; ALTER TABLE t ADD d date, ALTER v SET STORAGE EXTERNAL;
        INSERT INTO t SELECT i, repeat(md5(i::text), CASE WHEN i % 100 = 0 THEN 4000 ELSE 300 END),
          DATE '2024-01-09' - i % 7 FROM generate_series(0, 2500) i
    """)
    db.run(out.define({"query": "SELECT * FROM t ORDER BY id"}, partition_by="d"))
    assert out.rows("id, md5(v), d") == db.sql("SELECT id, md5(v), d FROM t ORDER BY id")
    for file in out.files():
        ids = pyarrow.parquet.ParquetFile(file).read(["id"])["id"].to_pylist()
        assert ids == sorted(ids)


def test_sorted_row_is_named_by_its_number(db, out):
    query = "SELECT DATE '2024-01-09' - i AS d, "
    query += "CASE i WHEN 2 THEN TIME '24:00' END AS bad FROM generate_series(1, 4) i"
    assert "Row number 2:" in db.run_error(out.define({"query": query}, partition_by="d")).detail
