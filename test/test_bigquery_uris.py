"""The "uris" source: Parquet files that are in Cloud Storage already."""

import datetime
import decimal
import io

import pyarrow
import pyarrow.parquet
import pytest

from cloud.faults import ALWAYS, Fail, LostReply

SINK = {"server": "bigquery", "dataset_id": "shop", "table_id": "t"}
FIRST_DAY = datetime.date(2024, 2, 27)


def parquet(**columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), file)
    return file.getvalue()


def source(uris="gs://bucket/in/*", **types):
    return {"uris": uris, "columns": [{"name": k, "type": v} for k, v in (types or {"id": "INT64"}).items()]}


def define(db, files=None, **keys):
    db.create_job("j", files or source(), SINK | keys, replace=True)
    return "j"


def ids(bigquery):
    return sorted(row["id"] for row in bigquery.table("shop", "t").rows)


def loads(bigquery):
    return [job.configuration["sourceUris"] for job in bigquery.jobs.values() if job.kind == "load"]


def daily_files(days):
    dates = [FIRST_DAY + datetime.timedelta(i) for i in range(days)]
    return {f"in/day={day}/0.parquet": parquet(id=[i], day=[day]) for i, day in enumerate(dates)}


@pytest.fixture
def bucket(db, bigquery):
    bigquery.create_server(db, "bigquery")
    return bigquery.storage.buckets["bucket"]


def test_bad_definitions_are_refused_without_a_request(db, bigquery, bucket):
    for source_keys, sink, words in [
        ({"uris": "s3://bucket/a"}, SINK, "gs://"),
        ({"uris": "gs://bucket/in/"}, SINK, "folder/*.parquet"),
        ({"uris": "gs://bucket/**/*.parquet"}, SINK, 'one "*"'),
        ({"uris": "gs://a?b/c"}, SINK, "bucket's name"),
        ({"uris": []}, SINK, "source.uris"),
        ({"columns": None}, SINK, "source.columns"),
        ({"columns": {"id": "INT64"}}, SINK, '{"name": "id"'),
        (source(id="INT46"), SINK, '"INT64"'),
        (source(id="INTERVAL"), SINK, "from Parquet"),
        (source(**{"a.b": "INT64"}), SINK, "column name"),
        ({"table": "t"}, SINK, "source.table"),
        ({"where": "id > 1"}, SINK, "source.where"),
        ({"replication": {"type": "incremental"}}, SINK, "source.replication"),
        ({}, {"table": "t"}, '"load"'),
        ({}, SINK | {"method": "insert_all", "mode": "append"}, '"load"'),
        ({}, SINK | {"mode": "changes"}, "sink.mode"),
        ({}, SINK | {"columns": {"id": {"name": "other"}}}, "sink.columns"),
    ]:
        assert words in db.create_job_error("j", source() | source_keys, sink).text, (source_keys, sink)
    assert bigquery.requests == bigquery.storage.requests == []


@pytest.mark.parametrize("json", [{}, {"doc": ("JSON", '{"a":1}')}], ids=["job", "statement"])
def test_columns_land_in_their_declared_types(db, bigquery, bucket, json):
    columns = json | {
        "id": ("int64", 2**63 - 1),
        "order": ("STRING", "ü"),
        "price": ("NUMERIC", decimal.Decimal("1.25")),
        "local": ("DATETIME", datetime.datetime(2024, 2, 29, 1, 2, 3)),
        "tags": ("ARRAY<STRING>", ["a", "b"]),
    }
    bucket["in/it's `a` \\ file?#%2F&ü.parquet"] = parquet(**{k: [v] for k, (_, v) in columns.items()})
    run = db.run(define(db, source(**{k: kind for k, (kind, _) in columns.items()})))
    (row,) = bigquery.table("shop", "t").rows
    assert (run.rows_read, run.rows_written, run.bytes) == (1, 1, 0)
    assert bigquery.table("shop", "t").types.get("doc") == ("JSON" if json else None)
    assert all(row[k] == v for k, (_, v) in columns.items() if k != "doc") and None not in row.values()


def test_each_file_is_loaded_once_and_none_is_deleted(db, bigquery, bucket):
    db.sql("ALTER SERVER bigquery OPTIONS (ADD staging_uri 'gs://bucket/in')")
    bigquery.storage.page_size = 2
    bucket |= {f"in/{name}.parquet": parquet(id=[i]) for i, name in enumerate(["a", "b", "_c", "deep/er/d"])}
    bucket |= {"in/": b"", "in/_SUCCESS": b"", "in/.a.parquet.crc": b"x", "inner.parquet": parquet(id=[9])}
    before = dict(bucket)
    uris = ["gs://bucket/in/*", "gs://bucket/in/*d.parquet", "GS://Bucket/in/a.parquet"]
    assert db.run(define(db, source(uris))).rows_written == 4
    assert (ids(bigquery), bucket) == ([0, 1, 2, 3], before)


