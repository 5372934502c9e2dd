/*
 * sift.c
 *		Finding through the target's index which staged rows are new or changed.
 *
 * Most rows of a repeated copy are unchanged.  A lookup in key order drops them for less than a
 * join would cost, and in a time that does not depend on the planner's guess about the table.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/tableam.h"
#include "storage/bufmgr.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "postgres/sift.h"

typedef struct Lookup
{
	const Target *target;
	IndexScanDesc scan;
	TupleTableSlot *stored;
	ScanKeyData keys[INDEX_MAX_KEYS];
	int columns[INDEX_MAX_KEYS]; /* of the row, for each of `keys` */

	BlockNumber blocks;
	ItemPointerData last; /* where the row before was found, if it was unchanged */
} Lookup;

static void
plan_keys(Lookup *lookup, Relation index)
{
	const Target *target = lookup->target;

	for (int i = 0; i < target->schema->nkeys; i++)
	{
		Oid type = index->rd_opcintype[i];
		Oid equal = get_opfamily_member(index->rd_opfamily[i], type, type, BTEqualStrategyNumber);

		ScanKeyEntryInitialize(&lookup->keys[i], 0, (AttrNumber) (i + 1), BTEqualStrategyNumber,
							   InvalidOid, index->rd_indcollation[i], get_opcode(equal), 0);
		lookup->columns[i] = target_find_attribute(target, index->rd_index->indkey.values[i]);
	}
}

static void
seek(Lookup *lookup, const Row *row)
{
	int nkeys = lookup->target->schema->nkeys;

	for (int i = 0; i < nkeys; i++)
	{
		int column = lookup->columns[i];

		lookup->keys[i].sk_argument = row->values[column];
		lookup->keys[i].sk_flags = row->isnull[column] ? SK_ISNULL | SK_SEARCHNULL : 0;
	}
	index_rescan(lookup->scan, lookup->keys, nkeys, NULL, 0);
}

static bool
differs(Lookup *lookup, const Row *row)
{
	const Target *target = lookup->target;
	TupleTableSlot *stored = lookup->stored;

	slot_getallattrs(stored);
	for (int i = 0; i < target->schema->ncolumns; i++)
	{
		int index = target->attnums[i] - 1;
		Form_pg_attribute attribute = TupleDescAttr(stored->tts_tupleDescriptor, index);

		if (row->isnull[i] != stored->tts_isnull[index])
			return true;
		if (!row->isnull[i] && !datum_image_eq(row->values[i], stored->tts_values[index],
											   attribute->attbyval, attribute->attlen))
			return true;
	}
	return false;
}

static bool
has_null_key(const RowSchema *schema, const Row *row)
{
	for (int i = 0; i < schema->nkeys; i++)
	{
		if (row->isnull[schema->keys[i]])
			return true;
	}
	return false;
}

static bool
fetch_at(Lookup *lookup, BlockNumber block, OffsetNumber offset)
{
	ItemPointerData place;

	ItemPointerSet(&place, block, offset);
	return block < lookup->blocks &&
		   table_tuple_fetch_row_version(lookup->scan->heapRelation, &place,
										 lookup->scan->xs_snapshot, lookup->stored);
}

/* A table that was loaded in key order has most rows right behind the one before. */
static bool
follows_unchanged(Lookup *lookup, const Row *row)
{
	BlockNumber block = ItemPointerGetBlockNumberNoCheck(&lookup->last);
	OffsetNumber offset = ItemPointerGetOffsetNumberNoCheck(&lookup->last);

	if (!ItemPointerIsValid(&lookup->last) || !lookup->target->key_is_unique ||
		has_null_key(lookup->target->schema, row))
		return false;
	if (!fetch_at(lookup, block, OffsetNumberNext(offset)) &&
		!fetch_at(lookup, block + 1, FirstOffsetNumber))
		return false;
	if (differs(lookup, row))
		return false;
	lookup->last = lookup->stored->tts_tid;
	return true;
}

static void
look_up(Lookup *lookup, const Row *row, Stage *changed, Stage *missing)
{
	bool found = false;

	seek(lookup, row);
	ItemPointerSetInvalid(&lookup->last);
	while (index_getnext_slot(lookup->scan, ForwardScanDirection, lookup->stored))
	{
		if (differs(lookup, row))
		{
			stage_put(changed, row);
			return;
		}
		found = true;
		lookup->last = lookup->stored->tts_tid;
	}
	if (!found)
		stage_put(missing, row);
}

void
sift_rows(const Target *target, Stage *rows, Stage *changed, Stage *missing)
{
	Relation table = table_open(target->relid, NoLock);
	Relation index = index_open(target->key_index, NoLock);
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());
	Lookup lookup = {
		.target = target,
		.scan = compat_index_beginscan(table, index, snapshot, target->schema->nkeys),
		.stored = table_slot_create(table, NULL),
		.blocks = RelationGetNumberOfBlocks(table),
	};
	const Row *row;

	plan_keys(&lookup, index);
	ItemPointerSetInvalid(&lookup.last);
	stage_rewind(rows);
	while ((row = stage_next(rows)) != NULL)
	{
		if (!follows_unchanged(&lookup, row))
			look_up(&lookup, row, changed, missing);
	}

	ExecDropSingleTupleTableSlot(lookup.stored);
	index_endscan(lookup.scan);
	UnregisterSnapshot(snapshot);
	index_close(index, NoLock);
	table_close(table, NoLock);
}
