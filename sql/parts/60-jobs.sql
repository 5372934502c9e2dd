-- Functions

CREATE FUNCTION rivet_create_job(name text, source jsonb, sink jsonb, options jsonb DEFAULT '{}',
                                 replace boolean DEFAULT false)
  RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_create_job(text, jsonb, jsonb, jsonb, boolean) IS
  'defines a job that you own; with replace => true, changes one and keeps its bookmarks';

CREATE FUNCTION rivet_drop_job(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_drop_job(text) IS 'removes a job with its bookmarks and history; its targets stay';

CREATE FUNCTION rivet_run(name text, INOUT run_id text DEFAULT NULL, OUT status text,
                          OUT rows_read bigint, OUT rows_written bigint, OUT bytes bigint,
                          OUT duration interval)
  LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_run(text, text) IS 'runs a job in a background worker and waits; raises the run''s error';

CREATE FUNCTION rivet_reset(name text, source_table text DEFAULT NULL)
  RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_reset(text, text) IS 'forgets a job''s bookmarks, so that its next run starts over';

CREATE FUNCTION rivet_set_bookmark(name text, value text, source_table text DEFAULT NULL)
  RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_set_bookmark(text, text, text) IS
  'moves a job''s cursor: the next run sends the rows past this value';

CREATE FUNCTION rivet_set_bookmark(name text, value anyelement, source_table text DEFAULT NULL)
  RETURNS void LANGUAGE sql AS $$
  SELECT @extschema@.rivet_set_bookmark(
    name, pg_catalog.to_json(value) OPERATOR(pg_catalog.#>>) '{}', source_table)
$$;
COMMENT ON FUNCTION rivet_set_bookmark(text, anyelement, text) IS
  'moves a job''s cursor to a number, date or time';

CREATE FUNCTION rivet_zerobus_pool_size(sink jsonb, peak_mb_per_s float8)
  RETURNS integer LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_zerobus_pool_size(jsonb, float8) IS
  'how many streams a Zerobus sink with these settings uses for this peak rate';
