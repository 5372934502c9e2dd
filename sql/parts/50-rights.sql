-- Rights in the schema

-- ALTER DEFAULT PRIVILEGES may have handed out rights, and a trigger here would run as our owner.
DO $$
DECLARE
  grantee text;
BEGIN
  FOR grantee IN
    SELECT DISTINCT CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END
    FROM pg_catalog.pg_default_acl, pg_catalog.aclexplode(defaclacl) AS acl
    WHERE pg_catalog.pg_get_userbyid(acl.grantee) <> CURRENT_USER
  LOOP
    EXECUTE pg_catalog.format('REVOKE ALL ON SCHEMA rivet, rivet_job FROM %1$s;'
      'REVOKE ALL ON ALL TABLES IN SCHEMA rivet FROM %1$s;'
      'REVOKE ALL ON ALL FUNCTIONS IN SCHEMA rivet FROM %1$s', grantee);
  END LOOP;
END
$$;
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA rivet FROM PUBLIC;
GRANT USAGE ON SCHEMA rivet TO PUBLIC;
GRANT EXECUTE ON FUNCTION rivet.owner_of(text) TO PUBLIC;
GRANT SELECT ON ALL TABLES IN SCHEMA rivet TO PUBLIC;

ALTER TABLE rivet.definitions ENABLE ROW LEVEL SECURITY;
ALTER TABLE rivet.bookmarks ENABLE ROW LEVEL SECURITY;
ALTER TABLE rivet.targets ENABLE ROW LEVEL SECURITY;
ALTER TABLE rivet.intents ENABLE ROW LEVEL SECURITY;
ALTER TABLE rivet.history ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_jobs ON rivet.definitions FOR SELECT USING (pg_catalog.pg_has_role(rivet.owner_of(job)::oid, 'USAGE'));
-- None of these names a view, which pg_dump --enable-row-security would refuse to read.
CREATE POLICY own_jobs ON rivet.bookmarks FOR SELECT USING (job IN (SELECT job FROM rivet.definitions));
CREATE POLICY own_jobs ON rivet.targets FOR SELECT USING (job IN (SELECT job FROM rivet.definitions));
CREATE POLICY own_jobs ON rivet.intents FOR SELECT USING (job IN (SELECT job FROM rivet.definitions));
CREATE POLICY own_jobs ON rivet.history FOR SELECT USING (job IN (SELECT job FROM rivet.definitions));
