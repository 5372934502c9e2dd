"""An incremental run with nothing to send."""

from harness.bigquery_job import define, incremental, stored


def test_an_idle_run_asks_nothing_of_the_service_and_loses_no_late_row(db, bigquery):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (2)")
    bigquery.create_server(db, "bigquery")
    define(db, incremental("id"))
    late = db.connect()
    late.sql("BEGIN; INSERT INTO t VALUES (1)")
    db.run("j")
    bigquery.requests.clear()

    assert [db.run("j").rows_read for _ in range(3)] == [0, 0, 0]
    assert list(bigquery.requests) == []

    late.sql("COMMIT")
    assert db.run("j").rows_written == 1
    assert stored(bigquery, "id") == [1, 2]
