-- Comparing source and target

CREATE FUNCTION rivet_verify(name text, INOUT source_table text DEFAULT NULL, OUT target text,
                             OUT status text, OUT source_rows bigint, OUT target_rows bigint,
                             OUT key_from text, OUT key_before text, OUT detail text)
  RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION rivet_verify(text, text) IS
  'compares each source table with each target by count and checksum; status is match, partial, differs, unchecked or failed, and rows of status "range" name the keys that differ';
