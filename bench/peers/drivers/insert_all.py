"""Reads with psycopg, and posts with Google's BigQuery client."""

from functools import partial
from typing import Any

import psycopg
import requests
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from psycopg.rows import dict_row

from bench.peers.drivers.processes import in_processes


def main(url: str, queries: list[str], access: dict[str, Any], batch_rows: int) -> None:
    in_processes(partial(_send, url, access, batch_rows), queries)


def _send(url: str, access: dict[str, Any], batch_rows: int, query: str) -> None:
    http = requests.Session()
    http.headers["Authorization"] = f"Bearer {access['token']}"
    http.verify = access.get("ca_file", True)
    options = {"api_endpoint": access["endpoint"]}
    anonymous = AnonymousCredentials()  # type: ignore[no-untyped-call]
    client = bigquery.Client(access["project_id"], anonymous, http, client_options=options)
    table = "{project_id}.{dataset_id}.{table_id}".format_map(access)
    with psycopg.connect(url, row_factory=dict_row) as connection, connection.cursor("rows", binary=True) as cursor:
        cursor.execute(query)
        while rows := cursor.fetchmany(batch_rows):
            if errors := client.insert_rows_json(table, rows, row_ids=bigquery.AutoRowIDs.DISABLED):
                raise RuntimeError(errors[0])
