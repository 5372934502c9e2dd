"""Sends ADBC's Arrow batches with Google's Storage Write client, and commits all streams at once."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
import pyarrow as pa
import pyarrow.compute
from google.cloud.bigquery_storage_v1 import BigQueryWriteClient, types
from google.cloud.bigquery_storage_v1.services.big_query_write.transports import BigQueryWriteGrpcTransport

from bench.peers.drivers.adbc import MESSAGE_BYTES, read_batches


def main(url: str, queries: list[str], access: dict[str, Any], decimals: list[str]) -> None:
    table = "projects/{project_id}/datasets/{dataset_id}/tables/{table_id}".format_map(access)
    headers = [("authorization", f"Bearer {access['token']}")]
    transport = BigQueryWriteGrpcTransport(channel=_channel(access))
    client: Any = BigQueryWriteClient(transport=transport)  # type: ignore[no-untyped-call]

    def write(query: str) -> str:
        name: str = client.create_write_stream(parent=table, write_stream={"type_": "PENDING"}, metadata=headers).name
        routing = ("x-goog-request-params", f"write_stream={name}")
        with read_batches(url, query, MESSAGE_BYTES) as batches:
            # The client's AppendRowsStream comes down to this call, but sleeps while it opens.
            requests = _requests(name, batches, decimals)
            for reply in client.transport.append_rows(requests, metadata=[*headers, routing]):
                if reply.error.code:
                    raise RuntimeError(reply.error.message)
        client.finalize_write_stream(name=name, metadata=headers)
        return name

    with ThreadPoolExecutor(len(queries)) as pool:
        request = {"parent": table, "write_streams": list(pool.map(write, queries))}
    if errors := client.batch_commit_write_streams(request, metadata=headers).stream_errors:
        raise RuntimeError(errors[0])


def _channel(access: dict[str, Any]) -> Any:
    address = access["write_endpoint"].partition("://")[2]
    if "ca_file" not in access:
        return grpc.insecure_channel(address)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(Path(access["ca_file"]).read_bytes()))


def _requests(stream: str, batches: Any, decimals: list[str]) -> Iterator[Any]:
    offset = 0
    for batch in batches:
        # ADBC reads numeric as text, and BigQuery takes Arrow's decimal.
        columns = {
            name: pa.compute.cast(column.view(pa.string()), pa.decimal128(38, 9)) if name in decimals else column
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
        }
        typed = pa.record_batch(columns)
        request = types.AppendRowsRequest.pb()(offset={"value": offset})
        request.arrow_rows.rows.serialized_record_batch = typed.serialize().to_pybytes()
        if offset == 0:
            request.write_stream = stream
            request.arrow_rows.writer_schema.serialized_schema = typed.schema.serialize().to_pybytes()
        yield types.AppendRowsRequest.wrap(request)
        offset += len(batch)
