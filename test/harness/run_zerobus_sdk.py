"""The process that zerobus_sdk.py starts, in a directory that holds the job and the compiled row.proto."""

import pickle
from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory
from zerobus import StreamConfigurationOptions, TableProperties, ZerobusSdk

urls, credentials, table, batches, options = pickle.loads(Path("job.pickle").read_bytes())
files = descriptor_pb2.FileDescriptorSet.FromString(Path("row.desc").read_bytes()).file
Row = message_factory.GetMessages(files)["Row"]

settings = StreamConfigurationOptions(recovery_backoff_ms=10, **options)
stream = ZerobusSdk(*urls).create_stream(*credentials, TableProperties(table, Row.DESCRIPTOR), settings)
for batch in batches:
    if isinstance(batch, dict):
        stream.ingest_record_offset(Row(**batch))
    else:
        stream.ingest_records_offset([Row(**row) for row in batch])
stream.flush()
stream.close()
