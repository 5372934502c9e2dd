-- Catalog

CREATE TABLE rivet.definitions (
  job         text        PRIMARY KEY,
  source      jsonb       NOT NULL,
  sink        jsonb       NOT NULL,
  options     jsonb       NOT NULL,
  search_path text        NOT NULL,
  created_at  timestamptz NOT NULL DEFAULT now()
);
COMMENT ON TABLE rivet.definitions IS 'the stored part of rivet.jobs';
COMMENT ON COLUMN rivet.definitions.job IS 'the job''s name';
COMMENT ON COLUMN rivet.definitions.source IS 'what it reads';
COMMENT ON COLUMN rivet.definitions.sink IS 'where it writes';
COMMENT ON COLUMN rivet.definitions.options IS 'how it runs';
COMMENT ON COLUMN rivet.definitions.search_path IS 'the search_path at its definition, under which it runs';
COMMENT ON COLUMN rivet.definitions.created_at IS 'when it was first defined';

CREATE FUNCTION rivet.owner_of(job text) RETURNS regrole
  STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'rivet_owner_of';
COMMENT ON FUNCTION rivet.owner_of(text) IS 'a job''s owner, who owns its anchor in schema rivet_job';

CREATE TABLE rivet.bookmarks (
  job          text        NOT NULL REFERENCES rivet.definitions ON DELETE CASCADE,
  source_table text        NOT NULL,
  target       text        NOT NULL,
  value        text,
  state        jsonb,
  set_by_hand  boolean     NOT NULL,
  updated_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
  redefined    boolean     NOT NULL DEFAULT false,
  PRIMARY KEY (job, source_table, target)
);
COMMENT ON TABLE rivet.bookmarks IS 'how far each target of an incremental or cdc job has got';
COMMENT ON COLUMN rivet.bookmarks.job IS 'the job''s name';
COMMENT ON COLUMN rivet.bookmarks.source_table IS 'the table read, or (query)';
COMMENT ON COLUMN rivet.bookmarks.target IS 'the table written';
COMMENT ON COLUMN rivet.bookmarks.value IS 'rows up to this cursor value, or position in the log, are durable in the target';
COMMENT ON COLUMN rivet.bookmarks.state IS 'whatever else the source needs to go on';
COMMENT ON COLUMN rivet.bookmarks.set_by_hand IS 'no run has succeeded since rivet_set_bookmark';
COMMENT ON COLUMN rivet.bookmarks.updated_at IS 'when it last moved';
COMMENT ON COLUMN rivet.bookmarks.redefined IS 'no run has opened the target since the job''s definition changed';

CREATE TABLE rivet.targets (
  job          text NOT NULL REFERENCES rivet.definitions ON DELETE CASCADE,
  source_table text NOT NULL,
  target       text NOT NULL,
  memo         text,
  PRIMARY KEY (job, source_table, target)
);
COMMENT ON TABLE rivet.targets IS 'what jobs know about their targets; a reset keeps it';
COMMENT ON COLUMN rivet.targets.job IS 'the job''s name';
COMMENT ON COLUMN rivet.targets.source_table IS 'the table read, or (query)';
COMMENT ON COLUMN rivet.targets.target IS 'the table written';
COMMENT ON COLUMN rivet.targets.memo IS 'the sink''s own note, such as that the job created the table';

-- No cascade: an intent must be settled before its job goes.
CREATE TABLE rivet.intents (
  job          text NOT NULL REFERENCES rivet.definitions,
  source_table text NOT NULL,
  target       text NOT NULL,
  intent       text NOT NULL,
  next_value   text,
  next_state   jsonb,
  PRIMARY KEY (job, source_table, target)
);
COMMENT ON TABLE rivet.intents IS 'commits that have begun in a target and whose outcome is not yet recorded';
COMMENT ON COLUMN rivet.intents.job IS 'the job''s name';
COMMENT ON COLUMN rivet.intents.source_table IS 'the table read, or (query)';
COMMENT ON COLUMN rivet.intents.target IS 'the table written';
COMMENT ON COLUMN rivet.intents.intent IS 'what the sink needs to finish the commit, or to learn its outcome';
COMMENT ON COLUMN rivet.intents.next_value IS 'the bookmark''s value if the commit succeeds';
COMMENT ON COLUMN rivet.intents.next_state IS 'the bookmark''s state if the commit succeeds';

