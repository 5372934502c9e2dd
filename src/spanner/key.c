/*
 * key.c
 *		Finding rows by their primary key.
 */
#include "postgres.h"

#include <math.h>

#include "lib/stringinfo.h"

#include "spanner/key.h"
#include "spanner/params.h"
#include "spanner/parse.h"

/* Spanner allows a statement 950 parameters and 1,000 operators. */
#define MAX_OPERATORS 900

static const SpannerType *
type_of(const TableKey *key, int part)
{
	return key->row_type->fields[key->schema->keys[part]].type;
}

static Wire
canonical(const SpannerValue *value, const SpannerType *type)
{
	TimestampTz time;
	Datum numeric;
	double number;
	int nanos;
	char *text;

	if ((type->code == SPANNER_FLOAT32 || type->code == SPANNER_FLOAT64) &&
		spanner_parse_float(value, &number))
		text = psprintf("%.17g", number + 0.0);
	else if (type->code == SPANNER_TIMESTAMP && spanner_parse_timestamp(value->body, &time, &nanos))
		text = psprintf(INT64_FORMAT ".%d", time, nanos);
	else if (type->code == SPANNER_NUMERIC && spanner_parse_numeric(value->body, true, &numeric))
		return wire_of(DatumGetPointer(numeric), VARSIZE(DatumGetPointer(numeric)));
	else
		return value->body;
	return wire_of(text, strlen(text));
}

Wire
key_identity(const TableKey *key, const SpannerValue *row)
{
	StringInfoData identity = {.data = palloc(32), .maxlen = 32};

	for (int i = 0; i < key->schema->nkeys; i++)
	{
		const SpannerValue *value = &row[key->schema->keys[i]];
		Wire bytes = canonical(value, type_of(key, i));
		int size = value->kind == VALUE_NULL ? -1 : (int) wire_size(bytes);

		appendBinaryStringInfo(&identity, (const char *) &size, sizeof(size));
		appendBinaryStringInfo(&identity, bytes.at, Max(size, 0));
	}
	return wire_of(identity.data, identity.len);
}

int
key_batch_size(const TableKey *key, List *params)
{
	return Max((MAX_OPERATORS - spanner_free_param_number(params)) / (key->schema->nkeys + 1), 1);
}

/* The value stays in UTF-8.  A string goes by its length, since it may hold a NUL. */
static SpannerParam *
value_param(int number, const SpannerValue *value, const SpannerType *type)
{
	SpannerParam *param = spanner_param(psprintf("p%d", number), type->code);

	param->type.type_annotation = type->annotation;
	if (value->kind == VALUE_NUMBER)
		spanner_param_set_number(param, wire_double(value->body));
	else if (value->kind == VALUE_BOOL)
		spanner_param_set_bool(param, wire_integer(value->body) != 0);
	else
		spanner_param_set_utf8(param, value->body);
	return param;
}

void
key_add_condition(const TableKey *key, List *rows, SpannerStatement *statement)
{
	int number = spanner_free_param_number(statement->params);
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfoString(&sql, statement->sql);
	statement->params = list_copy(statement->params);
	foreach(cell, rows)
	{
		appendStringInfoString(&sql, foreach_current_index(cell) == 0 ? " (" : " OR ");
		for (int i = 0; i < key->schema->nkeys; i++)
		{
			int column = key->schema->keys[i];
			const SpannerValue *value = (SpannerValue *) lfirst(cell) + column;
			char *name = spanner_quote_name(key->dialect, key->schema->columns[column].name);

			if (i > 0)
				appendStringInfoString(&sql, " AND ");
			if (value->kind == VALUE_NULL)
				appendStringInfo(&sql, "%s IS NULL", name);
			else if (value->kind == VALUE_NUMBER && isnan(wire_double(value->body)) &&
					 key->dialect == DIALECT_GOOGLESQL)
				appendStringInfo(&sql, "IS_NAN(%s)", name);
			else
			{
				appendStringInfo(&sql, "%s = %s", name, spanner_placeholder(key->dialect, number));
				statement->params =
					lappend(statement->params, value_param(number++, value, type_of(key, i)));
			}
		}
	}
	appendStringInfoChar(&sql, ')');
	statement->sql = sql.data;
}
