"""Streams each query through ADBC into a Parquet file, all at once."""

from concurrent.futures import ThreadPoolExecutor

import adbc_driver_postgresql.dbapi  # type: ignore[import-not-found]

from bench.peers.drivers.arrow_file import write_parquet


def main(url: str, queries: list[str], folder: str) -> None:
    def export(number: int, query: str) -> None:
        with adbc_driver_postgresql.dbapi.connect(url) as connection, connection.cursor() as cursor:
            cursor.execute(query)
            write_parquet(cursor.fetch_record_batch(), f"{folder}/{number}.parquet")

    with ThreadPoolExecutor(len(queries)) as pool:
        list(pool.map(export, range(len(queries)), queries))
