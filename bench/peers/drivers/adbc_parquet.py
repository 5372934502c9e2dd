"""Streams each query through ADBC into a Parquet file, all at once."""

from concurrent.futures import ThreadPoolExecutor

from bench.peers.drivers.adbc import read_batches
from bench.peers.drivers.arrow_file import write_parquet


def main(url: str, queries: list[str], folder: str) -> None:
    def export(number: int, query: str) -> None:
        with read_batches(url, query) as batches:
            write_parquet(batches, f"{folder}/{number}.parquet")

    with ThreadPoolExecutor(len(queries)) as pool:
        list(pool.map(export, range(len(queries)), queries))