def test_replace_is_all_or_nothing(db, bigquery, bucket):
    bucket["in/a"] = parquet(id=[1, 2])
    db.run(define(db))
    bucket |= {"in/a": parquet(id=[3]), "in/b": b"not Parquet", "in/c": parquet(id=[4])}
    assert db.run_error("j").sqlstate == "22000"
    assert (ids(bigquery), db.last_run("j").rows_written) == ([1, 2], 0)
    del bucket["in/b"]
    assert db.run("j").rows_written == 2
    assert ids(bigquery) == [3, 4]


def test_append_loads_once_a_run(db, bigquery, bucket):
    bucket["in/a"] = parquet(id=[1])
    bigquery.faults.add(LostReply(), on="jobs.insert")
    db.run(define(db, mode="append"))
    assert ids(bigquery) == [1]
    assert db.run("j").rows_written == 1
    assert ids(bigquery) == [1, 1]


def test_earlier_runs_rows_are_not_counted_as_this_runs(db, bigquery, bucket):
    bucket["in/a"] = parquet(id=[1, 2])
    bigquery.faults.add(Fail(503), on="jobs.get", times=ALWAYS)
    db.run_error(define(db))
    bigquery.faults.clear()
    run = db.run("j")
    assert (run.rows_read, run.rows_written, ids(bigquery)) == (2, 2, [1, 2])


@pytest.mark.parametrize(
    ("files", "uris", "words"),
    [
        ({}, "gs://bucket/In/*", "no file matches"),
        ({}, "gs://bucket/in/missing", "status 404"),
        ({"in/a*": parquet(id=[2])}, "gs://bucket/in/*", "wildcard"),
        ({"in/b": b"id\n1\n2\n3\n4\n5\n"}, "gs://bucket/in/b", "not a Parquet file"),
        ({"in/b": b"PAR1\xff\xff\xff\xffPAR1"}, "gs://bucket/in/b", "not a Parquet file"),
        ({"in/b": parquet(ident=[2])}, "gs://bucket/in/b", 'no column "id"'),
    ],
    ids=["no match", "missing", "star", "csv", "bad footer", "other column"],
)
def test_a_slip_leaves_the_table_alone(db, bigquery, bucket, files, uris, words):
    bucket["in/a"] = parquet(id=[1])
    db.run(define(db))
    bucket |= files
    assert words in db.run_error(define(db, source(uris))).text
    assert ids(bigquery) == [1]


def test_column_that_is_only_in_folder_names_is_not_loaded_as_null(db, bigquery, bucket):
    bucket["in/day=2024-02-29/0.parquet"] = parquet(id=[1])
    error = db.run_error(define(db, source(id="INT64", day="DATE")))
    assert ('no column "day"' in error.text, "folder" in error.text, bigquery.jobs) == (True, True, {})


def test_older_files_may_lack_a_column(db, bigquery, bucket):
    bucket |= {"in/1": parquet(id=[1]), "in/2": parquet(ID=[2], v=["x"])}
    db.run(define(db, source(id="INT64", v="STRING")))
    assert bigquery.table("shop", "t").rows == [{"id": 1, "v": None}, {"id": 2, "v": "x"}]


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_date_folders_keep_jobs_within_the_partition_limit(db, bigquery, bucket, monkeypatch, mode):
    monkeypatch.setattr("cloud.bigquery.writes.MAX_PARTITIONS_PER_JOB", 3)
    bucket |= daily_files(8)
    bucket["in/day=__HIVE_DEFAULT_PARTITION__/0.parquet"] = parquet(id=[8], day=pyarrow.nulls(1, pyarrow.date32()))
    define(db, source(id="INT64", day="DATE"), partition_by="day", max_partitions_per_job=3, mode=mode)
    assert [db.run("j").rows_written for _ in range(2)] == [9, 9]
    assert ids(bigquery) == sorted([*range(9)] * (1 if mode == "replace" else 2))


def test_more_files_than_one_job_takes(db, bigquery, bucket):
    bucket |= dict.fromkeys((f"in/{i:05}" for i in range(10_001)), parquet(id=[1]))
    bigquery.storage.matching = lambda uri: [bucket["in/00000"]] if uri.endswith("00") else []  # For speed.
    assert db.run(define(db, mode="append")).rows_written == 101
    assert [len(uris) for uris in loads(bigquery)] == [10_000, 1]


def test_on_the_independent_emulators(db, bigquery_emulator):
    dataset = bigquery_emulator.dataset
    bigquery_emulator.create_server(db)
    for name, data in daily_files(3).items():
        bigquery_emulator.put_object(f"{dataset}/{name}", data)
    files = source(f"gs://bucket/{dataset}/in/*.parquet", id="INT64", day="DATE")
    define(db, files, dataset_id=dataset, partition_by="day")
    assert [db.run("j").rows_written for _ in range(2)] == [3, 3]
    assert bigquery_emulator.rows("t") == [{"id": i, "day": FIRST_DAY + datetime.timedelta(i)} for i in range(3)]
