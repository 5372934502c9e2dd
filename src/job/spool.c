/*
 * spool.c
 *		A copy of one read, from which secondary sinks are served after the primaries have
 *committed.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "storage/fd.h"
#include "utils/guc.h"
#include "utils/tuplestore.h"

#include "base/compat.h"
#include "job/spool.h"
#include "row/step.h"

#define MEMORY_KB 4096
#define MAX_BYTES (INT64CONST(2) * 1024 * 1024 * 1024)

/* What follows a row's values in a stored tuple. */
enum
{
	STORED_NUMBER,
	STORED_UNSETTLED,
	STORED_ENDS_PAGE, /* such a tuple is no row */
	STORED_EXTRAS,
};

struct Spool
{
	Sink sink;
	Source source;
	Route route;
	Delivery delivery;
	RowSchema *schema; /* the source's */

	MemoryContextCallback on_reset;
	Tuplestorestate *store; /* NULL until it is filled, or if it has been given up */
	TupleDesc desc;
	Datum *values;
	bool *isnull;
	int64 room;
	int64 nulled_before;
};

static void
discard(void *argument)
{
	Spool *spool = argument;

	if (spool->store != NULL)
		tuplestore_end(spool->store);
	spool->store = NULL;
}

static void
store_tuple(Spool *spool)
{
	spool->room -= (int64) (heap_compute_data_size(spool->desc, spool->values, spool->isnull) +
							SizeofHeapTupleHeader + BITMAPLEN(spool->desc->natts));
	if (spool->room < 0)
		discard(spool);
	else
		tuplestore_putvalues(spool->store, spool->desc, spool->values, spool->isnull);
}

static int64
values_made_null(void)
{
	return run_totals.nulled_values + run_totals.spare_faults;
}

static void
spool_write(Sink *sink, const Row *row)
{
	Spool *spool = (Spool *) sink;
	int ncolumns = spool->schema->ncolumns;

	/* A value that became NULL for one sink's sake is lost to the others. */
	if (values_made_null() != spool->nulled_before || row->flaws != NULL)
		discard(spool);
	if (spool->store == NULL)
		return;

	for (int i = 0; i < ncolumns; i++)
	{
		void *pointer = DatumGetPointer(row->values[i]);
		bool is_external = !row->isnull[i] && TupleDescAttr(spool->desc, i)->attlen == -1 &&
						   VARATT_IS_EXTERNAL(pointer);

		/* Vacuum may take what a pointer leads to, once the read's snapshot has gone. */
		spool->values[i] =
			is_external ? PointerGetDatum(detoast_external_attr(pointer)) : row->values[i];
		spool->isnull[i] = row->isnull[i];
	}
	spool->values[ncolumns + STORED_NUMBER] = Int64GetDatum(row->number);
	spool->values[ncolumns + STORED_UNSETTLED] = BoolGetDatum(row->unsettled);
	spool->values[ncolumns + STORED_ENDS_PAGE] = BoolGetDatum(false);
	store_tuple(spool);
}

static void
spool_end_page(Sink *sink)
{
	Spool *spool = (Spool *) sink;

	if (spool->store == NULL)
		return;
	memset(spool->isnull, true, spool->schema->ncolumns);
	spool->values[spool->schema->ncolumns + STORED_ENDS_PAGE] = BoolGetDatum(true);
	store_tuple(spool);
}

static Spool *
spool_of(Source *source)
{
	return (Spool *) ((char *) source - offsetof(Spool, source));
}

static RowSchema *
describe_copy(Source *source)
{
	RowSchema *schema = row_schema_copy(spool_of(source)->schema);

	for (int i = 0; i < schema->ncolumns; i++)
		schema->columns[i].other_types = NIL;
	return schema;
}

