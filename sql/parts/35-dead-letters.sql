-- Dead letters

CREATE TABLE rivet.dead_letters (
  job          text        NOT NULL REFERENCES rivet.definitions ON DELETE CASCADE,
  source_table text        NOT NULL,
  target       text        NOT NULL,
  key          jsonb,
  is_delete    boolean     NOT NULL,
  row_data     jsonb,
  column_name  text,
  sqlstate     text        NOT NULL,
  reason       text        NOT NULL,
  remedy       text        NOT NULL,
  run_id       text        NOT NULL,
  created_at   timestamptz NOT NULL
);
CREATE INDEX ON rivet.dead_letters (job, source_table, target);
COMMENT ON TABLE rivet.dead_letters IS
  'rows that "on_bad_row": "dead_letter" has kept from a target; rivet_retry sends them again';
COMMENT ON COLUMN rivet.dead_letters.job IS 'the job''s name';
COMMENT ON COLUMN rivet.dead_letters.source_table IS 'the table read, or (query)';
COMMENT ON COLUMN rivet.dead_letters.target IS 'the table that lacks the row';
COMMENT ON COLUMN rivet.dead_letters.key IS 'the row''s key in the source, each value as text; NULL if it has none';
COMMENT ON COLUMN rivet.dead_letters.is_delete IS 'what the target refused was to delete the row';
COMMENT ON COLUMN rivet.dead_letters.row_data IS 'the row''s values as text, with long ones cut; to read, not to restore from';
COMMENT ON COLUMN rivet.dead_letters.column_name IS 'the column at fault, if one is known';
COMMENT ON COLUMN rivet.dead_letters.sqlstate IS 'the code of the error that the row would have raised';
COMMENT ON COLUMN rivet.dead_letters.reason IS 'what is wrong with the row';
COMMENT ON COLUMN rivet.dead_letters.remedy IS 'what to repair before rivet_retry';
COMMENT ON COLUMN rivet.dead_letters.run_id IS 'the last run that met the row';
COMMENT ON COLUMN rivet.dead_letters.created_at IS 'when that was';

CREATE TABLE rivet.intent_letters (
  job          text  NOT NULL,
  source_table text  NOT NULL,
  target       text  NOT NULL,
  changes      jsonb NOT NULL,
  FOREIGN KEY (job, source_table, target) REFERENCES rivet.intents ON DELETE CASCADE
);
COMMENT ON TABLE rivet.intent_letters IS 'what becomes of rivet.dead_letters if an intent''s commit succeeds';
COMMENT ON COLUMN rivet.intent_letters.job IS 'the job''s name';
COMMENT ON COLUMN rivet.intent_letters.source_table IS 'the table read, or (query)';
COMMENT ON COLUMN rivet.intent_letters.target IS 'the table written';
COMMENT ON COLUMN rivet.intent_letters.changes IS 'the letters to remove, and those to add';

ALTER TABLE rivet.dead_letters ENABLE ROW LEVEL SECURITY;
ALTER TABLE rivet.intent_letters ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_jobs ON rivet.dead_letters FOR SELECT
  USING (pg_catalog.pg_has_role(rivet.owner_of(job)::oid, 'USAGE'));
CREATE POLICY own_jobs ON rivet.intent_letters FOR SELECT
  USING (pg_catalog.pg_has_role(rivet.owner_of(job)::oid, 'USAGE'));

SELECT pg_catalog.pg_extension_config_dump('rivet.dead_letters', '');
SELECT pg_catalog.pg_extension_config_dump('rivet.intent_letters', '');
