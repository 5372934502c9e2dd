/*
 * key_range.c
 *		Cutting a selection into ranges of a key, which mean the same in any snapshot and session.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/text.h"
#include "row/state.h"
#include "spanner/key_range.h"

#define STATE_ORDER "key_order"
#define STATE_BOUND "key_done"

/* The most that a primary key has, and conditions grow with its square. */
#define MAX_PARTS 16

typedef struct KeyPart
{
	const char *sql;
	bool descends;
	bool may_be_null;
} KeyPart;

static List *
add_part(List *order, const SpannerSource *source, const RowColumn *column, bool descends)
{
	KeyPart *part = palloc(sizeof(KeyPart));

	*part =
		(KeyPart){spanner_quote_name(source->dialect, column->name), descends, !column->not_null};
	return lappend(order, part);
}

/* These travel as strings, and any two values compare.  A NaN would be in no range. */
static bool
can_bound(const SpannerType *type)
{
	return type->code == SPANNER_INT64 || type->code == SPANNER_STRING ||
		   type->code == SPANNER_BYTES || type->code == SPANNER_DATE ||
		   type->code == SPANNER_TIMESTAMP || type->code == SPANNER_UUID ||
		   (type->code == SPANNER_NUMERIC && type->annotation == 0);
}

/* The query's column of that name, if it can be part of a bound. */
static const RowColumn *
query_column(const SpannerSource *source, const char *name)
{
	int index = row_find_column(source->schema, name);

	return index >= 0 && can_bound(source->row_type->fields[index].type)
			   ? &source->schema->columns[index]
			   : NULL;
}

static List *
stored_order(const SpannerSource *source, const SpannerTable *table)
{
	List *order = NIL;

	for (int i = 0; table != NULL && i < table->columns->nkeys; i++)
	{
		const RowColumn *column = &table->columns->columns[table->columns->keys[i]];

		if (source->table == NULL && (column = query_column(source, column->name)) == NULL)
			break;
		order = add_part(order, source, column, table->descends[i]);
	}
	return order;
}

/* Which rows a LIMIT keeps may differ from one query to the next. */
bool
key_range_may_have_order(const SpannerSource *source)
{
	const SourceSpec *spec = source->base.spec;

	return source->table != NULL || spanner_sole_table(source->dialect, spec->query) != NULL ||
		   (spec->key != NIL && !spanner_has_limit(source->dialect, spec->query));
}

List *
key_range_order(const SpannerSource *source, bool any)
{
	const SourceSpec *spec = source->base.spec;
	const char *name;
	List *order = NIL;
	ListCell *cell;

	if (source->table != NULL)
		return stored_order(source, source->table);
	if ((name = spanner_sole_table(source->dialect, spec->query)) != NULL)
		order = stored_order(source, spanner_try_table(source->client, source->dialect, name));
	if (order != NIL || !any || !key_range_may_have_order(source))
		return order;

	foreach(cell, spec->key)
	{
		const RowColumn *column = query_column(source, lfirst(cell));

		if (column == NULL || list_length(order) == MAX_PARTS)
			break;
		order = add_part(order, source, column, false);
	}
	return order;
}

static char *
list_sql(List *order, bool with_directions)
{
	StringInfo list = makeStringInfo();
	ListCell *cell;

	foreach(cell, order)
	{
		const KeyPart *part = lfirst(cell);

		appendStringInfo(list, "%s%s%s", list->len > 0 ? ", " : "", part->sql,
						 with_directions && part->descends ? " DESC" : "");
	}
	return list->data;
}

/* NULL is the least value in GoogleSQL, and the greatest in the PostgreSQL dialect. */
static const char *
compare_sql(SpannerDialect dialect, const KeyPart *part, bool later, bool or_equal,
			const char *value)
{
	bool greater = later != part->descends;
	bool has_nulls = greater == (dialect == DIALECT_POSTGRESQL);
	char *sql;

	if (value == NULL && has_nulls)
		return or_equal ? psprintf("%s IS NULL", part->sql) : "FALSE";
	if (value == NULL)
		return or_equal ? "TRUE" : psprintf("%s IS NOT NULL", part->sql);
	sql = psprintf("%s %s%s %s", part->sql, greater ? ">" : "<", or_equal ? "=" : "", value);
	return has_nulls && part->may_be_null ? psprintf("(%s OR %s IS NULL)", sql, part->sql) : sql;
}

