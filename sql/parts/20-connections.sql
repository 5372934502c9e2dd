-- Connections

CREATE FUNCTION rivet.validate_spanner(text[], oid) RETURNS void
  STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'rivet_validate_spanner';
COMMENT ON FUNCTION rivet.validate_spanner(text[], oid) IS 'checks the options of rivet_spanner';
CREATE FUNCTION rivet.spanner_handler() RETURNS fdw_handler
  STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'rivet_spanner_handler';
COMMENT ON FUNCTION rivet.spanner_handler() IS 'imports and reads the foreign tables of rivet_spanner';
CREATE FOREIGN DATA WRAPPER rivet_spanner HANDLER rivet.spanner_handler VALIDATOR rivet.validate_spanner;
COMMENT ON FOREIGN DATA WRAPPER rivet_spanner IS 'a Spanner database that jobs and foreign tables read';

CREATE FUNCTION rivet.validate_bigquery(text[], oid) RETURNS void
  STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'rivet_validate_bigquery';
COMMENT ON FUNCTION rivet.validate_bigquery(text[], oid) IS 'checks the options of rivet_bigquery';
CREATE FOREIGN DATA WRAPPER rivet_bigquery VALIDATOR rivet.validate_bigquery;
COMMENT ON FOREIGN DATA WRAPPER rivet_bigquery IS 'a BigQuery project that jobs write';

CREATE FUNCTION rivet.validate_zerobus(text[], oid) RETURNS void
  STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'rivet_validate_zerobus';
COMMENT ON FUNCTION rivet.validate_zerobus(text[], oid) IS 'checks the options of rivet_zerobus';
CREATE FOREIGN DATA WRAPPER rivet_zerobus VALIDATOR rivet.validate_zerobus;
COMMENT ON FOREIGN DATA WRAPPER rivet_zerobus IS 'a Databricks workspace that jobs write';
