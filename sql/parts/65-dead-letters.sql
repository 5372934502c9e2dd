-- Dead letters

CREATE FUNCTION rivet_retry(name text, INOUT run_id text DEFAULT NULL, OUT status text,
                            OUT rows_read bigint, OUT rows_written bigint, OUT bytes bigint,
                            OUT duration interval)
  LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_retry(text, text) IS
  'as rivet_run, and also sends the rows that the source now has for the keys in rivet.dead_letters';

CREATE FUNCTION rivet_discard_letters(name text, source_table text DEFAULT NULL, key jsonb DEFAULT NULL)
  RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_discard_letters(text, text, jsonb) IS
  'gives up a job''s dead letters, or those of one table or key; returns how many';
