/*
 * schema.h
 *		BigQuery's types, and a table's schema in its REST form.
 */
#ifndef RIVET_BIGQUERY_SCHEMA_H
#define RIVET_BIGQUERY_SCHEMA_H

#include "net/json.h"
#include "row/logical.h"

extern const TypeSystem bigquery_types;

/* For SinkOps. */
extern void bigquery_check_type(const char *type, const char *column);

/* The "fields" of a schema.  The result belongs to the current memory context. */
extern json_t *bigquery_fields_to_json(const LogicalType *table);
extern LogicalType *bigquery_fields_from_json(const json_t *fields);

#endif
