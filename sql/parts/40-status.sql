-- Status.  A view calls functions with its reader's rights, so these are granted to all, and each
-- tells only of jobs that its caller may watch.

CREATE FUNCTION rivet.live_runs(
    OUT job text, OUT run_id text, OUT pid integer, OUT started_at timestamptz, OUT phase text,
    OUT waiting_for text, OUT source_table text, OUT tables_done integer, OUT tables integer,
    OUT rows_read bigint, OUT bytes bigint, OUT rows_per_second bigint, OUT percent integer,
    OUT seconds_left bigint, OUT caught_up_at timestamptz)
  RETURNS SETOF record LANGUAGE c STABLE ROWS 10 AS 'MODULE_PATHNAME', 'rivet_live_runs';
COMMENT ON FUNCTION rivet.live_runs() IS 'what the workers are doing; read it through rivet.progress';

CREATE FUNCTION rivet.crash_of(job text, number bigint) RETURNS text
  LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'rivet_crash_of';
COMMENT ON FUNCTION rivet.crash_of(text, bigint) IS
  'the error of a run whose worker has gone without recording an end, else NULL';

CREATE FUNCTION rivet.timetable(OUT job text, OUT due_at timestamptz)
  RETURNS SETOF record LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'rivet_timetable';
COMMENT ON FUNCTION rivet.timetable() IS 'when the launcher will next start each job that has "every"';

CREATE FUNCTION rivet.slot_name(job text) RETURNS text
  LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'rivet_slot_name';
COMMENT ON FUNCTION rivet.slot_name(text) IS 'the name in pg_replication_slots of a cdc job''s slot';

