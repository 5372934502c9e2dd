"""The world that the manual's examples assume: a shop's tables, its servers and its files, all on loopback."""

import json
import re

from psycopg.sql import SQL

from harness import wait_until
from harness.process import LOOPBACK, run

ORDERS = """
CREATE TABLE public.orders (id bigint PRIMARY KEY, total numeric(12, 2), status text,
                            created_at timestamptz DEFAULT now(), updated_at timestamptz DEFAULT now());
INSERT INTO public.orders SELECT i, 600 * i, 'paid' FROM generate_series(1, 3) i
"""
SPANNER_ORDERS = """CREATE TABLE Orders (id INT64 NOT NULL, total NUMERIC, status STRING(MAX), ShippedAt TIMESTAMP,
                     created_at TIMESTAMP, updated_at TIMESTAMP) PRIMARY KEY (id)"""
ORDER = {"total": "19.90", "status": "paid", "created_at": "2026-01-02T00:00:00Z", "updated_at": "2026-01-02T00:00:00Z"}
SHOP = """
CREATE SCHEMA shop;
CREATE TABLE shop.orders (id int PRIMARY KEY); INSERT INTO shop.orders VALUES (1);
CREATE TABLE shop.users (id int PRIMARY KEY, country text, email text); INSERT INTO shop.users VALUES (1, 'NZ', '')
"""
INCREMENTAL = {"type": "incremental", "column": "updated_at"}
WAREHOUSE = {"server": "warehouse", "dataset_id": "shop"}
JOBS = {
    "orders_in": ({"server": "shop", "table": "Orders", "replication": INCREMENTAL}, {"table": "pulled_orders"}),
    "orders_out": ({"table": "orders", "replication": INCREMENTAL}, WAREHOUSE | {"table_id": "orders"}),
    "shop_out": ({"tables": ["shop.*"], "replication": {"type": "incremental"}}, WAREHOUSE | {"table_id": "{table}"}),
}
SERVERS = {"shop": "rivet_spanner", "warehouse": "rivet_bigquery", "lake": "rivet_zerobus"}

# An example's options are validated as written, and then replaced within the same statement, so that no run sees them.
REDIRECT = """
CREATE SCHEMA examples;
CREATE FUNCTION examples.merge(options text[], replacements jsonb) RETURNS text[] RETURN ARRAY(
  SELECT key || '=' || value
  FROM jsonb_each_text(coalesce((SELECT jsonb_object_agg(option_name, option_value)
                                 FROM pg_options_to_table(options)), jsonb_build_object()) || replacements));
CREATE TABLE examples.stand_ins AS
  SELECT key AS wrapper, value -> 0 AS server, value -> 1 AS mapping FROM jsonb_each({stand_ins});
CREATE FUNCTION examples.redirect() RETURNS event_trigger SECURITY DEFINER LANGUAGE plpgsql AS $$
BEGIN
  UPDATE pg_foreign_server SET srvoptions = examples.merge(srvoptions, server)
  FROM pg_foreign_data_wrapper w, examples.stand_ins WHERE w.oid = srvfdw AND wrapper = fdwname;
  UPDATE pg_user_mapping SET umoptions = examples.merge(umoptions, mapping)
  FROM pg_foreign_server s, pg_foreign_data_wrapper w, examples.stand_ins
  WHERE s.oid = umserver AND w.oid = srvfdw AND wrapper = fdwname;
  IF EXISTS (SELECT FROM pg_foreign_server JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw
             WHERE fdwname NOT IN (SELECT wrapper FROM examples.stand_ins))
     OR EXISTS (SELECT FROM (SELECT srvoptions FROM pg_foreign_server UNION SELECT umoptions FROM pg_user_mapping) o
                WHERE srvoptions::text ~* {elsewhere}) THEN
    RAISE 'the example leads to a host that has no stand-in';
  END IF;
END $$;
CREATE EVENT TRIGGER redirect ON ddl_command_end
  WHEN TAG IN ('CREATE SERVER', 'ALTER SERVER', 'CREATE USER MAPPING', 'ALTER USER MAPPING')
  EXECUTE FUNCTION examples.redirect()
"""


