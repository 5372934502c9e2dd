/*
 * columns.c
 *		Which columns earlier runs have sent, and whether old rows lack one.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "base/text.h"
#include "postgres/columns.h"
#include "postgres/scan.h"
#include "row/state.h"

/* " 1=id ", by which a renamed or newly selected column shows. */
static char *
column_entry(Oid relid, const RowColumn *column)
{
	return psprintf(" %d=%s ", get_attnum(relid, column->name), quote_identifier(column->name));
}

/* Adds " #16384=sad " for each enum label that a value can hold, and " #16390.1=x " for each field.
 */
static List *
add_label_entries(List *entries, Oid typid)
{
	Oid base = getBaseType(typid);

	if (type_is_array(base))
		return add_label_entries(entries, get_element_type(base));
	if (type_is_enum(base))
	{
		CatCList *labels = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(base));

		for (int i = 0; i < labels->n_members; i++)
		{
			Form_pg_enum label = (Form_pg_enum) GETSTRUCT(&labels->members[i]->tuple);

			entries = lappend(entries, psprintf(" #%u=%s ", label->oid,
												quote_identifier(NameStr(label->enumlabel))));
		}
		ReleaseSysCacheList(labels);
	}
	else if (get_typtype(base) == TYPTYPE_COMPOSITE)
	{
		TupleDesc fields = lookup_rowtype_tupdesc_copy(base, -1);

		for (int i = 0; i < fields->natts; i++)
		{
			Form_pg_attribute field = TupleDescAttr(fields, i);

			/* Dropping a field renames it too. */
			entries = lappend(entries, psprintf(" #%u.%d=%s ", base, field->attnum,
												quote_identifier(NameStr(field->attname))));
			if (!field->attisdropped)
				entries = add_label_entries(entries, field->atttypid);
		}
	}
	return entries;
}

static List *
label_entries(const RowSchema *schema)
{
	List *entries = NIL;

	for (int i = 0; i < schema->ncolumns; i++)
		entries = add_label_entries(entries, schema->columns[i].typid);
	return entries;
}

/* That changes values without writing a row. */
static bool
label_was_renamed(const RowSchema *schema, const char *saved)
{
	ListCell *cell;

	foreach(cell, label_entries(schema))
	{
		const char *entry = lfirst(cell);

		if (strstr(saved, entry) == NULL &&
			strstr(saved, pnstrdup(entry, strcspn(entry, "=") + 1)) != NULL)
			return true;
	}
	return false;
}

static char *
all_entries(const Selection *selection)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	for (int i = 0; i < selection->schema->ncolumns; i++)
		appendStringInfoString(&text,
							   column_entry(selection->relid, &selection->schema->columns[i]));
	foreach(cell, label_entries(selection->schema))
		appendStringInfoString(&text, lfirst(cell));
	return text.data;
}

static char *
name_entry(const RowColumn *column)
{
	return psprintf(" %s ", quote_identifier(column->name));
}

char *
columns_save(const Selection *selection, const char *state, const char *earlier)
{
	const char *known = state_get(earlier, "names");
	StringInfoData names;

	initStringInfo(&names);
	appendStringInfoString(&names, known != NULL ? known : "");
	for (int i = 0; i < selection->schema->ncolumns; i++)
	{
		const char *entry = name_entry(&selection->schema->columns[i]);

		if (strstr(names.data, entry) == NULL)
			appendStringInfoString(&names, entry);
	}
	return state_put(state_put(state, "names", names.data), "columns", all_entries(selection));
}

bool
columns_match(const Selection *selection, const char *state)
{
	return text_equal(state_get(state, "columns"), all_entries(selection));
}

char *
columns_unsent(const Selection *selection, const char *state, const Visibility *visibility,
			   Snapshot snapshot)
{
	const char *saved = state_get(state, "columns");
	const char *names = state_get(state, "names");

	if (label_was_renamed(selection->schema, saved))
		return pstrdup(
			"An enum's label has been renamed, or a composite's field renamed or dropped.");

	for (int i = 0; i < selection->schema->ncolumns; i++)
	{
		const RowColumn *column = &selection->schema->columns[i];
		const char *condition;

		if (strstr(saved, column_entry(selection->relid, column)) != NULL)
			continue;
		if (strstr(names, name_entry(column)) != NULL)
			return psprintf("The target has the values of an earlier column \"%s\".", column->name);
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
