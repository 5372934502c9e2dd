/*
 * sift.c
 *		Finding through the target's index which staged rows are new or changed.
 *
 * Most rows of a repeated copy are unchanged.  A lookup in key order drops them for less than a
 * join would cost, and in a time that does not depend on the planner's guess about the table.
 *
 * Only the simple updates are made here.  A row that another session has got to first is left to
 * SQL, and so are all rows if the target refuses one.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/stratnum.h"
#include "access/tableam.h"
#include "executor/executor.h"
#include "storage/bufmgr.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "postgres/router.h"
#include "postgres/sift.h"
#include "postgres/statement.h"

typedef struct Lookup
{
	Heap heap;
	Relation index;
	ScanKey keys;
	int *columns; /* of the row, for each of `keys` */

	TupleTableSlot *stored;
	BlockNumber blocks;
	ItemPointerData last; /* where the row before was found */
} Lookup;

typedef struct Sieve
{
	const Target *target;
	Stage *rows;
	Stage *changed;
	Stage *missing;
	bool may_update;

	Router *router;
	Snapshot snapshot;
	Lookup *lookup;		/* the only one that may have buffers pinned */
	IndexScanDesc scan; /* of its index, or NULL */
} Sieve;

static void
plan_lookup(Sieve *sieve, Lookup *lookup)
{
	Relation table = lookup->heap.table;
	Target partition = *sieve->target;
	int nkeys = partition.schema->nkeys;
	Relation index;

	partition.attnums = lookup->heap.attnums;
	target_find_key_index(&partition, table, false);

	/* Too new for this snapshot, perhaps.  With this code, the rows are left to SQL. */
	if (!OidIsValid(partition.key_index))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg_internal("a partition has no usable index on the key"));

	index = lookup->index = index_open(partition.key_index, NoLock);
	lookup->keys = palloc(sizeof(ScanKeyData) * nkeys);
	lookup->columns = palloc(sizeof(int) * nkeys);
	for (int i = 0; i < nkeys; i++)
	{
		Oid type = index->rd_opcintype[i];
		Oid equal = get_opfamily_member(index->rd_opfamily[i], type, type, BTEqualStrategyNumber);

		ScanKeyEntryInitialize(&lookup->keys[i], 0, (AttrNumber) (i + 1), BTEqualStrategyNumber,
							   InvalidOid, index->rd_indcollation[i], get_opcode(equal), 0);
		lookup->columns[i] = target_find_attribute(&partition, index->rd_index->indkey.values[i]);
	}
	lookup->stored = table_slot_create(table, &sieve->router->estate->es_tupleTable);
	lookup->blocks = RelationGetNumberOfBlocks(table);
}

static void
release_buffers(Sieve *sieve)
{
	if (sieve->lookup != NULL)
		ExecClearTuple(sieve->lookup->stored);
	if (sieve->scan != NULL)
		index_endscan(sieve->scan);
	sieve->scan = NULL;
}

/* A unique key includes the partition key, so its row can only be where it would be inserted. */
static void
choose_lookup(Sieve *sieve, const Row *row)
{
	Lookup *lookup;

	if (sieve->target->is_partitioned)
		router_fill(sieve->router, row);
	lookup = (Lookup *) router_find(sieve->router);
	if (lookup == sieve->lookup)
		return;

	if (lookup->index == NULL)
		plan_lookup(sieve, lookup);
	release_buffers(sieve);
	sieve->lookup = lookup;
}

static inline bool
is_same(const Lookup *lookup, const Row *row, int column)
{
	const TupleTableSlot *stored = lookup->stored;
	int index = lookup->heap.attnums[column] - 1;
	Form_pg_attribute attribute = TupleDescAttr(stored->tts_tupleDescriptor, index);

	if (row->isnull[column] || stored->tts_isnull[index])
		return row->isnull[column] == stored->tts_isnull[index];
	return row->values[column] == stored->tts_values[index] ||
		   datum_image_eq(row->values[column], stored->tts_values[index], attribute->attbyval,
						  attribute->attlen);
}

static bool
differs(const Sieve *sieve, const Row *row)
{
	slot_getallattrs(sieve->lookup->stored);
	for (int i = 0; i < sieve->target->schema->ncolumns; i++)
	{
		if (!is_same(sieve->lookup, row, i))
			return true;
	}
	return false;
}

static bool
names_one_row(const Target *target, const Row *row)
{
	for (int i = 0; i < target->schema->nkeys; i++)
	{
		if (row->isnull[target->schema->keys[i]])
			return false;
	}
	return target->key_is_unique;
}

static bool
fetch_at(const Sieve *sieve, BlockNumber block, OffsetNumber offset)
{
	Lookup *lookup = sieve->lookup;
	ItemPointerData place;

	ItemPointerSet(&place, block, offset);
	return block < lookup->blocks && table_tuple_fetch_row_version(lookup->heap.table, &place,
																   sieve->snapshot, lookup->stored);
}

/* A table that was loaded in key order has most rows right behind the one before. */
static bool
find_behind_last(const Sieve *sieve, const Row *row)
{
	const RowSchema *schema = sieve->target->schema;
	Lookup *lookup = sieve->lookup;
	BlockNumber block = ItemPointerGetBlockNumberNoCheck(&lookup->last);
	OffsetNumber offset = ItemPointerGetOffsetNumberNoCheck(&lookup->last);

	if (!ItemPointerIsValid(&lookup->last) || (!fetch_at(sieve, block, OffsetNumberNext(offset)) &&
											   !fetch_at(sieve, block + 1, FirstOffsetNumber)))
		return false;
	slot_getallattrs(lookup->stored);
	for (int i = 0; i < schema->nkeys; i++)
	{
		if (!is_same(lookup, row, schema->keys[i]))
			return false;
	}
	return true;
}

