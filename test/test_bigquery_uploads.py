"""The load method's plumbing: resumable uploads to BigQuery and Cloud Storage, and jobs."""

import hashlib

import pytest

from cloud.faults import ALWAYS, Fail, LostReply, Malformed, Reset, Stall, Truncated

CHUNK = 8 << 20
SINK = {"server": "bigquery", "dataset_id": "shop", "table_id": "t", "mode": "append"}

# Each of its rows is 64 kB that do not compress.
NOISE = """SELECT i AS id, (SELECT string_agg(sha512(int8send(i * 1000 + j)), '' ORDER BY j)
           FROM generate_series(0::int8, 999) j) AS v FROM generate_series(1, {}) i"""
THREE_CHUNKS = 290


def noise(i):
    return b"".join(hashlib.sha512((i * 1000 + j).to_bytes(8, "big")).digest() for j in range(1000))


def define(db, rows=3, name="j", **keys):
    db.create_job(name, {"query": NOISE.format(rows)}, SINK | keys, replace=True)
    return name


def assert_loaded_once(bigquery, rows=3):
    assert sorted((row["id"], row["v"] == noise(row["id"])) for row in bigquery.table("shop", "t").rows) == [
        (i, True) for i in range(1, rows + 1)
    ]


def loads(bigquery):
    return [job for job in bigquery.jobs.values() if job.kind == "load"]


def ranges(service):
    return [call.headers["content-range"] for call in service.calls("upload.put")]


@pytest.fixture
def direct(db, bigquery):
    bigquery.create_server(db, "bigquery")
    return bigquery


@pytest.fixture
def staged(db, direct):
    db.sql("ALTER SERVER bigquery OPTIONS (ADD staging_uri 'gs://bucket/staging')")
    return direct.storage


@pytest.fixture(params=["direct", "staged"])
def service(request):
    """Whichever takes the upload."""
    return request.getfixturevalue(request.param)


# Uploads


def test_large_upload_goes_in_chunks_on_one_connection(db, bigquery, service):
    run = db.run(define(db, THREE_CHUNKS))
    puts = service.calls("upload.put")
    size = sum(len(put.body) for put in puts)
    assert ranges(service)[0] == f"bytes 0-{CHUNK - 1}/*"
    assert ranges(service)[-1].endswith(f"-{size - 1}/{size}")
    assert (run.bytes, len({put.connection for put in puts})) == (size, 1)
    assert_loaded_once(bigquery, THREE_CHUNKS)


def test_upload_resumes_after_short_writes_and_every_kind_of_break(db, bigquery, service):
    service.uploads.short_writes = 2
    script = {2: Fail(503), 5: Reset(), 6: LostReply()}
    rules = [service.faults.add(fault, on="upload.put", nth=nth) for nth, fault in script.items()]
    db.run(define(db, THREE_CHUNKS))
    assert [rule.fired for rule in rules] == [1, 1, 1]
    assert ranges(service)[1].startswith(f"bytes {CHUNK // 2}-")
    assert ranges(service)[2] == "bytes */*"
    assert len(service.calls("upload.begin")) == 1
    assert_loaded_once(bigquery, THREE_CHUNKS)


@pytest.mark.parametrize("fault", [Fail(503), Fail(429), Reset(), LostReply(), Truncated()], ids=repr)
def test_last_chunk_is_loaded_once(db, bigquery, service, fault):
    rule = service.faults.add(fault, on="upload.put")
    db.run(define(db))
    assert (rule.fired, len(loads(bigquery))) == (1, 1)
    assert_loaded_once(bigquery)


def test_session_lost_before_any_byte_was_dropped_starts_over(db, bigquery, service):
    service.faults.add(Fail(410), on="upload.put")
    db.run(define(db))
    assert len(service.calls("upload.begin")) == 2
    assert_loaded_once(bigquery)


def test_session_lost_later_fails_the_run_and_loads_nothing(db, bigquery, service):
    service.faults.add(Fail(404), on="upload.put", nth=2)
    error = db.run_error(define(db, THREE_CHUNKS))
    assert (error.sqlstate, "lost the upload" in error.text, loads(bigquery)) == ("08006", True, [])
    db.run(define(db))
    assert_loaded_once(bigquery)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Fail(308), "keeps none"),
        (Fail(308, headers={"Range": "bytes=0-999999999999999999999"}), "reports the range"),
        (Fail(308, headers={"Range": "bytes=0-5x"}), "reports the range"),
        (Fail(503), "status 503"),
    ],
)
def test_upload_that_cannot_go_on_gives_up(db, bigquery, service, fault, words):
    service.faults.add(fault, on="upload.put", times=ALWAYS)
    assert words in db.run_error(define(db)).text
    assert len(service.calls("upload.put")) <= 5
    assert loads(bigquery) == []


def test_stalled_upload_can_be_cancelled(db, service):
    service.faults.add(Stall(), on="upload.put")
    run = db.run_in_background(define(db))
    service.wait_for("upload.put")
    run.cancel()
    assert run.error(timeout=10).sqlstate == "57014"


