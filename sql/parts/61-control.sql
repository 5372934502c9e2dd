-- Steering runs

CREATE FUNCTION rivet_start(name text, run_id text DEFAULT NULL)
  RETURNS text LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_start(text, text) IS
  'starts a run that outlives this session, and returns its run_id; see rivet_wait';

CREATE FUNCTION rivet_wait(name text, INOUT run_id text DEFAULT NULL, timeout interval DEFAULT NULL,
                           OUT status text, OUT rows_read bigint, OUT rows_written bigint,
                           OUT bytes bigint, OUT duration interval)
  LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_wait(text, text, interval) IS
  'waits for a job''s latest run, or its latest with this run_id; returns or raises as rivet_run does';

CREATE FUNCTION rivet_cancel(name text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_cancel(text) IS 'stops a job''s run, whoever started it; false if there is none';

CREATE FUNCTION rivet_pause(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_pause(text) IS 'has a job''s runs skipped until rivet_resume; rivet.pauses lists such jobs';

CREATE FUNCTION rivet_resume(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_resume(text) IS 'lets a paused or restored job run, and so write to its targets';