CREATE TABLE rivet.history (
  job              text        NOT NULL REFERENCES rivet.definitions ON DELETE CASCADE,
  number           bigint      NOT NULL,
  run_id           text        NOT NULL,
  status           text        NOT NULL CHECK (status IN ('running', 'succeeded', 'failed', 'cancelled')),
  started_at       timestamptz NOT NULL DEFAULT now(),
  duration         interval,
  rows_read        bigint      NOT NULL DEFAULT 0,
  rows_written     bigint      NOT NULL DEFAULT 0,
  bytes            bigint      NOT NULL DEFAULT 0,
  cut_timestamps   bigint      NOT NULL DEFAULT 0,
  nulled_values    bigint      NOT NULL DEFAULT 0,
  dead_letters     bigint      NOT NULL DEFAULT 0,
  remote_jobs      text[]      NOT NULL DEFAULT '{}',
  rows_landed      bigint,
  sqlstate         text,
  error            text,
  table_rows       jsonb,
  table_errors     jsonb,
  secondary_errors jsonb,
  PRIMARY KEY (job, number)
);
COMMENT ON TABLE rivet.history IS 'what each run has recorded; read it through rivet.runs, which knows of crashes too';
COMMENT ON COLUMN rivet.history.job IS 'the job''s name';
COMMENT ON COLUMN rivet.history.number IS 'counts the job''s runs, from 1';
COMMENT ON COLUMN rivet.history.run_id IS 'a label, which several runs may share';
COMMENT ON COLUMN rivet.history.status IS 'running, succeeded, failed or cancelled';
COMMENT ON COLUMN rivet.history.started_at IS 'when it began';
COMMENT ON COLUMN rivet.history.duration IS 'how long it took';
COMMENT ON COLUMN rivet.history.rows_read IS 'rows that the source yielded';
COMMENT ON COLUMN rivet.history.rows_written IS 'rows committed, summed over the sinks';
COMMENT ON COLUMN rivet.history.bytes IS 'row data exchanged with services, or written to files';
COMMENT ON COLUMN rivet.history.cut_timestamps IS 'timestamps that lost their nanoseconds';
COMMENT ON COLUMN rivet.history.nulled_values IS 'values replaced under "invalid": "null"';
COMMENT ON COLUMN rivet.history.dead_letters IS 'rows that it put in rivet.dead_letters, summed over the sinks';
COMMENT ON COLUMN rivet.history.remote_jobs IS 'the ids of the BigQuery jobs that it started or settled';
COMMENT ON COLUMN rivet.history.rows_landed IS 'the rows that those jobs report';
COMMENT ON COLUMN rivet.history.sqlstate IS 'the error''s code';
COMMENT ON COLUMN rivet.history.error IS 'the error''s message, detail and hint';
COMMENT ON COLUMN rivet.history.table_rows IS 'in a job with "tables", the rows written for each that succeeded, by its name';
COMMENT ON COLUMN rivet.history.table_errors IS 'in a job with "tables", the error of each that failed, by its name';
COMMENT ON COLUMN rivet.history.secondary_errors IS 'the error of each secondary sink that failed, by its target';

SELECT pg_catalog.pg_extension_config_dump('rivet.definitions', '');
SELECT pg_catalog.pg_extension_config_dump('rivet.bookmarks', '');
SELECT pg_catalog.pg_extension_config_dump('rivet.targets', '');
SELECT pg_catalog.pg_extension_config_dump('rivet.intents', '');
