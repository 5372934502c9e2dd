-- Dumps

-- pg_restore --jobs loads an extension's tables in any order, so the foreign keys of those that are
-- dumped check no inserts.  They still act on deletes, and the job's lock keeps out orphans.
DO $$
DECLARE
  command text;
BEGIN
  FOR command IN
    SELECT pg_catalog.format('ALTER TABLE %s DISABLE TRIGGER %I', tgrelid::regclass, tgname)
    FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_extension ON tgrelid = ANY (extconfig)
    WHERE extname = 'rivet' AND tgfoid = 'pg_catalog."RI_FKey_check_ins"'::regproc
  LOOP
    EXECUTE command;
  END LOOP;
END
$$;
