"""Streams the queries through connectorx, all at once, into a Parquet file."""

import connectorx  # type: ignore[import-not-found]

from bench.peers.drivers.arrow_file import write_parquet


def main(url: str, queries: list[str], folder: str) -> None:
    write_parquet(connectorx.read_sql(url, queries, return_type="arrow_stream"), f"{folder}/rows.parquet")
