"""Databricks' own SDK accepts the Zerobus stand-in, and rivet's rows arrive there as the SDK's do."""

import pytest

from cloud.zerobus import FailAfterStoring, Rotate
from harness.zerobus_sdk import sdk_ingest

TABLE = "main.default.t"
BATCHES = [[{"id": 2 * number}, {"id": 2 * number + 1}] for number in range(6)]


@pytest.fixture
def table(zerobus):
    zerobus.sql(f"CREATE TABLE {TABLE} (id BIGINT NOT NULL, pairs MAP<STRING, INT>)")
    return zerobus.table(TABLE)


def test_sdk_ingests_batches_and_lone_records(zerobus, table):
    sdk_ingest(zerobus, TABLE, [*BATCHES, {"id": 12, "pairs": {"a": 1}}])
    assert table.column("id") == list(range(13))
    assert table.rows[-1]["pairs"] == {"a": 1}
    (stream,) = zerobus.streams
    assert [batch.count for batch in stream.batches if batch.acked] == [2] * 6 + [1]
    assert [token.table for token in zerobus.workspace.tokens.values()] == [None, TABLE]


def test_sdk_drains_and_goes_on_in_a_new_stream_when_told_to_close(zerobus, table):
    zerobus.faults.add(Rotate(grace=30), on="batch", nth=3)
    sdk_ingest(zerobus, TABLE, BATCHES, max_inflight_records=1)
    first, second = zerobus.streams
    # The SDK sometimes lets one more batch out on the old stream, and then sends it again.
    assert [row["id"] for row in first.rows] in (list(range(6)), list(range(8)))
    assert [row["id"] for row in second.rows] == list(range(6, 12))
    assert first.batches[2].acked < second.opened < first.signalled + 30


def test_sdk_resends_what_was_stored_but_not_acknowledged(zerobus, table):
    zerobus.acks_before_failure = True
    zerobus.faults.add(FailAfterStoring(), on="batch", nth=3)
    sdk_ingest(zerobus, TABLE, BATCHES, max_inflight_records=1)
    assert table.column("id") == [*range(6), *range(4, 12)]


def test_sdk_gives_up_on_a_refused_row(zerobus, table):
    zerobus.refuse_row = lambda row: row["id"] == 3
    with pytest.raises(RuntimeError, match="Record decoder/encoder error"):
        sdk_ingest(zerobus, TABLE, BATCHES)
    assert table.column("id") == [0, 1]
