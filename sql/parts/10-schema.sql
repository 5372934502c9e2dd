\echo Use "CREATE EXTENSION rivet" to load this file. \quit

CREATE SCHEMA rivet;
COMMENT ON SCHEMA rivet IS 'rivet''s jobs, bookmarks and history; change them through the rivet_* functions';

CREATE SCHEMA rivet_job;
COMMENT ON SCHEMA rivet_job IS 'an anchor for each job: an empty function that has its owner and depends on its servers';


-- Privileges.  Each is the right to execute a function that does nothing.

CREATE FUNCTION rivet.use_machine_identity() RETURNS void LANGUAGE sql AS '';
COMMENT ON FUNCTION rivet.use_machine_identity() IS
  'grant EXECUTE to let a role put application_default or a key path in a user mapping';

CREATE FUNCTION rivet.choose_endpoints() RETURNS void LANGUAGE sql AS '';
COMMENT ON FUNCTION rivet.choose_endpoints() IS
  'grant EXECUTE to let a role set endpoints, ca_file, or a key''s own token_uri';
