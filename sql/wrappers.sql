-- The options of servers and user mappings
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS rivet;
RESET client_min_messages;

CREATE SERVER s FOREIGN DATA WRAPPER rivet_spanner OPTIONS (project 'p', instance 'i', database 'd');
CREATE SERVER s FOREIGN DATA WRAPPER rivet_spanner OPTIONS (project_id 'p', instance 'i');
CREATE SERVER s FOREIGN DATA WRAPPER rivet_spanner OPTIONS (project_id 'p', instance ' ', database 'd');
CREATE SERVER s FOREIGN DATA WRAPPER rivet_bigquery OPTIONS (endpoint 'http://127.0.0.1:1/v2');
CREATE SERVER s FOREIGN DATA WRAPPER rivet_bigquery OPTIONS (staging_uri 's3://bucket');
CREATE SERVER s FOREIGN DATA WRAPPER rivet_zerobus OPTIONS (endpoint 'https://127.0.0.1:1');

CREATE SERVER lake FOREIGN DATA WRAPPER rivet_zerobus
  OPTIONS (endpoint 'https://127.0.0.1:1', workspace_url 'https://127.0.0.1:1');
CREATE USER MAPPING FOR PUBLIC SERVER lake OPTIONS (auth 'none');
CREATE USER MAPPING FOR PUBLIC SERVER lake OPTIONS (auth 'oauth', client_id 'id');
CREATE USER MAPPING FOR PUBLIC SERVER lake OPTIONS (auth 'OAuth', client_id 'id', client_secret 's');
DROP SERVER lake CASCADE;

-- Every object of the extension teaches.
SELECT pg_describe_object(classid, objid, 0)
FROM pg_depend
WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'rivet') AND deptype = 'e'
  AND classid <> 'pg_type'::regclass
  AND NOT EXISTS (SELECT FROM pg_description WHERE objoid = objid AND objsubid = 0)
UNION ALL
SELECT pg_describe_object('pg_class'::regclass, attrelid, attnum)
FROM pg_attribute JOIN pg_class ON attrelid = oid
WHERE relnamespace = 'rivet'::regnamespace AND relkind IN ('r', 'v') AND attnum > 0
  AND col_description(attrelid, attnum) IS NULL;