/* Keeps the rows past the bound, or else all others. */
static void
narrow(SpannerSelection *selection, List *order, List *bound, bool later)
{
	StringInfo sql = makeStringInfo();
	StringInfo equal = makeStringInfo();
	ListCell *part_cell;
	ListCell *param_cell;

	forboth(part_cell, order, param_cell, bound)
	{
		const KeyPart *part = lfirst(part_cell);
		const SpannerParam *param = lfirst(param_cell);
		const char *value = param->value.kind_case != SPANNER__VALUE__KIND_NULL_VALUE
								? spanner_select_param(selection, param)
								: NULL;

		appendStringInfo(sql, "%s%s%s", sql->len > 0 ? " OR " : "", equal->data,
						 compare_sql(selection->source->dialect, part, later,
									 !later && param == llast(bound), value));
		appendStringInfo(equal, "%s %s AND ", part->sql,
						 value != NULL ? psprintf("= %s", value) : "IS NULL");
	}
	if (bound != NIL)
		spanner_select_where(selection, sql->data);
}

List *
key_range_end(const SpannerSelection *selection, List *order, List *after, int64 rows)
{
	SpannerSelection rest = *selection;
	const SpannerType *row_type;
	const SpannerValue *row;
	List *bound = NIL;

	narrow(&rest, order, after, true);
	row = spanner_select_nth(&rest, list_sql(order, false), list_sql(order, true), rows - 1,
							 &row_type);
	if (row_type->nfields != list_length(order))
		wire_malformed("A key has other columns than were asked for.");
	for (int i = 0; row != NULL && i < row_type->nfields && can_bound(row_type->fields[i].type);
		 i++)
	{
		SpannerParam *param = spanner_param("", row_type->fields[i].type->code);

		if (row[i].kind == VALUE_STRING)
			spanner_param_set_utf8(param, row[i].body);
		else if (row[i].kind != VALUE_NULL)
			wire_malformed("A key's value is not of its column's type.");
		bound = lappend(bound, param);
	}
	return bound;
}

SpannerQuery
key_range_query(const SpannerSelection *selection, List *order, List *after, List *upto)
{
	SpannerSelection range = *selection;

	narrow(&range, order, after, true);
	narrow(&range, order, upto, false);
	return spanner_select_query(&range, false);
}

/* Each value is its type's code, then "=" and its bytes in hexadecimal unless it is NULL. */
char *
key_range_store(const char *state, List *order, List *bound)
{
	StringInfo text = makeStringInfo();
	ListCell *cell;

	foreach(cell, bound)
	{
		const SpannerParam *param = lfirst(cell);
		const ProtobufCBinaryData *bytes = &param->value.string_value;

		appendStringInfo(text, " %d", param->type.code);
		if (param->value.kind_case != SPANNER__VALUE__KIND_NULL_VALUE)
		{
			char *hex = palloc0(2 * bytes->len + 1);

			hex_encode((const char *) bytes->data, bytes->len, hex);
			appendStringInfo(text, "=%s", hex);
		}
	}
	return state_put(state_put(state, STATE_BOUND, bound != NIL ? text->data : NULL), STATE_ORDER,
					 bound != NIL ? list_sql(order, true) : NULL);
}

bool
key_range_is_stored(const char *state)
{
	return state_get(state, STATE_BOUND) != NULL;
}

List *
key_range_load(const char *state, List *order)
{
	char *next = state_get(state, STATE_BOUND);
	List *bound = NIL;

	if (!text_equal(state_get(state, STATE_ORDER), list_sql(order, true)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the source's key has changed during its backfill"),
				errdetail("The rows so far were copied in the order of %s.",
						  state_get(state, STATE_ORDER)),
				errhint("Call rivet_reset() to start over."));
	while (*next == ' ')
	{
		SpannerParam *param = spanner_param("", (SpannerCode) strtol(next + 1, &next, 10));

		if (*next == '=')
		{
			size_t length = strcspn(++next, " ");
			char *bytes = palloc(length);

			spanner_param_set_utf8(param, wire_of(bytes, hex_decode(next, length, bytes)));
			next += length;
		}
		bound = lappend(bound, param);
	}
	return bound;
}
