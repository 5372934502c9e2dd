"""Streams each query through ADBC into a Parquet file, all at once."""

from concurrent.futures import ThreadPoolExecutor

import adbc_driver_postgresql.dbapi  # type: ignore[import-not-found]
import pyarrow.parquet


def main(url: str, queries: list[str], folder: str) -> None:
    def export(number: int, query: str) -> None:
        with adbc_driver_postgresql.dbapi.connect(url) as connection, connection.cursor() as cursor:
            cursor.execute(query)
            batches = cursor.fetch_record_batch()
            with pyarrow.parquet.ParquetWriter(f"{folder}/{number}.parquet", batches.schema, compression="zstd") as out:
                for batch in batches:
                    out.write_batch(batch)

    with ThreadPoolExecutor(len(queries)) as pool:
        list(pool.map(export, range(len(queries)), queries))