def test_upload_url_is_secret_and_stays_on_the_endpoint(db, cluster, service):
    secret = "s3cret-upload-id"
    url = f"https://127.0.0.1:1/upload/elsewhere?upload_id={secret}"
    service.faults.add(Fail(200, headers={"Location": url}), on="upload.begin", times=ALWAYS)
    service.faults.add(Fail(400, f"Bad request for {url}"), on=None, containing="PAR1")
    error = db.run_error(define(db))
    assert [call.query for call in service.requests if call.path == "/upload/elsewhere"] == [{"upload_id": secret}]
    assert "[hidden]" in error.text
    assert secret not in error.text + cluster.log() + str(db.last_run("j"))


# Cloud Storage


def test_damaged_upload_is_not_loaded(db, bigquery, staged):
    staged.corrupt_uploads = True
    assert "CRC32C" in db.run_error(define(db)).text
    assert (loads(bigquery), staged.buckets["bucket"]) == ([], {})


def test_object_whose_checksum_is_not_confirmed_is_deleted(db, bigquery, staged):
    staged.faults.add(Malformed(b'{"size": "1", "crc32c": "AAAAAA=="}'), on="upload.put")
    assert db.run_error(define(db)).sqlstate == "XX001"
    assert (loads(bigquery), staged.buckets["bucket"]) == ([], {})


def test_complete_upload_whose_session_is_forgotten_is_recognised(db, bigquery, staged):
    staged.faults.add(LostReply(), on="upload.put")
    staged.faults.add(Fail(410), on="upload.put")
    db.run(define(db))
    assert [call.status for call in staged.calls("upload.begin")] == [200, 412]
    assert_loaded_once(bigquery)


def test_odd_staging_folder_stays_text(db, bigquery, staged):
    folder = "ü ?&name=#%2F'`\\/../x"
    db.sql(f"ALTER SERVER bigquery OPTIONS (SET staging_uri $$GS://Bucket/{folder}/$$)")
    db.run(define(db))
    assert staged.calls("upload.begin")[0].query["name"].startswith(f"{folder}/rivet")
    assert staged.buckets["bucket"] == {}
    assert_loaded_once(bigquery)


def test_refusals_name_the_remedy(db, staged):
    staged.faults.add(Fail(403, reason="forbidden"), on="upload.begin")
    assert "storage.objects.create" in db.run_error(define(db)).text
    for uri, words in [("gs://other", "bucket's name"), ("gs://bucket/*", '"*"'), ("gs://bucket/a//b", "two slashes")]:
        db.sql(f"ALTER SERVER bigquery OPTIONS (SET staging_uri '{uri}')")
        assert words in db.run_error("j").text


# Jobs


def test_labels_are_made_valid(db, direct):
    define(db, name="Nightly: Größe", table_id="T " + "x" * 70)
    db.sql("SELECT rivet_run('Nightly: Größe', run_id => 'Airflow/2027-01-02')")
    assert [job.labels for job in loads(direct)] == [
        {
            "managed_by": "rivet",
            "rivet_job": "nightly__gr__e",
            "rivet_op": "load",
            "rivet_table": "t_" + "x" * 61,
            "rivet_run": "airflow_2027-01-02",
        }
    ]


def test_job_is_found_after_a_lost_reply_though_the_lookup_lags(db, bigquery, staged):
    db.sql("ALTER SERVER bigquery OPTIONS (ADD location 'asia-south1')")
    bigquery.faults.add(LostReply(), on="jobs.insert")
    bigquery.faults.add(Fail(404), on="jobs.get", times=2)
    db.run(define(db))
    assert [call.status for call in bigquery.calls("jobs.insert")][1:] == [409]
    assert_loaded_once(bigquery)


def test_job_of_unknown_fate_is_settled_by_the_next_run(db, bigquery, service):
    bigquery.faults.add(Fail(503), on="jobs.get", times=ALWAYS)
    assert "could not learn how" in db.run_error(define(db, mode="replace")).text
    bigquery.faults.clear()
    db.run("j")
    assert [job.done for job in loads(bigquery)] == [True, True]
    assert_loaded_once(bigquery)


def test_id_in_doubt_is_used_up(db, direct):
    direct.faults.add(Fail(503), on="upload.put", times=ALWAYS)
    db.run_error(define(db))
    job_id = direct.calls("upload.begin")[0].json["jobReference"]["jobId"]
    assert (direct.jobs[job_id].kind, direct.table("shop", "t").rows) == ("query", [])


def test_quota_is_named_and_not_retried(db, bigquery, service):
    bigquery.fail_jobs("quotaExceeded", "Your table exceeded quota for imports", times=ALWAYS)
    error = db.run_error(define(db))
    assert (error.sqlstate, len(bigquery.jobs)) == ("53400", 1)
    assert all(words in error.text for words in ["exceeded quota for imports", "1,500", "less often", *bigquery.jobs])


def test_waiting_for_a_job_slows_down_and_can_be_cancelled(db, direct):
    direct.hold_jobs = True
    run = db.run_in_background(define(db))
    direct.wait_for("jobs.get", 8)
    run.cancel()
    assert run.error(timeout=10).sqlstate == "57014"
    polls = direct.calls("jobs.get")
    assert polls[7].time - polls[6].time > 0.15
