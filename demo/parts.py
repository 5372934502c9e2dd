"""The tour. A part is a function of the console and the stage, listed in PARTS in __main__.py."""

import duckdb

from cloud.auth import GoogleApi
from cloud.zerobus import Zerobus
from demo.console import Console
from demo.shop import CUSTOMERS, ORDERS
from demo.stage import Stage


def option_list(options: dict[str, str]) -> str:
    return ",\n              ".join(f"{key} '{value}'" for key, value in options.items())


def create_server(console: Console, name: str, service: GoogleApi | Zerobus, mapping: dict[str, str]) -> None:
    console.sql(f"""
            CREATE SERVER {name} FOREIGN DATA WRAPPER {service.wrapper} OPTIONS (
              {option_list(service.server_options())});
            CREATE USER MAPPING FOR CURRENT_USER SERVER {name} OPTIONS (
              {option_list(mapping)});
    """)


def connect(console: Console, stage: Stage) -> None:
    console.heading("Connect")
    console.say("""
        A connection is a foreign server, and its credentials are in a user mapping. The endpoints and ca_file lead to
        the stand-ins on this machine; leave them out to reach Google Cloud.
    """)
    console.sql("CREATE EXTENSION rivet;")
    key = {"auth": "service_account_key_path", "path": str(stage.key_file)}
    create_server(console, "shop", stage.spanner, key)
    create_server(console, "warehouse", stage.bigquery, key)


def pull_from_spanner(console: Console, _: Stage) -> None:
    console.heading("Pull from Spanner")
    console.say(f"""
        A shop keeps {CUSTOMERS:,} customers and {ORDERS:,} orders in Spanner. One job copies the customers whole each
        time; the other follows the orders by updated_at.
    """)
    console.sql("""
        SELECT rivet_create_job('customers_in',
          source => '{"server": "shop", "table": "Customers"}',
          sink   => '{"table": "public.customers"}');
    """)
    console.sql("""
        SELECT rivet_create_job('orders_in',
          source => '{"server": "shop", "table": "Orders",
                      "replication": {"type": "incremental", "column": "updated_at"}}',
          sink   => '{"table": "public.orders"}');
    """)
    console.sql("SELECT * FROM rivet_run('customers_in');")
    console.sql("SELECT * FROM rivet_run('orders_in');")
    console.say("rivet made both tables, with matching types and primary keys. From here on it is ordinary SQL.")
    console.sql("SELECT id, status, items, total, shipping FROM orders ORDER BY id DESC LIMIT 4;")
    console.sql("""
        SELECT city, count(*) AS orders, round(sum(total), 2) AS revenue
        FROM orders JOIN customers c ON c.id = customer_id
        GROUP BY city ORDER BY revenue DESC LIMIT 4;
    """)


def show_warehouse(console: Console, stage: Stage) -> None:
    changes = len(stage.bigquery.table("shop", "orders__changes").rows)
    console.say(f"BigQuery's table shop.orders__changes holds {changes:,} rows. The view shop.orders ends with these:")
    rows = stage.bigquery.query("SELECT id, status, total, updated_at FROM shop.orders ORDER BY id DESC LIMIT 4")
    console.table(
        ["id", "status", "total", "updated_at"],
        [[row["id"], row["status"], f"{row['total']:.2f}", f"{row['updated_at']:%F %T}"] for row in rows],
    )


def push_to_bigquery(console: Console, stage: Stage) -> None:
    console.heading("Push to BigQuery")
    console.say("""
        Each run of this job loads the orders that are new or changed, exactly once, into a log in BigQuery. rivet
        creates the log, and a view that shows each order as it is now.
    """)
    console.sql("""
        SELECT rivet_create_job('orders_out',
          source => '{"table": "public.orders", "replication": {"type": "incremental"}}',
          sink   => '{"server": "warehouse", "dataset_id": "shop", "table_id": "orders"}');
    """)
    console.sql("SELECT * FROM rivet_run('orders_out');")
    show_warehouse(console, stage)


def change_and_run_again(console: Console, stage: Stage) -> None:
    console.heading("Change some rows, and run again")
    stage.shop.set_status(ORDERS - 1, "shipped")
    stage.shop.set_status(ORDERS, "cancelled")
    stage.shop.place_order()
    console.say(f"""
        In Spanner, order {ORDERS - 1} has shipped, order {ORDERS} is cancelled and order {ORDERS + 1} is new. The job
        reads only what lies past its bookmark: these three rows.
    """)
    console.sql("SELECT * FROM rivet_run('orders_in');")
    console.sql("SELECT id, status, total, updated_at FROM orders ORDER BY id DESC LIMIT 4;")
    console.sql("SELECT * FROM rivet_run('orders_out');")
    show_warehouse(console, stage)


def stream_to_two_sinks(console: Console, stage: Stage) -> None:
    console.heading("Stream to BigQuery and Databricks at once")
    console.say("Databricks takes rows through Zerobus. Given a SQL warehouse, rivet creates the table and its view.")
    create_server(console, "lake", stage.zerobus, stage.zerobus.mapping_options())
    console.say("A job with two sinks reads its source once. This one reads Spanner, and needs no local table.")
    console.sql("""
        SELECT rivet_create_job('customers_out',
          source => '{"server": "shop", "table": "Customers"}',
          sink   => '[{"server": "warehouse", "dataset_id": "shop", "table_id": "customers", "method": "write"},
                      {"server": "lake", "table": "main.shop.customers", "mode": "changes"}]');
    """)
    console.sql("SELECT * FROM rivet_run('customers_out');")
    count = len(stage.bigquery.table("shop", "customers").rows)
    console.say(f"BigQuery has {count:,} customers. In Databricks, the view main.shop.customers ends with these:")
    console.records(stage.zerobus.sql("SELECT * FROM main.shop.customers ORDER BY id DESC LIMIT 4"))


def write_parquet(console: Console, stage: Stage) -> None:
    console.heading("Write Parquet files")
    console.say("A sink with a path writes to a directory on the server, and needs no cloud.")
    console.sql(f"""
        SELECT rivet_create_job('orders_files',
          source => '{{"table": "public.orders"}}',
          sink   => '{{"path": "{stage.export}"}}');
    """)
    console.sql("SELECT * FROM rivet_run('orders_files');")
    query = f"SELECT status, count(*) AS orders FROM '{stage.export}/**/*.parquet' GROUP BY status ORDER BY status"
    console.say(f"DuckDB reads them: {query}")
    console.table(["status", "orders"], duckdb.execute(query).fetchall())


def make_a_mistake(console: Console, _: Stage) -> None:
    console.heading("Make a mistake")
    console.say("A definition is checked when the job is created.")
    console.sql(
        """
        SELECT rivet_create_job('typo',
          source => '{"server": "shop", "tabel": "Orders"}',
          sink   => '{"table": "public.orders"}');
        """,
        fails=True,
    )


def look_back(console: Console, _: Stage) -> None:
    console.heading("See what happened")
    console.sql("SELECT job, status, rows_read, rows_written, started_at FROM rivet.runs ORDER BY started_at;")
    console.sql("SELECT job, value FROM rivet.bookmarks WHERE value IS NOT NULL;")


def hand_over(console: Console, stage: Stage) -> None:
    console.heading("Your turn")
    console.say(r"""
        The shop now takes an order every second. Try SELECT * FROM rivet_run('orders_in'); and look around with
        \d orders or TABLE rivet.jobs; Leave with \q, which stops everything.
    """)
    with stage.shop.trading():
        console.interact()