class World:
    """Runs one page's blocks in psql, in order, and then each job that a block has defined but not run.
    What it has scheduled with pg_cron runs at its end.

    A page finds what it does not create itself: the extension, the SERVERS, a table of orders here and in Spanner, and
    those of the JOBS that it names. Absolute paths in its strings lead into a temporary directory.
    """

    def __init__(self, db, blocks, fixture, bigquery, zerobus):
        """`fixture(name)` gives any of pytest's."""
        self.db, self.fixture, self.bigquery, self.zerobus = db, fixture, bigquery, zerobus
        self._blocks = blocks
        self._root = db.cluster.make_directory()
        self._steps = {}
        self.spanner = fixture("spanner_emulator").create_database(SPANNER_ORDERS)
        self.spanner.write("Orders", [ORDER | {"id": number} for number in (1, 2, 3)])
        self._stand_ins = {
            "rivet_spanner": (self.spanner.options | bigquery.auth.endpoint_options(), {}),
            "rivet_bigquery": (bigquery.server_options(), {}),
            "rivet_zerobus": (zerobus.server_options(), zerobus.mapping_options()),
        }
        elsewhere = rf"https?:(?!//{re.escape(LOOPBACK)}:\d)"
        db.sql(SQL(REDIRECT).format(stand_ins=json.dumps(self._stand_ins), elsewhere=elsewhere))
        self._furnish("\n".join(blocks))

    def _furnish(self, page):
        if "CREATE EXTENSION rivet" in page:
            self.db.sql("DROP EXTENSION rivet")
        else:
            for name, wrapper in SERVERS.items():
                options, mapping = self._stand_ins[wrapper]
                if not re.search(rf"CREATE SERVER {name}\b", page):
                    self.db.create_server(name, wrapper, options, mapping or {"auth": "application_default"})
        if not re.search(r'sink +=> \'\{"table": "(public\.)?orders"', page):
            self.db.sql(ORDERS)
        self.write_file("/etc/rivet/shop.json", json.dumps(self.bigquery.auth.service_account_key()))
        if "shop.*" in page or "'shop_out'" in page:
            self.db.sql(SHOP)
        for name, definition in JOBS.items():
            if f"'{name}'" in page and f"rivet_create_job('{name}'" not in page:
                self.job(name, *definition)

    # For a page's set-up

    def path(self, name):
        """Where an example's absolute path leads."""
        return self._root / name.lstrip("/").replace("/", "-")

    def write_file(self, name, text):
        self.path(name).write_text(text)
        self.path(name).chmod(0o644)

    def instead(self, containing, step):
        """Have `step(block)` take the place of psql for the one block with this text, as for another system's SQL."""
        (block,) = [block for block in self._blocks if containing in block]
        self._steps[block] = step

    def job(self, name, source, sink, options=None):
        """Define and run a job that the page takes for granted."""
        self.db.create_job(name, source, sink, options)
        self._prove(name)

    # Running

    def psql(self, block):
        known = self._jobs()
        script = re.sub(r"""(?<=['"])/[\w./-]+""", lambda name: str(self.path(name[0])), block)
        output = run([self.db.cluster.bindir / "psql", "-X", "-v", "ON_ERROR_STOP=1", self.db.conninfo], input=script)
        for job in self._jobs() - known:
            self._prove(job)
        return output

    def follow_page(self):
        for block in self._blocks:
            print(block)
            print(self._steps.get(block, self.psql)(block))
        if self.db.value("SELECT to_regclass('cron.job')"):
            for command in self.db.column("SELECT command FROM cron.job"):
                self.db.sql(command)

    def _jobs(self):
        exists = self.db.value("SELECT to_regclass('rivet.jobs')")
        return set(self.db.column("SELECT job FROM rivet.jobs")) if exists else set()

    def _prove(self, job):
        """The job must move rows."""

        def runs():
            return self.db.sql("SELECT rows_written, error FROM rivet.runs WHERE job = %s", [job])

        if self.db.value("SELECT options ? 'every' FROM rivet.jobs WHERE job = %s", [job]):
            wait_until(lambda: any(map(any, runs())), what=f"job {job} to run by itself")
        elif not runs():
            self.db.run(job)
        assert not any(error for _, error in runs())
        assert any(rows for rows, _ in runs()), f"job {job} wrote no row"
