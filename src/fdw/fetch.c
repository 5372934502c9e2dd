/*
 * fetch.c
 *		The rows of one query, as tuples of a foreign table.
 */
#include "postgres.h"

#include "utils/plancache.h"

#include "fdw/fetch.h"
#include "postgres/convert.h"
#include "postgres/target.h"
#include "spanner/decode.h"
#include "spanner/rows.h"

struct Fetch
{
	Relation relation;
	SpannerStream *stream;
	ReadRequest request;
	SpannerRows rows;
	RowReader *reader;

	/* For each column of the result. */
	int *places;
	Conversion **conversions;
};

void
fetch_raise_altered(Relation relation)
{
	ResetPlanCache();
	ereport(ERROR, errcode(ERRCODE_FDW_INVALID_DATA_TYPE),
			errmsg("the columns behind foreign table \"%s\" have changed in Spanner",
				   RelationGetRelationName(relation)),
			errhint("Run the statement again."));
}

/* Replaces the remedies that the reader gives a job. */
static void
explain_value(void *argument)
{
	const char *name = RelationGetRelationName(((Fetch *) argument)->relation);
	int code = geterrcode();

	if (ERRCODE_TO_CATEGORY(code) == ERRCODE_DATA_EXCEPTION || code == ERRCODE_DATATYPE_MISMATCH ||
		ERRCODE_TO_CATEGORY(code) == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION)
		errhint("Give the column a type that holds the value, with ALTER FOREIGN TABLE.  Type text "
				"keeps nanoseconds, bytea any string, and json any document.");
	errcontext("reading foreign table \"%s\"", name);
}

static void
plan_column(Fetch *fetch, RowSchema *schema, int index, const MappedColumn *column, int attnum)
{
	Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(fetch->relation), attnum - 1);
	RowColumn *from = spanner_describe_column(schema, index, column->name, column->type);
	RowColumn *to = row_schema_set(row_schema_create(1), 0, NameStr(attribute->attname),
								   attribute->atttypid, attribute->atttypmod);

	target_request_exact_form(from, to->typid);
	fetch->places[index] = attnum - 1;
	fetch->conversions[index] = conversion_plan(from, to);
}

static void
plan_columns(Fetch *fetch, const MappedTable *table, const Bitmapset *columns, bool shows_keys)
{
	const SpannerType *row_type = fetch->rows.row_type;
	RowSchema *schema = row_schema_create(bms_num_members(columns));
	ErrorContextCallback context = {error_context_stack, explain_value, fetch};
	int attnum = -1;

	fetch->places = palloc(sizeof(int) * schema->ncolumns);
	fetch->conversions = palloc(sizeof(Conversion *) * schema->ncolumns);
	if (row_type->nfields != Max(schema->ncolumns, 1))
		wire_malformed("The result has other columns than the query.");

	error_context_stack = &context;
	for (int i = 0; (attnum = bms_next_member(columns, attnum)) >= 0; i++)
	{
		if (!spanner_type_equal(row_type->fields[i].type, table->columns[attnum].type))
			fetch_raise_altered(fetch->relation);
		plan_column(fetch, schema, i, &table->columns[attnum], attnum);
	}
	error_context_stack = context.previous;

	if (shows_keys)
		row_adopt_constraints(schema, table->remote->columns);
	fetch->request.schema = schema;
}

Fetch *
fetch_open(Lease *lease, Relation relation, const MappedTable *table, const WrittenQuery *query,
		   bool shows_keys)
{
	Fetch *fetch = palloc0(sizeof(Fetch));

	fetch->relation = relation;
	fetch->rows.request = &fetch->request;
	fetch->stream =
		spanner_stream_open(lease_client(lease), &query->statement, NULL, &fetch->rows.row_type);
	plan_columns(fetch, table, query->columns, shows_keys);
	fetch->reader = spanner_row_reader(&fetch->rows);
	return fetch;
}

bool
fetch_next(Fetch *fetch, TupleTableSlot *slot)
{
	const RowSchema *schema = fetch->request.schema;
	const SpannerValue *values = spanner_stream_next(fetch->stream);
	ErrorContextCallback context = {error_context_stack, explain_value, fetch};
	const Row *row;

	ExecClearTuple(slot);
	if (values == NULL)
		return false;

	error_context_stack = &context;
	row = spanner_read_row(fetch->reader, values);
	memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts);
	for (int i = 0; i < schema->ncolumns; i++)
	{
		int place = fetch->places[i];

		slot->tts_values[place] = row->values[i];
		slot->tts_isnull[place] = row->isnull[i];
		if (fetch->conversions[i] != NULL)
			conversion_apply(fetch->conversions[i], schema, row, i, &slot->tts_values[place],
							 &slot->tts_isnull[place]);
	}
	error_context_stack = context.previous;
	ExecStoreVirtualTuple(slot);
	return true;
}

void
fetch_close(Fetch *fetch)
{
	spanner_stream_close(fetch->stream);
}
