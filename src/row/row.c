/*
 * row.c
 *		Descriptions of rows, and errors that name a row.
 */
#include "postgres.h"

#include "fmgr.h"
#include "lib/stringinfo.h"
#include "utils/lsyscache.h"

#include "base/text.h"
#include "row/row.h"

#define MAX_SHOWN_KEY_BYTES 128

RowRejection row_rejection;

RowSchema *
row_schema_create(int ncolumns)
{
	RowSchema *schema = palloc0(sizeof(RowSchema));

	schema->ncolumns = ncolumns;
	schema->columns = palloc0(sizeof(RowColumn) * ncolumns);
	return schema;
}

RowColumn *
row_schema_set(RowSchema *schema, int index, const char *name, Oid typid, int32 typmod)
{
	RowColumn *column = &schema->columns[index];

	*column = (RowColumn){
		.name = pstrdup(name),
		.typid = typid,
		.typmod = typmod,
		.collation = get_typcollation(typid),
		.source_index = index,
	};
	column->target_name = column->name;
	return column;
}

RowSchema *
row_schema_copy(const RowSchema *schema)
{
	RowSchema *copy = row_schema_create(schema->ncolumns);

	memcpy(copy->columns, schema->columns, sizeof(RowColumn) * schema->ncolumns);
	copy->nkeys = schema->nkeys;
	copy->keys = schema->keys;
	return copy;
}

int
row_find_column(const RowSchema *schema, const char *name)
{
	int found = -1;
	int alike = 0;

	for (int i = 0; i < schema->ncolumns; i++)
	{
		if (strcmp(schema->columns[i].name, name) == 0)
			return i;
		if (pg_strcasecmp(schema->columns[i].name, name) == 0)
		{
			found = i;
			alike++;
		}
	}
	return alike == 1 ? found : -1;
}

int
row_require_column(const RowSchema *schema, const char *name, const char *setting)
{
	int found = row_find_column(schema, name);
	List *names = NIL;

	if (found >= 0)
		return found;
	for (int i = 0; i < schema->ncolumns; i++)
		names = lappend(names, unconstify(char *, schema->columns[i].name));
	ereport(
		ERROR, errcode(ERRCODE_UNDEFINED_COLUMN), errmsg("the source has no column \"%s\"", name),
		errdetail("The job names it in \"%s\".", setting), errhint_nearest(name, names, "columns"));
}

void
row_adopt_constraints(RowSchema *schema, const RowSchema *table)
{
	int found = 0;

	schema->keys = palloc(sizeof(int) * table->nkeys);
	for (int i = 0; i < schema->ncolumns; i++)
	{
		int original = row_find_column(table, schema->columns[i].name);

		schema->columns[i].not_null = original >= 0 && table->columns[original].not_null;
		for (int key = 0; key < table->nkeys; key++)
		{
			if (table->keys[key] == original &&
				row_find_column(schema, schema->columns[i].name) == i)
			{
				schema->keys[key] = i;
				found++;
			}
		}
	}
	schema->nkeys = found == table->nkeys ? found : 0;
}

RowSchema *
row_schema_select(RowSchema *schema, List *names)
{
	RowSchema *selected;

	if (names == NIL)
		return schema;
	selected = row_schema_create(list_length(names));
	for (int i = 0; i < selected->ncolumns; i++)
	{
		selected->columns[i] =
			schema->columns[row_require_column(schema, list_nth(names, i), "source.select")];
		selected->columns[i].source_index = i;
	}
	row_adopt_constraints(selected, schema);
	return selected;
}

void
row_set_key(RowSchema *schema, List *names)
{
	ListCell *cell;

	schema->nkeys = 0;
	schema->keys = palloc(sizeof(int) * list_length(names));
	foreach(cell, names)
	{
		int column = row_require_column(schema, lfirst(cell), "source.key");

		if (!row_is_key(schema, column))
			schema->keys[schema->nkeys++] = column;
	}
}