static void
read_copy(Source *source, ReadRequest *request)
{
	Spool *spool = spool_of(source);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(spool->desc, &TTSOpsMinimalTuple);
	const Datum *extras = slot->tts_values + spool->schema->ncolumns;
	Row row = {slot->tts_values, slot->tts_isnull};

	tuplestore_rescan(spool->store);
	while (tuplestore_gettupleslot(spool->store, true, false, slot))
	{
		slot_getallattrs(slot);
		if (DatumGetBool(extras[STORED_ENDS_PAGE]))
		{
			request->end_page(request);
			continue;
		}
		row.number = DatumGetInt64(extras[STORED_NUMBER]);
		row.unsettled = DatumGetBool(extras[STORED_UNSETTLED]);
		run_totals.rows_read--; /* it was counted when the source yielded it */
		request->emit(request, &row);
	}
	ExecDropSingleTupleTableSlot(slot);
	request->next = spool->delivery.intent.next;
	request->step.ended_early = step_is_unfinished(&request->next);
}

static const SinkOps spool_sink_ops = {
	.name = "a spool", .write = spool_write, .end_page = spool_end_page};
static const SourceOps spool_source_ops = {.describe = describe_copy, .read = read_copy};

bool
spool_is_source(const Source *source)
{
	return source->ops == &spool_source_ops;
}

Spool *
spool_create(Source *source)
{
	Spool *spool = palloc0(sizeof(Spool));

	spool->sink = (Sink){.ops = &spool_sink_ops, .mode = MODE_UPSERT};
	spool->source = (Source){&spool_source_ops, source->spec};
	spool->route.sink = &spool->sink;
	spool->on_reset = (MemoryContextCallback){discard, spool};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &spool->on_reset);
	return spool;
}

static TupleDesc
stored_desc(const RowSchema *schema)
{
	TupleDesc desc = CreateTemplateTupleDesc(schema->ncolumns + STORED_EXTRAS);

	for (int i = 0; i < desc->natts; i++)
	{
		int extra = i - schema->ncolumns;
		Oid typid = extra < 0				 ? schema->columns[i].typid
					: extra == STORED_NUMBER ? INT8OID
											 : BOOLOID;

		TupleDescInitEntry(desc, (AttrNumber) (i + 1), NULL, typid, -1, 0);
	}
	return desc;
}

Delivery *
spool_delivery(Spool *spool, const RowSchema *schema, const Bookmark *from)
{
	/* The rest of the limit is left to the primaries. */
	spool->room =
		temp_file_limit >= 0 ? Min(MAX_BYTES, (int64) temp_file_limit * 1024 / 4) : MAX_BYTES;
	spool->schema = row_schema_copy(schema);
	spool->desc = stored_desc(schema);
	spool->values = palloc0(sizeof(Datum) * spool->desc->natts);
	spool->isnull = palloc0(sizeof(bool) * spool->desc->natts);
	spool->nulled_before = values_made_null();
	if (spool->desc->natts <= MaxTupleAttributeNumber)
		spool->store = tuplestore_begin_heap(false, true, MEMORY_KB);

	/* A value that only a secondary sink needs in this form must not fail the primaries. */
	spool->delivery = (Delivery){&spool->route, {*from}, row_schema_copy(schema)};
	for (int i = 0; i < schema->ncolumns; i++)
		spool->delivery.schema->columns[i].is_spare = true;
	return &spool->delivery;
}

/* Such as "text" for a timestamp's nanoseconds, which the copy has lost. */
static bool
spells_type_of_remote_column(const Spool *spool, const Route *route)
{
	ListCell *cell;

	foreach(cell, route->column_rules)
	{
		const ColumnRule *rule = lfirst(cell);
		int column = row_find_column(spool->schema, rule->column);

		if (rule->type != NULL && column >= 0 && spool->schema->columns[column].other_types != NIL)
			return true;
	}
	return false;
}

Source *
spool_source_for(Spool *spool, const Route *route)
{
	RouteState state;

	if (spool->store == NULL || spells_type_of_remote_column(spool, route) ||
		(spool->delivery.has_repeats && route_mode(route, spool->schema->nkeys > 0) == MODE_APPEND))
		return NULL;
	state = bookmark_load(route);
	return bookmark_equal(&state.bookmark, &spool->delivery.state.bookmark) ? &spool->source : NULL;
}
