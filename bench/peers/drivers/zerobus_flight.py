"""Sends ADBC's Arrow batches with Databricks' SDK."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.compute
from zerobus.sdk.sync import ZerobusSdk  # type: ignore[import-untyped]

from bench.peers.drivers.adbc import MESSAGE_BYTES, read_batches


def main(url: str, queries: list[str], access: dict[str, Any]) -> None:
    sdk = ZerobusSdk(access["endpoint"], access["workspace_url"])

    def ingest(query: str) -> None:
        with read_batches(url, query, MESSAGE_BYTES) as batches:
            schema = pa.schema([(field.name, _large(field.type)) for field in batches.schema])
            stream = sdk.create_arrow_stream(access["table"], schema, access["client_id"], access["client_secret"])
            for batch in batches:
                stream.ingest_batch(batch.cast(schema))
        stream.flush()
        stream.close()

    with ThreadPoolExecutor(len(queries)) as pool:
        list(pool.map(ingest, queries))


def _large(kind: Any) -> Any:
    """Zerobus takes text and bytes with 64-bit offsets, and decimals as text."""
    if pa.types.is_list(kind):
        return pa.list_(_large(kind.value_type))
    plain = getattr(kind, "storage_type", kind)
    return {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(plain, plain)
