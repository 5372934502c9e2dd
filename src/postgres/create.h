/*
 * create.h
 *		Creating a missing target.  Its key is added after the first load, which is cheaper.
 */
#ifndef RIVET_POSTGRES_CREATE_H
#define RIVET_POSTGRES_CREATE_H

#include "postgres/target.h"

/* Refuses names that PostgreSQL would cut or reserves. */
extern void create_check_names(const RowSchema *source);

/* What create_table() and create_key() run.  The first is NULL if the schema is there. */
extern char *create_schema_sql(const RangeVar *name);
extern char *create_table_name(const RangeVar *name);
extern char *create_table_sql(const char *table, const RowSchema *source, bool keyed);
extern char *create_key_sql(const char *table, const RowSchema *schema, bool has_null_keys);

/* Creates the table, and its schema if need be.  With `keyed`, the key's columns are NOT NULL. */
extern Oid create_table(RangeVar *name, RowSchema *source, bool keyed);

extern void create_allow_null_keys(const Target *target);

/* Of rows with one key, keeps the last if `keep_last`, and else raises an error. */
extern void create_key(const Target *target, bool has_null_keys, bool keep_last);

/* The type that the job declares for the column, or else the source's. */
extern Oid create_column_type(const RowColumn *column, int32 *typmod);

/* The column's type and collation, as in CREATE TABLE; and the same after its name. */
extern char *create_type_sql(const RowColumn *column);
extern char *create_column_sql(const RowColumn *column);

pg_noreturn extern void create_refuse_kind(const char *target);
pg_noreturn extern void create_refuse_shared_name(const RowColumn *first, const RowColumn *second,
												  const char *name);

#endif
