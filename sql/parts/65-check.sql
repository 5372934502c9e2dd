-- Checking a job

CREATE FUNCTION rivet_check(name text)
  RETURNS TABLE (source_table text, target text, kind text, status text, detail text, remedy text)
  LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_check(text) IS
  'says what a job''s next run would do and what would stop it, a row for each check; writes nothing';