bool
row_is_key(const RowSchema *schema, int column)
{
	for (int i = 0; i < schema->nkeys; i++)
	{
		if (schema->keys[i] == column)
			return true;
	}
	return false;
}

bool
row_request_type(RowColumn *column, Oid typid)
{
	if (column->typid == typid)
		return true;
	if (!list_member_oid(column->other_types, typid))
		return false;
	column->typid = typid;
	column->typmod = -1;
	column->collation = get_typcollation(typid);
	return true;
}

char *
row_describe_texts(const RowSchema *schema, const char *const *keys, int64 number)
{
	StringInfoData names;
	StringInfoData values;

	if (schema->nkeys == 0)
		return psprintf("number " INT64_FORMAT, number);

	initStringInfo(&names);
	initStringInfo(&values);
	for (int i = 0; i < schema->nkeys; i++)
	{
		int key = schema->keys[i];
		const char *separator = i > 0 ? ", " : "";

		appendStringInfo(&names, "%s%s", separator, schema->columns[key].name);
		appendStringInfoString(&values, separator);
		appendStringInfoString(&values,
							   keys[i] != NULL ? text_clip(keys[i], MAX_SHOWN_KEY_BYTES) : "null");
	}
	return psprintf("(%s)=(%s)", names.data, values.data);
}

char *
row_describe(const RowSchema *schema, const Row *row)
{
	const char **keys = palloc(sizeof(char *) * schema->nkeys);

	for (int i = 0; i < schema->nkeys; i++)
	{
		int key = schema->keys[i];
		Oid output;
		bool is_varlena;

		getTypeOutputInfo(schema->columns[key].typid, &output, &is_varlena);
		keys[i] = row->isnull[key] ? NULL : OidOutputFunctionCall(output, row->values[key]);
	}
	return row_describe_texts(schema, keys, row->number);
}

/* Row values stay out of the primary message, which monitoring roles may see. */
const ValueFault *
row_size_fault(int64 size, const char *service, int limit)
{
	ValueFault *fault = palloc(sizeof(ValueFault));

	*fault = (ValueFault){
		ERRCODE_PROGRAM_LIMIT_EXCEEDED,
		psprintf("The row takes at least %lld bytes, and %s has room for %d.", (long long) size,
				 service, limit),
		"Shorten the value, or leave the column out of the source's \"select\".  With \"invalid\": "
		"\"null\" for it in the sink's \"columns\", such values are left out instead.",
	};
	return fault;
}

bool
row_reject(const RowColumn *column, const ValueFault *fault)
{
	RowRejection *rejection = &row_rejection;

	if (rejection->is_allowed && rejection->column == NULL)
	{
		rejection->column = column->name;
		rejection->fault =
			(ValueFault){fault->sqlstate, MemoryContextStrdup(rejection->context, fault->problem),
						 MemoryContextStrdup(rejection->context, fault->remedy)};
	}
	return rejection->is_allowed;
}

void
row_reject_value(const RowSchema *schema, const Row *row, int column, const ValueFault *fault)
{
	if (row->is_marker && row->isnull[column])
		return;
	if (schema->columns[column].is_spare)
	{
		run_totals.spare_faults++;
		return;
	}
	if (schema->columns[column].null_if_invalid)
	{
		run_totals.nulled_values++;
		return;
	}
	if (!row_reject(&schema->columns[column], fault))
		row_raise_fault(schema, row, column,
						&(ValueFault){fault->sqlstate, fault->problem,
									  psprintf("%s  " DEAD_LETTER_HINT, fault->remedy)});
}

void
row_raise_fault(const RowSchema *schema, const Row *row, int column, const ValueFault *fault)
{
	ereport(
		ERROR, errcode(fault->sqlstate),
		errmsg("a value in column \"%s\" cannot be copied exactly", schema->columns[column].name),
		errdetail("Row %s: %s", row_describe(schema, row), fault->problem),
		errhint("%s", fault->remedy));
}
