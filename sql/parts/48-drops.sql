-- Following DDL

CREATE FUNCTION rivet.before_ddl() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'rivet_before_ddl';
COMMENT ON FUNCTION rivet.before_ddl() IS 'keeps jobs in step with their servers, and ends them with the extension';
CREATE EVENT TRIGGER rivet_before_ddl ON ddl_command_start
  WHEN TAG IN ('ALTER SERVER', 'DROP SERVER', 'DROP OWNED', 'DROP EXTENSION', 'DROP SCHEMA')
  EXECUTE FUNCTION rivet.before_ddl();
COMMENT ON EVENT TRIGGER rivet_before_ddl IS 'keeps jobs in step with their servers, and ends them with the extension';

CREATE FUNCTION rivet.after_drop() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'rivet_after_drop';
COMMENT ON FUNCTION rivet.after_drop() IS 'drops the jobs whose anchors a statement has dropped';
CREATE EVENT TRIGGER rivet_after_drop ON sql_drop
  WHEN TAG IN ('DROP SERVER', 'DROP OWNED', 'DROP EXTENSION', 'DROP SCHEMA')
  EXECUTE FUNCTION rivet.after_drop();
COMMENT ON EVENT TRIGGER rivet_after_drop IS 'drops the jobs whose anchors a statement has dropped';

-- Whatever session_replication_role is.
ALTER EVENT TRIGGER rivet_before_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER rivet_after_drop ENABLE ALWAYS;
