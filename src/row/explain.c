/*
 * explain.c
 *		The findings of rivet_check() that several sources or sinks share.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/finding.h"
#include "base/text.h"
#include "row/explain.h"

void
explain_column(const RowColumn *from, const char *name, const char *type)
{
	finding_ok("column", "%s %s -> %s %s%s", from->name,
			   format_type_with_typemod(from->typid, from->typmod), name, type,
			   from->null_if_invalid ? ", or NULL if invalid" : "");
}

void
explain_plan(const RowPlan *plan)
{
	ListCell *cell;

	foreach(cell, plan->columns)
	{
		const ValuePlan *column = lfirst(cell);

		explain_column(&plan->schema->columns[column->index], text_from_utf8(column->type->name),
					   column->system->type_name(column->type));
	}
}

void
explain_remote_ddl(const char *sql)
{
	if (sql != NULL)
		finding_ok("ddl", "%s", text_from_utf8(sql));
}

void
explain_cursor(const SourceSpec *spec, const ReadRequest *request)
{
	int column = row_find_column(request->schema, spec->replication.column);

	if (!request->appends && row_is_key(request->schema, column))
		finding_warn("cursor",
					 psprintf("Cursor \"%s\" is in the key, so an update does not raise it, and is "
							  "not sent.",
							  spec->replication.column),
					 "Choose a column that each write raises, or use \"cdc\".  If rows are never "
					 "updated, all is well.");
}

void
explain_cursor_index(const char *column, bool has_index, const char *remedy)
{
	if (has_index)
		finding_ok("cursor", "An index starts with \"%s\".", column);
	else
		finding_warn("cursor",
					 psprintf("No index starts with \"%s\", so each run scans the table.", column),
					 remedy);
}

void
explain_no_lookback(void)
{
	finding_warn(
		"cursor",
		"With \"lookback\": 0, a row that commits after one with a greater cursor value is "
		"never sent.",
		"Leave out \"lookback\", unless values rise in commit order.");
}