CREATE FUNCTION rivet.cron_schedules(OUT job text, OUT schedule text)
  RETURNS SETOF record LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
    RETURN;
  END IF;
  RETURN QUERY
    SELECT replace(named[1], '''''', ''''), string_agg(DISTINCT c.schedule, ', ')
    FROM cron.job c, regexp_matches(c.command,
      $pattern$rivet_(?:run|start)\s*\(\s*(?:name\s*(?:=>|:=)\s*)?'((?:[^']|'')*)'$pattern$, 'gi') named
    WHERE c.active AND c.database = current_database() GROUP BY 1;
EXCEPTION WHEN insufficient_privilege THEN
  RETURN;
END
$$;
COMMENT ON FUNCTION rivet.cron_schedules() IS 'the schedules that you can see in cron.job, by the job that they run';

-- With jsonb_each_text's estimate of 100 rows, the planner would spend longer on JIT than on the view.
CREATE FUNCTION rivet.members(object jsonb, OUT key text, OUT value text)
  RETURNS SETOF record LANGUAGE internal IMMUTABLE STRICT ROWS 3 AS 'jsonb_each_text';
COMMENT ON FUNCTION rivet.members(jsonb) IS 'jsonb_each_text, for a part of a job''s definition';


CREATE VIEW rivet.runs WITH (security_invoker) AS
  SELECT h.job, number, run_id, CASE WHEN crash IS NULL THEN status ELSE 'failed' END AS status,
         started_at, duration, rows_read, rows_written, bytes, cut_timestamps, nulled_values,
         dead_letters, remote_jobs, rows_landed,
         CASE WHEN crash IS NULL THEN sqlstate ELSE '57P02' END AS sqlstate,
         coalesce(crash, error) AS error, table_rows, table_errors, secondary_errors
  FROM rivet.history h,
       LATERAL (SELECT CASE WHEN status = 'running' THEN rivet.crash_of(job, number) END OFFSET 0) c (crash);
COMMENT ON VIEW rivet.runs IS 'the latest runs of each job, as many as rivet.history_limit';
DO $$
DECLARE
  c record;
BEGIN
  FOR c IN SELECT attname, pg_catalog.col_description(attrelid, attnum) AS comment
           FROM pg_catalog.pg_attribute WHERE attrelid = 'rivet.history'::regclass AND attnum > 0
  LOOP
    EXECUTE pg_catalog.format('COMMENT ON COLUMN rivet.runs.%I IS %L', c.attname, c.comment);
  END LOOP;
END
$$;


CREATE VIEW rivet.progress AS
  SELECT job, source_table, phase, waiting_for, rows_read, bytes, rows_per_second, percent,
         seconds_left * interval '1 second' AS time_left, tables_done, tables, started_at, run_id, pid
  FROM rivet.live_runs();
COMMENT ON VIEW rivet.progress IS 'a row per run that is under way, as it is at this moment';
COMMENT ON COLUMN rivet.progress.job IS 'the job''s name';
COMMENT ON COLUMN rivet.progress.source_table IS 'the table whose turn it is';
COMMENT ON COLUMN rivet.progress.phase IS
  'starting, settling, capturing, opening, copying, finishing, committing or idle';
COMMENT ON COLUMN rivet.progress.waiting_for IS 'a service, open transactions, the rate limit, or a lock and who has it; NULL while it works';
COMMENT ON COLUMN rivet.progress.rows_read IS 'rows that the source has yielded in this run';
COMMENT ON COLUMN rivet.progress.bytes IS 'row data exchanged with services, or written to files';
COMMENT ON COLUMN rivet.progress.rows_per_second IS 'the average since the run began';
COMMENT ON COLUMN rivet.progress.percent IS 'how much of this table is copied, by the planner''s estimate; NULL without one';
COMMENT ON COLUMN rivet.progress.time_left IS 'until this table is copied, at its rate so far';
COMMENT ON COLUMN rivet.progress.tables_done IS 'how many tables have had their turn';
COMMENT ON COLUMN rivet.progress.tables IS 'how many tables the run has';
COMMENT ON COLUMN rivet.progress.started_at IS 'when the run began';
COMMENT ON COLUMN rivet.progress.run_id IS 'its label in rivet.runs';
COMMENT ON COLUMN rivet.progress.pid IS 'its worker in pg_stat_activity';


CREATE TABLE rivet.standings (
  job           text    NOT NULL REFERENCES rivet.definitions ON DELETE CASCADE,
  source_table  text    NOT NULL,
  number        bigint,
  failed        boolean,
  sqlstate      text,
  error         text,
  last_success  timestamptz,
  current_as_of timestamptz,
  rows_written  bigint,
  PRIMARY KEY (job, source_table)
);
COMMENT ON TABLE rivet.standings IS 'how each table of a job fared when it was last tried; read it through rivet.status';
COMMENT ON COLUMN rivet.standings.job IS 'the job''s name';
COMMENT ON COLUMN rivet.standings.source_table IS 'the table read, or (query)';
COMMENT ON COLUMN rivet.standings.number IS 'the last run that listed it; NULL if that stopped before its turn';
COMMENT ON COLUMN rivet.standings.failed IS 'whether it failed in that run';
COMMENT ON COLUMN rivet.standings.sqlstate IS 'the error''s code';
COMMENT ON COLUMN rivet.standings.error IS 'its error then, or else that of a secondary sink';
COMMENT ON COLUMN rivet.standings.last_success IS 'when its rows last reached the primary sinks';
COMMENT ON COLUMN rivet.standings.current_as_of IS 'when that run, or its round, began';
COMMENT ON COLUMN rivet.standings.rows_written IS 'the rows that the run wrote for it';
ALTER TABLE rivet.standings ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_jobs ON rivet.standings FOR SELECT USING (job IN (SELECT job FROM rivet.jobs));

-- Of the history it reads each job's last run that has ended.  That run's error is a table's too,
-- unless the table has been tried since, or got through a run in which only others failed.
CREATE VIEW rivet.status WITH (security_barrier) AS
  WITH watched AS (
    SELECT j.job, pg_has_role(rivet.owner_of(j.job)::oid, 'USAGE') AS is_own, defined.*, ended.*
    FROM rivet.definitions j
    CROSS JOIN LATERAL (
      SELECT CASE WHEN bool_or(lower(key) = 'tables') THEN NULL
                  WHEN bool_or(lower(key) = 'query') THEN '(query)'
                  WHEN bool_or(lower(key) = 'uris') THEN '(uris)'
                  ELSE min(value) FILTER (WHERE lower(key) = 'table') END AS only_table,
             (SELECT min(value) FROM rivet.members(options) WHERE lower(key) = 'every') AS every
      FROM rivet.members(source) WHERE value IS NOT NULL) defined
    LEFT JOIN LATERAL (
      SELECT number, status, coalesce(sqlstate, CASE WHEN status = 'running' THEN '57P02' END) AS sqlstate,
             CASE WHEN status = 'running' THEN rivet.crash_of(job, number) ELSE error END AS error,
             status = 'failed' AND table_errors IS NOT NULL AS blames_tables
      FROM rivet.history h
      WHERE h.job = j.job AND (status <> 'running' OR rivet.crash_of(job, number) IS NOT NULL)
      ORDER BY number DESC LIMIT 1) ended ON true
    WHERE pg_has_role('pg_monitor', 'USAGE') OR pg_has_role(rivet.owner_of(j.job)::oid, 'USAGE')
  ), facts AS (
    SELECT w.job, w.is_own, w.every, t.source_table, s.last_success, s.rows_written, s.current_as_of,
           CASE WHEN shares_error THEN w.sqlstate ELSE s.sqlstate END AS sqlstate,
           CASE WHEN shares_error THEN w.error ELSE s.error END AS error,
           CASE WHEN shares_error AND w.status = 'cancelled' THEN 'cancelled'
                WHEN shares_error OR s.failed THEN 'failed'
                WHEN s.error IS NOT NULL THEN 'secondary failed' END AS trouble,
           has_intent, dead_letters,
           (SELECT floor(100 * min((b.state ->> 'backfill')::numeric))::int FROM rivet.bookmarks b
            WHERE b.job = w.job AND b.source_table = coalesce(t.source_table, b.source_table)) AS backfill_percent
    FROM watched w
    LEFT JOIN rivet.standings s ON s.job = w.job AND s.source_table = coalesce(w.only_table, s.source_table),
    LATERAL (SELECT coalesce(s.source_table, w.only_table) AS source_table,
                    w.error IS NOT NULL AND (s.number IS NULL OR s.number < w.number OR
                      (s.number = w.number AND NOT s.failed AND NOT w.blames_tables)) AS shares_error) t,
    LATERAL (SELECT count(*) AS dead_letters,
                    EXISTS (SELECT FROM rivet.intents i
                            WHERE i.job = w.job AND i.source_table = t.source_table) AS has_intent
             FROM rivet.dead_letters d WHERE d.job = w.job AND d.source_table = t.source_table) waiting
  )
  SELECT job, source_table, state, date_trunc('second', last_success) AS last_success, rows_written,
         backfill_percent,
         date_trunc('second', greatest(statement_timestamp(), current_as_of, caught_up_at)
                              - greatest(current_as_of, caught_up_at)) AS lag,
         (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END
          - restart_lsn)::bigint AS retained_wal,
         dead_letters, nullif(concat_ws(', ', every, schedule), '') AS schedule,
         date_trunc('second', due_at) AS next_run, sqlstate,
         CASE WHEN is_own
           THEN replace(replace(error, coalesce(E'\nHINT:  ' || hint, ''), ''), E'\n', '  ') END AS error,
         CASE WHEN state = 'paused' AND restored
                THEN format('It was restored here.  If its targets are the right ones: SELECT rivet_resume(%L);', job)
              WHEN state = 'paused' THEN format('SELECT rivet_resume(%L);', job)
              WHEN is_own AND hint IS NOT NULL THEN replace(hint, E'\n', ' ')
              WHEN state = 'in doubt' THEN format('A run learns how the commit ended: SELECT rivet_run(%L);', job)
              WHEN error IS NOT NULL AND NOT is_own THEN 'The job''s owner can read the error.'
              WHEN error IS NOT NULL THEN format('Mend the cause, if it lasts, and then: SELECT rivet_run(%L);', job)
              WHEN dead_letters > 0
                THEN format('Mend what rivet.dead_letters shows, and then: SELECT rivet_retry(%L);', job) END AS remedy
  -- As a WITH query, its volatile functions would keep a condition on the job from reaching the index.
  FROM (
    SELECT f.*, live.caught_up_at, p.restored, due.due_at, cron.schedule, slot.restart_lsn,
           CASE WHEN live.job IS NOT NULL AND trouble IS DISTINCT FROM 'secondary failed' AND
                     (trouble IS NOT NULL OR dead_letters = 0)
                  THEN CASE WHEN trouble = 'failed' THEN 'retrying' ELSE 'running' END
                WHEN p.job IS NOT NULL THEN 'paused'
                WHEN has_intent AND live.job IS NULL THEN 'in doubt'
                WHEN trouble IS NOT NULL THEN trouble
                WHEN dead_letters > 0 THEN 'dead letters'
                WHEN last_success IS NULL THEN 'new'
                ELSE 'ok' END AS state,
           split_part(substr(error, nullif(strpos(error, E'\nHINT:  '), 0) + 8), E'\nCONTEXT:  ', 1) AS hint
    FROM facts f
    LEFT JOIN rivet.live_runs() live ON live.job = f.job
    LEFT JOIN LATERAL (SELECT * FROM rivet.pauses WHERE job = f.job LIMIT 1) p ON true
    LEFT JOIN rivet.timetable() due ON due.job = f.job
    LEFT JOIN rivet.cron_schedules() cron ON cron.job = f.job
    LEFT JOIN pg_replication_slots slot ON slot.slot_name::text COLLATE "default" = rivet.slot_name(f.job)
  ) lines
  ORDER BY job, source_table;
COMMENT ON VIEW rivet.status IS 'a line per job and table: how it stands, and what to do about it';
COMMENT ON COLUMN rivet.status.job IS 'the job''s name';
COMMENT ON COLUMN rivet.status.source_table IS 'the table read, or (query); NULL until a run has listed the job''s "tables"';
COMMENT ON COLUMN rivet.status.state IS
  'new, ok, running, retrying, paused, in doubt, failed, cancelled, secondary failed or dead letters';
COMMENT ON COLUMN rivet.status.last_success IS 'when the table''s rows last reached the primary sinks';
COMMENT ON COLUMN rivet.status.rows_written IS 'the rows that that run wrote for it';
COMMENT ON COLUMN rivet.status.backfill_percent IS 'how much of an unfinished backfill has committed; else NULL';
COMMENT ON COLUMN rivet.status.lag IS 'how long ago the target was last known to have caught up with the source';
COMMENT ON COLUMN rivet.status.retained_wal IS 'the bytes of WAL that the job''s replication slot keeps';
COMMENT ON COLUMN rivet.status.dead_letters IS 'how many rows wait in rivet.dead_letters';
COMMENT ON COLUMN rivet.status.schedule IS 'the job''s "every", and its schedules in pg_cron';
COMMENT ON COLUMN rivet.status.next_run IS 'when the launcher will start it, for a job with "every"';
COMMENT ON COLUMN rivet.status.sqlstate IS 'the last error''s code, until a run gets through';
COMMENT ON COLUMN rivet.status.error IS 'that error; hidden from pg_monitor, since it may hold row values';
COMMENT ON COLUMN rivet.status.remedy IS 'what to do next';
