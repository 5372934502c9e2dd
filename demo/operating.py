"""The second half of the tour: living with jobs."""

from demo.console import Console
from demo.stage import Stage
from harness import wait_until


def query_spanner(console: Console, _: Stage) -> None:
    console.heading("Query Spanner in place")
    console.say("Its tables can be foreign tables too. Spanner does the filtering, sorting and limiting.")
    console.sql("CREATE SCHEMA live; IMPORT FOREIGN SCHEMA public FROM SERVER shop INTO live;")
    console.sql("SELECT id, status, total FROM live.orders WHERE id > 9998 ORDER BY id LIMIT 3;")


def follow_changes(console: Console, stage: Stage) -> None:
    console.heading("Follow every change, as it happens")
    console.say("A cdc job sees deletes too. This one runs by itself, and comes back after a restart.")
    console.sql("""
        SELECT rivet_create_job('customers_live',
          source  => '{"table": "public.customers", "replication": {"type": "cdc"}}',
          sink    => '{"server": "lake", "table": "main.shop.live"}',
          options => '{"every": "continuous"}');
    """)
    with stage.cluster.connect(console.database) as db:
        wait_until(lambda: db.bookmark("customers_live"), what="the first copy")
    console.sql("DELETE FROM customers WHERE id > 2; UPDATE customers SET city = 'Lisboa' WHERE id = 1;")
    view = "SELECT id, name, city FROM main.shop.live ORDER BY id"
    wait_until(lambda: len(stage.zerobus.sql(view)) == 2, what="the changes")
    console.say("A moment later, the view main.shop.live in Databricks has just these:")
    console.records(stage.zerobus.sql(view))
    console.say("rivet_verify has each end compute a checksum of its rows.")
    console.sql("SELECT target, status, source_rows, target_rows FROM rivet_verify('customers_live');")


def mend_a_failure(console: Console, stage: Stage) -> None:
    console.heading("Find a failure, and mend it")
    console.say("Someone adds a constraint, and then Spanner has an order that breaks it.")
    console.sql("ALTER TABLE orders ADD CONSTRAINT known CHECK (status <> 'lost');")
    stage.shop.set_status(7, "lost")
    console.sql("SELECT * FROM rivet_run('orders_in');", fails=True)
    console.sql("SELECT job, state, rows_written, sqlstate FROM rivet.status ORDER BY job;")
    console.say("No row is lost: once the cause is gone, the next run brings it.")
    console.sql("ALTER TABLE orders DROP CONSTRAINT known;")
    console.sql("SELECT * FROM rivet_run('orders_in');")
