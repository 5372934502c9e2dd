/*
 * grouper.c
 *		Rows, given back by group, in bounded memory.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "storage/buffile.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"

#include "base/compat.h"
#include "row/grouper.h"

#define SORT_MEMORY_KB 16384

/* A merge holds one row of each of its dozens of runs, so wider rows wait in a file of their own.
 */
#define WIDE_ROW_BYTES 65536

/* These lead each sorted tuple.  The first two are its key. */
typedef enum Header
{
	HEADER_GROUP,
	HEADER_ARRIVAL,
	HEADER_NUMBER,
	HEADER_PLACE, /* of a wide row: its segment in the upper half, its offset in the lower */
	HEADER_COLUMNS,
} Header;

#define NO_PLACE (-1)

struct Grouper
{
	MemoryContext context;
	TupleDesc desc;
	Tuplesortstate *sort;
	BufFile *wide_rows;
	TupleTableSlot *incoming;
	TupleTableSlot *outgoing;
	int64 arrivals;
	bool is_sorted;
	Row row;
};

static TupleDesc
describe_tuple(const RowSchema *schema)
{
	TupleDesc desc = CreateTemplateTupleDesc(HEADER_COLUMNS + schema->ncolumns);

	for (int i = 0; i < desc->natts; i++)
		TupleDescInitEntry(desc, (AttrNumber) (i + 1), NULL,
						   i < HEADER_COLUMNS ? INT8OID : schema->columns[i - HEADER_COLUMNS].typid,
						   -1, 0);
	return desc;
}

Grouper *
grouper_create(const RowSchema *schema)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet grouper", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Grouper *grouper = palloc0(sizeof(Grouper));
	AttrNumber keys[] = {HEADER_GROUP + 1, HEADER_ARRIVAL + 1};
	Oid operators[] = {Int8LessOperator, Int8LessOperator};
	Oid collations[] = {InvalidOid, InvalidOid};
	bool nulls_first[] = {false, false};

	grouper->context = context;
	grouper->desc = describe_tuple(schema);
	grouper->sort = tuplesort_begin_heap(grouper->desc, lengthof(keys), keys, operators, collations,
										 nulls_first, SORT_MEMORY_KB, NULL, TUPLESORT_NONE);
	grouper->incoming = MakeSingleTupleTableSlot(grouper->desc, &TTSOpsVirtual);
	grouper->outgoing = MakeSingleTupleTableSlot(grouper->desc, &TTSOpsMinimalTuple);
	memset(grouper->incoming->tts_isnull, false, HEADER_COLUMNS);
	MemoryContextSwitchTo(caller);
	return grouper;
}

/* What a TOAST pointer names may be gone when the row comes back.  Returns the row's width. */
static size_t
fetch_external_values(TupleTableSlot *slot)
{
	TupleDesc desc = slot->tts_tupleDescriptor;
	size_t width = 0;

	for (int i = HEADER_COLUMNS; i < desc->natts; i++)
	{
		struct varlena *value;

		if (TupleDescAttr(desc, i)->attlen != -1 || slot->tts_isnull[i])
			continue;
		value = (struct varlena *) DatumGetPointer(slot->tts_values[i]);
		if (VARATT_IS_EXTERNAL(value))
			value = detoast_external_attr(value);
		slot->tts_values[i] = PointerGetDatum(value);
		width += VARSIZE_ANY(value);
	}
	return width;
}

/* Leaves in the slot only the row's header, with its place. */
static void
set_aside(Grouper *grouper, TupleTableSlot *slot)
{
	MinimalTuple tuple = ExecCopySlotMinimalTuple(slot);
	MemoryContext caller = MemoryContextSwitchTo(grouper->context);
	int segment;
	off_t offset;

	if (grouper->wide_rows == NULL)
		grouper->wide_rows = BufFileCreateTemp(false);
	BufFileTell(grouper->wide_rows, &segment, &offset);
	BufFileWrite(grouper->wide_rows, &tuple->t_len, sizeof(tuple->t_len));
	BufFileWrite(grouper->wide_rows, tuple, tuple->t_len);
	MemoryContextSwitchTo(caller);

	slot->tts_values[HEADER_PLACE] = Int64GetDatum((int64) segment << 32 | offset);
	memset(slot->tts_isnull + HEADER_COLUMNS, true, grouper->desc->natts - HEADER_COLUMNS);
}

void
grouper_put(Grouper *grouper, int64 group, const Row *row)
{
	TupleTableSlot *slot = ExecClearTuple(grouper->incoming);
	int ncolumns = grouper->desc->natts - HEADER_COLUMNS;

	slot->tts_values[HEADER_GROUP] = Int64GetDatum(group);
	slot->tts_values[HEADER_ARRIVAL] = Int64GetDatum(grouper->arrivals++);
	slot->tts_values[HEADER_NUMBER] = Int64GetDatum(row->number);
	slot->tts_values[HEADER_PLACE] = Int64GetDatum(NO_PLACE);
	memcpy(slot->tts_values + HEADER_COLUMNS, row->values, sizeof(Datum) * ncolumns);
	memcpy(slot->tts_isnull + HEADER_COLUMNS, row->isnull, sizeof(bool) * ncolumns);
	ExecStoreVirtualTuple(slot);

	if (fetch_external_values(slot) > WIDE_ROW_BYTES)
		set_aside(grouper, slot);
	tuplesort_puttupleslot(grouper->sort, slot);
}

static void
check_read(bool succeeded)
{
	if (!succeeded)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read a row back from a temporary file: %m"));
}

static void
take_back(Grouper *grouper, int64 place)
{
	BufFile *file = grouper->wide_rows;
	uint32 length;
	MinimalTuple tuple;

	check_read(BufFileSeek(file, (int) (place >> 32), place & PG_UINT32_MAX, SEEK_SET) == 0);
	check_read(BufFileRead(file, &length, sizeof(length)) == sizeof(length));
	tuple = MemoryContextAlloc(grouper->context, length);
	check_read(BufFileRead(file, tuple, length) == length);
	ExecStoreMinimalTuple(tuple, grouper->outgoing, true);
	slot_getallattrs(grouper->outgoing);
}

const Row *
grouper_next(Grouper *grouper, int64 *group)
{
	TupleTableSlot *slot = grouper->outgoing;

	CHECK_FOR_INTERRUPTS();
	if (!grouper->is_sorted)
		tuplesort_performsort(grouper->sort);
	grouper->is_sorted = true;
	if (!tuplesort_gettupleslot(grouper->sort, true, false, slot, NULL))
		return NULL;

	slot_getallattrs(slot);
	if (DatumGetInt64(slot->tts_values[HEADER_PLACE]) != NO_PLACE)
		take_back(grouper, DatumGetInt64(slot->tts_values[HEADER_PLACE]));
	*group = DatumGetInt64(slot->tts_values[HEADER_GROUP]);
	grouper->row.values = slot->tts_values + HEADER_COLUMNS;
	grouper->row.isnull = slot->tts_isnull + HEADER_COLUMNS;
	grouper->row.number = DatumGetInt64(slot->tts_values[HEADER_NUMBER]);
	return &grouper->row;
}

void
grouper_end(Grouper *grouper)
{
	tuplesort_end(grouper->sort);
	if (grouper->wide_rows != NULL)
		BufFileClose(grouper->wide_rows);
	MemoryContextDelete(grouper->context);
}
