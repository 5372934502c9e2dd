-- Pauses, and the view of jobs that shows them

-- Left out of dumps, so a restored job has no row.  A copy made from a template has rows, but they
-- name another database.
CREATE TABLE rivet.homes (
  job               text   PRIMARY KEY REFERENCES rivet.definitions ON DELETE CASCADE,
  system_identifier bigint NOT NULL,
  database          oid    NOT NULL,
  paused_at         timestamptz
);
COMMENT ON TABLE rivet.homes IS 'where each job was created or last resumed; anywhere else it is paused';
COMMENT ON COLUMN rivet.homes.job IS 'the job''s name';
COMMENT ON COLUMN rivet.homes.system_identifier IS 'the cluster, as in pg_control_system(); its standbys share it';
COMMENT ON COLUMN rivet.homes.database IS 'the database''s OID';
COMMENT ON COLUMN rivet.homes.paused_at IS 'when rivet_pause was called, until rivet_resume is';
ALTER TABLE rivet.homes ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_jobs ON rivet.homes FOR SELECT USING (job IN (SELECT job FROM rivet.definitions));

CREATE VIEW rivet.pauses WITH (security_barrier) AS
  SELECT j.job, h.job IS NULL AS restored, h.paused_at
  FROM rivet.definitions j
  LEFT JOIN rivet.homes h ON h.job = j.job
    AND h.system_identifier = (SELECT system_identifier FROM pg_catalog.pg_control_system())
    AND h.database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())
  WHERE (h.job IS NULL OR h.paused_at IS NOT NULL)
    AND (pg_catalog.pg_has_role(rivet.owner_of(j.job)::oid, 'USAGE') OR pg_catalog.pg_has_role('pg_monitor', 'USAGE'));
COMMENT ON VIEW rivet.pauses IS 'a row per paused job; rivet_resume lets it run again';
COMMENT ON COLUMN rivet.pauses.job IS 'the job''s name';
COMMENT ON COLUMN rivet.pauses.restored IS 'it came from a dump, a template or an upgrade, and has not been resumed here';
COMMENT ON COLUMN rivet.pauses.paused_at IS 'when rivet_pause was called; null for a restored job';

CREATE VIEW rivet.jobs WITH (security_invoker) AS
  SELECT job, rivet.owner_of(job) AS owner, source, sink, options, search_path, created_at,
    EXISTS (SELECT FROM rivet.pauses p WHERE p.job = d.job) AS paused
  FROM rivet.definitions d;
COMMENT ON VIEW rivet.jobs IS 'a row per job';
COMMENT ON COLUMN rivet.jobs.job IS 'the job''s name';
COMMENT ON COLUMN rivet.jobs.owner IS 'the role that its runs connect as';
COMMENT ON COLUMN rivet.jobs.source IS 'what it reads';
COMMENT ON COLUMN rivet.jobs.sink IS 'where it writes';
COMMENT ON COLUMN rivet.jobs.options IS 'how it runs';
COMMENT ON COLUMN rivet.jobs.search_path IS 'the search_path at its definition, under which it runs';
COMMENT ON COLUMN rivet.jobs.created_at IS 'when it was first defined';
COMMENT ON COLUMN rivet.jobs.paused IS 'its runs are skipped; rivet.pauses says why';
