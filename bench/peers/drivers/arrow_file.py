"""Writes Arrow batches as they come."""

import pyarrow
import pyarrow.parquet


def write_parquet(batches: pyarrow.RecordBatchReader, path: str) -> None:
    # Without dictionaries pyarrow is faster, and with zstd its files are no larger.
    options = {"compression": "zstd", "compression_level": 1, "use_dictionary": False}
    with pyarrow.parquet.ParquetWriter(path, batches.schema, **options) as writer:
        for batch in batches:
            writer.write_batch(batch)
