"""Copies a table through DuckDB's postgres extension into Parquet, a file for each thread."""

import os

import duckdb

# Loading the extension counts as an import.
connection = duckdb.connect(config={"autoinstall_known_extensions": False, "preserve_insertion_order": False})
connection.load_extension(os.environ["DUCKDB_POSTGRES_EXTENSION"])


def main(url: str, table: str, threads: int, folder: str) -> None:
    connection.execute(f"SET threads = {threads}")
    connection.execute(f"ATTACH '{url}' AS source (TYPE postgres, READ_ONLY)")
    options = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, PER_THREAD_OUTPUT"
    connection.execute(f"COPY source.public.{table} TO '{folder}' ({options})")
