/*
 * stage.c
 *		Rows that wait to be applied to the target.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/sortsupport.h"
#include "utils/tuplesort.h"
#include "utils/tuplestore.h"
#include "utils/typcache.h"

#include "postgres/stage.h"

/* Past these, rows go to temporary files. */
#define STAGE_MEMORY_KB 2048
#define SORT_MEMORY_KB 16384

struct Stage
{
	MemoryContext context;
	const RowSchema *schema;
	TupleDesc desc; /* the schema's columns, and then the row's number */
	Tuplestorestate *store;
	TupleTableSlot *incoming;
	TupleTableSlot *outgoing;
	Row row;
};

struct KeyOrder
{
	const RowSchema *schema;
	TypeCacheEntry **types;
	SortSupportData *comparators;

	MemoryContext context; /* holds the values of `last` */
	NullableDatum *last;
	bool started;
};

Stage *
stage_create(const RowSchema *schema)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet stage", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Stage *stage = palloc0(sizeof(Stage));
	TupleDesc desc = CreateTemplateTupleDesc(schema->ncolumns + 1);

	for (int i = 0; i < schema->ncolumns; i++)
	{
		const RowColumn *column = &schema->columns[i];
		AttrNumber attnum = (AttrNumber) (i + 1);

		TupleDescInitEntry(desc, attnum, psprintf("c%d", i), column->typid, column->typmod, 0);
		TupleDescInitEntryCollation(desc, attnum, column->collation);
	}
	TupleDescInitEntry(desc, (AttrNumber) desc->natts, "number", INT8OID, -1, 0);

	stage->context = context;
	stage->schema = schema;
	stage->desc = desc;
	stage->store = tuplestore_begin_heap(false, false, STAGE_MEMORY_KB);
	stage->incoming = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	stage->outgoing = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	MemoryContextSwitchTo(caller);
	return stage;
}

void
stage_free(Stage *stage)
{
	tuplestore_end(stage->store);
	MemoryContextDelete(stage->context);
}

void
stage_clear(Stage *stage)
{
	tuplestore_clear(stage->store);
}

void
stage_put(Stage *stage, const Row *row)
{
	int ncolumns = stage->schema->ncolumns;
	Datum *values = stage->incoming->tts_values;
	bool *isnull = stage->incoming->tts_isnull;

	memcpy(values, row->values, sizeof(Datum) * ncolumns);
	memcpy(isnull, row->isnull, sizeof(bool) * ncolumns);
	values[ncolumns] = Int64GetDatum(row->number);
	isnull[ncolumns] = false;
	tuplestore_putvalues(stage->store, stage->desc, values, isnull);
}

int64
stage_count(const Stage *stage)
{
	return tuplestore_tuple_count(stage->store);
}

EphemeralNamedRelation
stage_relation(Stage *stage)
{
	EphemeralNamedRelation relation =
		MemoryContextAllocZero(stage->context, sizeof(EphemeralNamedRelationData));

	relation->md.name = STAGE_NAME;
	relation->md.tupdesc = stage->desc;
	relation->md.enrtype = ENR_NAMED_TUPLESTORE;
	relation->md.enrtuples = (double) stage_count(stage);
	relation->reldata = stage->store;
	return relation;
}

void
stage_rewind(Stage *stage)
{
	/* Each SQL scan has selected a pointer of its own. */
	tuplestore_select_read_pointer(stage->store, 0);
	tuplestore_rescan(stage->store);
}

static bool
fetch(Stage *stage)
{
	MemoryContext caller = MemoryContextSwitchTo(stage->context);
	bool found = tuplestore_gettupleslot(stage->store, true, false, stage->outgoing);

	MemoryContextSwitchTo(caller);
	CHECK_FOR_INTERRUPTS();
	return found;
}

static const Row *
fetched_row(Stage *stage)
{
	slot_getallattrs(stage->outgoing);
	stage->row.values = stage->outgoing->tts_values;
	stage->row.isnull = stage->outgoing->tts_isnull;
	stage->row.number = DatumGetInt64(stage->row.values[stage->schema->ncolumns]);
	return &stage->row;
}

const Row *
stage_next(Stage *stage)
{
	return fetch(stage) ? fetched_row(stage) : NULL;
}