static bool
find_next(const Sieve *sieve)
{
	return index_getnext_slot(sieve->scan, ForwardScanDirection, sieve->lookup->stored);
}

static bool
find_in_index(Sieve *sieve, const Row *row)
{
	Lookup *lookup = sieve->lookup;
	int nkeys = sieve->target->schema->nkeys;

	for (int i = 0; i < nkeys; i++)
	{
		int column = lookup->columns[i];

		lookup->keys[i].sk_argument = row->values[column];
		lookup->keys[i].sk_flags = row->isnull[column] ? SK_ISNULL | SK_SEARCHNULL : 0;
	}
	if (sieve->scan == NULL)
		sieve->scan =
			compat_index_beginscan(lookup->heap.table, lookup->index, sieve->snapshot, nkeys);
	index_rescan(sieve->scan, lookup->keys, nkeys, NULL, 0);
	return find_next(sieve);
}

/* A value that is stored out of line and has not changed stays where it is. */
static void
merge_with_stored(const Sieve *sieve, const Row *row)
{
	const Lookup *lookup = sieve->lookup;
	TupleTableSlot *slot = ExecClearTuple(lookup->heap.values);
	TupleDesc desc = slot->tts_tupleDescriptor;

	memcpy(slot->tts_values, lookup->stored->tts_values, sizeof(Datum) * desc->natts);
	for (int i = 0; i < desc->natts; i++)
		slot->tts_isnull[i] = lookup->stored->tts_isnull[i] || TupleDescAttr(desc, i)->attisdropped;
	for (int i = 0; i < sieve->target->schema->ncolumns; i++)
	{
		int index = lookup->heap.attnums[i] - 1;

		if (!slot->tts_isnull[index] && TupleDescAttr(desc, index)->attlen == -1 &&
			VARATT_IS_EXTERNAL(DatumGetPointer(slot->tts_values[index])) && is_same(lookup, row, i))
			continue;
		slot->tts_values[index] = row->values[i];
		slot->tts_isnull[index] = row->isnull[i];
	}
	ExecStoreVirtualTuple(slot);
}

/* Returns false if another session has changed or deleted the row since the snapshot. */
static bool
update_stored(const Sieve *sieve, const Row *row)
{
	EState *estate = sieve->router->estate;
	Heap *heap = &sieve->lookup->heap;
	TM_FailureData failure;
	LockTupleMode lock;
	TU_UpdateIndexes indexes;

	ResetPerTupleExprContext(estate);
	CheckCmdReplicaIdentity(heap->table, CMD_UPDATE);
	merge_with_stored(sieve, row);
	ExecStoreHeapTuple(router_form_tuple(sieve->router, heap), heap->formed, true);
	if (table_tuple_update(heap->table, &sieve->lookup->stored->tts_tid, heap->formed,
						   estate->es_output_cid, sieve->snapshot, InvalidSnapshot, true, &failure,
						   &lock, &indexes) != TM_Ok)
		return false;
	if (indexes != TU_None)
		compat_update_index_tuples(heap->result, heap->formed, estate, indexes);
	return true;
}

static void
sift_row(Sieve *sieve, const Row *row)
{
	Lookup *lookup = sieve->lookup;
	bool is_unique = names_one_row(sieve->target, row);

	if (!(is_unique && find_behind_last(sieve, row)) && !find_in_index(sieve, row))
	{
		ItemPointerSetInvalid(&lookup->last);
		stage_put(sieve->missing, row);
		return;
	}

	lookup->last = lookup->stored->tts_tid;
	while (!differs(sieve, row))
	{
		if (is_unique || !find_next(sieve))
			return;
	}
	if (!(is_unique && sieve->may_update && update_stored(sieve, row)))
		stage_put(sieve->changed, row);
}

static void
sift_all(void *argument)
{
	Sieve *sieve = argument;
	Router *router = router_begin(sieve->target, ACL_SELECT | ACL_UPDATE, sizeof(Lookup));
	MemoryContext caller = MemoryContextSwitchTo(router->estate->es_query_cxt);
	const Row *row;
	ListCell *cell;

	sieve->router = router;
	sieve->snapshot = RegisterSnapshot(GetTransactionSnapshot());
	stage_rewind(sieve->rows);
	while ((row = stage_next(sieve->rows)) != NULL)
	{
		choose_lookup(sieve, row);
		sift_row(sieve, row);
	}

	release_buffers(sieve);
	foreach(cell, router->heaps)
		index_close(((Lookup *) lfirst(cell))->index, NoLock);
	UnregisterSnapshot(sieve->snapshot);
	MemoryContextSwitchTo(caller);
	router_end(router);
}

/* Whatever a row's values have caused, SQL will meet again and report. */
static bool
try_sift(Sieve sieve, bool may_update)
{
	sieve.may_update = may_update;
	stage_clear(sieve.changed);
	stage_clear(sieve.missing);
	return statement_try_call(sift_all, &sieve) == NULL;
}

bool
sift_rows(const Target *target, Stage *rows, Stage *changed, Stage *missing)
{
	Sieve sieve = {target, rows, changed, missing};

	if (!target->is_local_heap || !OidIsValid(target->key_index) ||
		(target->is_partitioned && !target->key_is_unique))
		return false;
	return (!target->has_triggers && try_sift(sieve, true)) || try_sift(sieve, false);
}
