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
} SpannerTable;

extern SpannerDialect spanner_find_dialect(SpannerClient *client);

extern TableName spanner_parse_name(const char *spelling);
extern List *spanner_list_tables(SpannerClient *client);

/* `name` is "table" or "schema.table", in any letter case that is not ambiguous. */
extern SpannerTable *spanner_find_table(SpannerClient *client, SpannerDialect dialect,
										const char *name);

extern bool spanner_is_commit_timestamp(SpannerClient *client, SpannerDialect dialect,
										const SpannerTable *table, const char *column);

#endif
