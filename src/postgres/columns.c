/*
 * columns.c
 *		Which columns earlier runs have sent, and whether old rows lack one.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "postgres/columns.h"
#include "postgres/scan.h"

/* " 1=id ", by which a renamed or newly selected column shows. */
static char *
column_entry(Oid relid, const RowColumn *column)
{
	return psprintf(" %d=%s ", get_attnum(relid, column->name), quote_identifier(column->name));
}

char *
columns_save(const Selection *selection)
{
	StringInfoData text;

	initStringInfo(&text);
	for (int i = 0; i < selection->schema->ncolumns; i++)
		appendStringInfoString(&text,
							   column_entry(selection->relid, &selection->schema->columns[i]));
	return text.data;
}

char *
columns_unsent(const Selection *selection, const char *saved, const Visibility *visibility,
			   Snapshot snapshot)
{
	for (int i = 0; i < selection->schema->ncolumns; i++)
	{
		const RowColumn *column = &selection->schema->columns[i];
		const char *condition;

		if (strstr(saved, column_entry(selection->relid, column)) != NULL)
			continue;
		condition = psprintf("pg_catalog.num_nonnulls(%s) > 0", quote_identifier(column->name));

		/* Column grants do not cover xmin, so without it any row will do. */
		if (selection->sees_xmin)
			condition = selection_and(condition, visibility_may_be_old(visibility));
		if (scan_finds_row(selection_sql(selection, "", condition), snapshot))
			return psprintf("Rows that were sent have values in the new column \"%s\".",
							column->name);
	}
	return NULL;
}