Stage *
stage_take(Stage *stage, int64 count)
{
	Stage *part = stage_create(stage->schema);

	while (stage_count(part) < count && fetch(stage))
		tuplestore_puttupleslot(part->store, stage->outgoing);
	return part;
}

static Oid
less_than_operator(const RowColumn *column)
{
	return lookup_type_cache(column->typid, TYPECACHE_LT_OPR)->lt_opr;
}

/* By key, and then from the last row to the first. */
static Tuplesortstate *
begin_sort(const Stage *stage)
{
	const RowSchema *schema = stage->schema;
	int count = schema->nkeys + 1;
	AttrNumber *attnums = palloc(sizeof(AttrNumber) * count);
	Oid *operators = palloc(sizeof(Oid) * count);
	Oid *collations = palloc0(sizeof(Oid) * count);
	bool *nulls_first = palloc0(sizeof(bool) * count);

	for (int i = 0; i < schema->nkeys; i++)
	{
		const RowColumn *column = &schema->columns[schema->keys[i]];

		attnums[i] = (AttrNumber) (schema->keys[i] + 1);
		operators[i] = less_than_operator(column);
		collations[i] = column->collation;
	}
	attnums[count - 1] = (AttrNumber) stage->desc->natts;
	operators[count - 1] = lookup_type_cache(INT8OID, TYPECACHE_GT_OPR)->gt_opr;
	return tuplesort_begin_heap(stage->desc, count, attnums, operators, collations, nulls_first,
								SORT_MEMORY_KB, NULL, TUPLESORT_NONE);
}

Stage *
stage_last_by_key(Stage *stage, char **repeated)
{
	Stage *distinct = stage_create(stage->schema);
	KeyOrder *order = key_order_create(stage->schema);
	Tuplesortstate *sort = begin_sort(stage);

	stage_rewind(stage);
	while (fetch(stage))
		tuplesort_puttupleslot(sort, stage->outgoing);
	tuplesort_performsort(sort);

	*repeated = NULL;
	while (tuplesort_gettupleslot(sort, true, false, stage->outgoing, NULL))
	{
		const Row *row = fetched_row(stage);

		CHECK_FOR_INTERRUPTS();
		if (key_order_advance(order, row) != 0)
			tuplestore_puttupleslot(distinct->store, stage->outgoing);
		else if (*repeated == NULL)
			*repeated = row_describe(stage->schema, row);
	}
	tuplesort_end(sort);
	return distinct;
}

KeyOrder *
key_order_create(const RowSchema *schema)
{
	KeyOrder *order = palloc0(sizeof(KeyOrder));

	order->schema = schema;
	order->types = palloc(sizeof(TypeCacheEntry *) * schema->nkeys);
	order->comparators = palloc0(sizeof(SortSupportData) * schema->nkeys);
	order->last = palloc0(sizeof(NullableDatum) * schema->nkeys);
	order->context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet last key", ALLOCSET_SMALL_SIZES);
	for (int i = 0; i < schema->nkeys; i++)
	{
		const RowColumn *column = &schema->columns[schema->keys[i]];

		order->types[i] = lookup_type_cache(column->typid, 0);
		order->comparators[i].ssup_cxt = CurrentMemoryContext;
		order->comparators[i].ssup_collation = column->collation;
		PrepareSortSupportFromOrderingOp(less_than_operator(column), &order->comparators[i]);
	}
	return order;
}

int
key_order_advance(KeyOrder *order, const Row *row)
{
	const RowSchema *schema = order->schema;
	MemoryContext caller = MemoryContextSwitchTo(order->context);
	int comparison = order->started ? 0 : 1;

	for (int i = 0; i < schema->nkeys && comparison == 0; i++)
		comparison = ApplySortComparator(row->values[schema->keys[i]], row->isnull[schema->keys[i]],
										 order->last[i].value, order->last[i].isnull,
										 &order->comparators[i]);

	MemoryContextReset(order->context);
	for (int i = 0; i < schema->nkeys; i++)
	{
		order->last[i].isnull = row->isnull[schema->keys[i]];
		if (!order->last[i].isnull)
			order->last[i].value = datumCopy(row->values[schema->keys[i]],
											 order->types[i]->typbyval, order->types[i]->typlen);
	}
	order->started = true;
	MemoryContextSwitchTo(caller);
	return comparison;
}
