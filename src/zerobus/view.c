/*
 * view.c
 *		The query of the view that shows a change log's current state.
 *
 * A numeric(p,s) is a STRING in the log, and the view casts it.  The cast must suit earlier rows
 * too, so it only ever widens, and a column that has held other text is never cast.  The memo has
 * [p, s] for each STRING column that is cast, and [] for each that is not.
 */
#include "postgres.h"

#include "port/pg_crc32c.h"

#include "base/text.h"
#include "format/change_view.h"
#include "row/state.h"
#include "zerobus/names.h"
#include "zerobus/types.h"
#include "zerobus/view.h"

#define MEMO_CASTS "casts"

static const ValueFault *
read_castable(const ValuePlan *plan, Datum datum, Value *value)
{
	Decimal decimal;
	char *text;

	if (!decimal_from_numeric(datum, &decimal))
		return logical_fault(plan->system, ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, LOGICAL_STRING,
							 "The view shows the column as a DECIMAL, which has no NaN.");
	text = palloc(decimal_room(&decimal));
	value->bytes = (Span){text, (int) (decimal_print(text, &decimal) - text)};
	return NULL;
}

static int
cast_size(const json_t *cast, int index)
{
	return (int) json_integer_value(json_array_get(cast, index));
}

/* `earlier` is NULL for a column with no past. */
static json_t *
next_cast(const json_t *earlier, const LogicalType *decimal)
{
	int digits;
	int scale;

	if (decimal == NULL || (earlier != NULL && json_array_size(earlier) == 0))
		return json_array();
	digits =
		Max(decimal->precision - decimal->scale, cast_size(earlier, 0) - cast_size(earlier, 1));
	scale = Max(decimal->scale, cast_size(earlier, 1));
	return digits + scale <= zerobus_types.max_precision
			   ? json_pack("[i, i]", digits + scale, scale)
			   : json_array();
}

/* They outlast a reset, since the view shows the earlier rows until new ones have come. */
static json_t *
recall_casts(const ZerobusTable *log)
{
	const char *text = state_get(log->sink->memo, MEMO_CASTS);
	json_t *casts = NULL;

	if (text != NULL && !log->is_new)
		casts = net_json_parse(text, strlen(text));
	return casts != NULL ? casts : net_json_own(json_pack("{}"));
}

static json_t *
plan_casts(const ZerobusTable *log)
{
	json_t *casts = recall_casts(log);
	ListCell *cell;

	foreach(cell, log->plan->columns)
	{
		ValuePlan *value = lfirst(cell);
		const char *name = zerobus_fold_name(value->type->name);
		bool is_plain = log->plan->schema->columns[value->index].target_type == NULL &&
						value->type->max_length == 0;
		json_t *cast;

		if (value->type->kind != LOGICAL_STRING)
			continue;
		cast = next_cast(json_object_get(casts, name),
						 is_plain ? logical_exact_decimal(value->source, &zerobus_types) : NULL);
		if (json_array_size(cast) > 0 && value->source->form == DATUM_NUMERIC)
			value->read = read_castable;
		json_object_set(casts, name, net_json_own(cast));
	}
	log->sink->memo = state_put(log->sink->memo, MEMO_CASTS, net_json_dump(casts));
	return casts;
}

/* Databricks notes a view's column types when it is saved, so its text must change with them. */
static char *
types_checksum(const LogicalType *columns)
{
	const char *types = zerobus_type_sql(columns);
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, types, strlen(types));
	return psprintf("%08x", crc);
}

const char *
zerobus_view_plan(const ZerobusTable *log)
{
	List *fields = log->plan->table->members;
	const json_t *casts = plan_casts(log);
	const char **types = palloc0(sizeof(char *) * list_length(fields));

	for (int i = 0; i < list_length(fields); i++)
	{
		const LogicalType *field = list_nth(fields, i);
		const json_t *cast = json_object_get(casts, zerobus_fold_name(field->name));

		if (field->kind == LOGICAL_STRING && json_array_size(cast) > 0)
			types[i] = zerobus_type_sql(
				&(LogicalType){LOGICAL_DECIMAL, cast_size(cast, 0), cast_size(cast, 1)});
	}
	return change_view_sql(&(ChangeView){
		.dialect = &sql_dialect_databricks,
		.log = zerobus_quote(log->name),
		.plan = log->plan,
		.marks_deletes = log->marks_deletes,
		.is_full = log->sink->is_full,
		.casts = types,
		.version = types_checksum(log->plan->table),
	});
}
