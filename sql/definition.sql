-- What rivet_create_job accepts and refuses.  None of it needs a network or an existing table.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS rivet;
RESET client_min_messages;

CREATE SERVER shop FOREIGN DATA WRAPPER rivet_spanner
  OPTIONS (project_id 'acme', instance 'prod', database 'shop', endpoint 'http://127.0.0.1:1');
CREATE SERVER warehouse FOREIGN DATA WRAPPER rivet_bigquery
  OPTIONS (project_id 'acme', endpoint 'http://127.0.0.1:1');

-- Repeating a definition does nothing; changing one must be asked for.
SELECT rivet_create_job('copy', '{"table": "a"}', '{"table": "b"}');
SELECT rivet_create_job('copy', '{ "table":"a" }', '{"table": "b"}');
SELECT rivet_create_job('copy', '{"table": "a"}', '{"table": "c"}');
SELECT rivet_create_job('copy', '{"table": "a"}', '{"table": "c"}', replace => true);
SELECT job, source, sink, options FROM rivet.jobs;

-- Other letter case, null for absent, one name for a list, a number as a string
SELECT rivet_create_job('loose',
  '{"Server": "SHOP", "TABLE": "Orders", "query": null, "key": "id", "batch_size": "10",
    "replication": {"type": "Incremental", "column": "u", "initial_value": 0}}',
  '{"table": "orders", "mode": "UPSERT", "nonsense": null}', '{"timeout": "1 hour"}');

-- Unknown and missing keys
SELECT rivet_create_job('j', '{"tabel": "a"}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": "a", "selct": ["x"]}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": "a"}', '{"table": "b", "zzz": 1}');
SELECT rivet_create_job('j', '{"table": "a"}', '{"table": "b"}', '{"time_out": 5}');
SELECT rivet_create_job('j', '{"table": "a"}', '{"table": "b", "columns": {"x": {"typ": "text"}}}');
SELECT rivet_create_job('j', '{"table": "a", "Table": "z"}', '{"table": "b"}');
SELECT rivet_create_job('j', '{}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": "a", "replication": {"column": "u"}}', '{"table": "b"}');

-- Wrong types and values
SELECT rivet_create_job('j', '"a"', '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": 1}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": " "}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": "a.b.c"}', '{"table": "b"}');
SELECT rivet_create_job('j', jsonb_build_object('table', repeat('a', 64)), '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": "a", "key": []}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": "a", "select": ["x", "x"]}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": "a"}', '{"table": "b", "mode": "upsrt"}');
SELECT rivet_create_job('j', '{"table": "a"}', '{"table": "b"}', '{"timeout": "soon"}');
SELECT rivet_create_job('j', '{"table": "a"}', '{"table": "b"}', '{"timeout": "-1s"}');
SELECT rivet_create_job('j', '{"server": "nowhere", "table": "a"}', '{"table": "b"}');
SELECT rivet_create_job(repeat('j', 64), '{"table": "a"}', '{"table": "b"}');
SELECT rivet_create_job(NULL, '{"table": "a"}', '{"table": "b"}');
SELECT rivet_create_job('j', jsonb_build_object('table', 'a', 'select',
  (SELECT jsonb_agg('c' || i) FROM generate_series(1, 2001) i)), '{"table": "b"}');

-- Impossible combinations
SELECT rivet_create_job('j', '{"table": "a", "query": "SELECT 1"}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"query": "DELETE FROM a"}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": "a", "where": "true); DROP TABLE a; SELECT (1"}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": "a", "select": ["v"], "key": ["id"]}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"query": "SELECT 1"}', '{"table": "b", "mode": "upsert"}');
SELECT rivet_create_job('j', '{"table": "a", "replication": {"type": "full", "column": "u"}}', '{"table": "b"}');
SELECT rivet_create_job('j',
  '{"server": "shop", "table": "a", "replication": {"type": "incremental", "column": "u"}}',
  '{"table": "b", "mode": "replace"}');
SELECT rivet_create_job('j', '{"table": "a"}',
  '{"server": "warehouse", "dataset_id": "d", "table_id": "t", "method": "insert_all"}');
SELECT rivet_create_job('j', '{"server": "warehouse", "table": "a"}', '{"table": "b"}');
SELECT rivet_create_job('j', '{"table": "a"}', '{"server": "shop", "table": "b"}');
SELECT rivet_create_job('j', '{"table": "a"}', '[{"table": "b"}, {"table": "b"}]');
SELECT rivet_create_job('j', '{"table": "a"}', '[]');

-- Credentials do not belong in a job.
SELECT rivet_create_job('j', '{"server": "shop", "table": "a", "auth": {"type": "application_default"}}',
  '{"table": "b"}');

-- Steering
SELECT rivet_run('cpy');
SELECT rivet_set_bookmark('copy', '1');
SELECT rivet_set_bookmark('loose', 42);
SELECT job, source_table, target, value FROM rivet.bookmarks;
SELECT rivet_reset('loose', 'Order');
SELECT rivet_reset('loose', 'orders');
SELECT count(*) FROM rivet.bookmarks;

SELECT rivet_drop_job(job) FROM rivet.jobs;
SELECT count(*) FROM rivet.jobs;
DROP SERVER shop, warehouse;
