/*
 * catalog.h
 *		What a Spanner database's information schema says.
 */
#ifndef RIVET_SPANNER_CATALOG_H
#define RIVET_SPANNER_CATALOG_H

#include "row/source.h"
#include "spanner/client.h"
#include "spanner/sql.h"

typedef struct SpannerTable
{
	const char *schema;
	const char *name;
	const char *sql_name; /* qualified and quoted */

	/* Names, NOT NULL and the primary key, but no types.  Hidden columns are among them. */
	RowSchema *columns;
	bool *descends; /* for each part of the key */
} SpannerTable;

/*
 * `format` has a %s for each of up to three `params`.  Returns rows, each an array of `ncolumns`
 * strings.  A boolean is "YES" or "NO", as the PostgreSQL dialect has it.
 */
extern List *spanner_ask(SpannerClient *client, SpannerDialect dialect, int ncolumns,
						 const char *format, List *params);

extern SpannerDialect spanner_find_dialect(SpannerClient *client);

/* Takes a new snapshot; the second only if spanner_client_snapshot_is_old(). */
extern void spanner_renew_snapshot(SpannerClient *client);
extern void spanner_renew_old_snapshot(SpannerClient *client);

extern TableName spanner_parse_name(const char *spelling);
extern List *spanner_list_tables(SpannerClient *client);

/* `name` is "table" or "schema.table", in any letter case that is not ambiguous. */
extern SpannerTable *spanner_find_table(SpannerClient *client, SpannerDialect dialect,
										const char *name);

/* The same, but NULL if there is no such table. */
extern SpannerTable *spanner_try_table(SpannerClient *client, SpannerDialect dialect,
									   const char *name);

/* Its schema and name, for spanner_ask(). */
extern List *spanner_table_params(const SpannerTable *table);

extern bool spanner_is_commit_timestamp(SpannerClient *client, SpannerDialect dialect,
										const SpannerTable *table, const char *column);

#endif
