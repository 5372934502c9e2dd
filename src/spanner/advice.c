/*
 * advice.c
 *		What rivet_check() says about a Spanner source's cursor.
 */
#include "postgres.h"

#include "base/finding.h"
#include "row/cursor.h"
#include "row/explain.h"
#include "spanner/advice.h"

static bool
has_leading_index(SpannerClient *client, SpannerDialect dialect, const SpannerTable *table,
				  const char *column)
{
	return spanner_ask(client, dialect, 1,
					   "SELECT index_name FROM information_schema.index_columns WHERE table_schema "
					   "= %s AND table_name = %s AND column_name = %s AND ordinal_position = 1",
					   lappend(spanner_table_params(table), unconstify(char *, column))) != NIL;
}

/* Nothing tells whether a query's column is a commit timestamp. */
static void
advise_on_order(const SourceSpec *spec, const RowColumn *column, const Bookmark *from)
{
	CursorType type = cursor_column_type(spec, column, from);
	const char *lookback = spec->replication.lookback;

	if (cursor_lookback_is_zero(lookback))
		explain_no_lookback();
	else if (lookback == NULL && !cursor_type_has_clock(&type))
		finding_warn("cursor",
					 psprintf("Values of \"%s\" need not rise in commit order, and a row that "
							  "commits with one below the bookmark is never sent.",
							  column->name),
					 "Use a commit timestamp as the cursor, give a \"lookback\", or use \"cdc\".");
	else
		finding_ok("cursor", "A row is sent if it commits within \"lookback\" of its value.");
}

void
spanner_advise_on_cursor(SpannerClient *client, SpannerDialect dialect, const SpannerTable *table,
						 const SourceSpec *spec, const ReadRequest *request)
{
	const RowColumn *column =
		&request->schema->columns[row_find_column(request->schema, spec->replication.column)];

	explain_cursor(spec, request);
	if (table != NULL && spanner_is_commit_timestamp(client, dialect, table, column->name))
		finding_ok("cursor", "\"%s\" takes commit timestamps, which rise in commit order.",
				   column->name);
	else
		advise_on_order(spec, column, &request->from);
	if (table == NULL)
		return;

	if (request->appends && !column->not_null)
		finding_warn("cursor",
					 psprintf("A row with NULL in \"%s\" would fail the run.", column->name),
					 "Make the column NOT NULL, or leave such rows out with \"where\".");
	explain_cursor_index(column->name, has_leading_index(client, dialect, table, column->name),
						 "For a large table use \"cdc\", since an index on rising values makes a "
						 "hotspot in Spanner.");
}
