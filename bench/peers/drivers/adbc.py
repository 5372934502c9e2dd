"""Reads a query as Arrow batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import adbc_driver_postgresql.dbapi  # type: ignore[import-not-found]

# For a batch that goes on as one request.
MESSAGE_BYTES = 1 << 20


@contextmanager
def read_batches(url: str, query: str, batch_bytes: int = 1 << 24) -> Iterator[Any]:
    """The default size is ADBC's own."""
    with adbc_driver_postgresql.dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(batch_bytes)})
        cursor.execute(query)
        yield cursor.fetch_record_batch()
