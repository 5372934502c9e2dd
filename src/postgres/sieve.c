/*
 * sieve.c
 *		What stands between a scan and the run: which of its rows go out, and what is noted of them.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/relation.h"
#include "storage/bufmgr.h"
#include "utils/snapmgr.h"

#include "postgres/scan.h"
#include "postgres/sieve.h"

static bool
is_frozen(Oid relid, const ItemPointerData *place)
{
	Relation heap = relation_open(relid, NoLock);
	HeapTupleData tuple = {.t_self = *place};
	Buffer buffer;
	bool frozen = false;

	if (heap_fetch(heap, SnapshotAny, &tuple, &buffer, false))
	{
		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		frozen = HeapTupleHeaderXminFrozen(tuple.t_data);
		UnlockReleaseBuffer(buffer);
	}
	relation_close(heap, NoLock);
	return frozen;
}

static bool
is_in_copy(const Sieve *sieve, const Datum *origin)
{
	return !visibility_is_new(sieve->first, DatumGetTransactionId(origin[0])) ||
		   (sieve->asks_place &&
			is_frozen(DatumGetObjectId(origin[1]), (ItemPointer) DatumGetPointer(origin[2])));
}

static bool
is_due(Sieve *sieve, const Datum *origin)
{
	TransactionId xmin = DatumGetTransactionId(origin[0]);
	Oid relid = DatumGetObjectId(origin[1]);

	if (sieve->leaf == NULL || sieve->leaf->relid != relid)
		sieve->leaf = leaves_find(sieve->leaves, relid);

	/* A partition that was attached a moment ago is left whole to the next run. */
	if (sieve->leaf == NULL)
		return false;
	if (sieve->since != NULL && sieve->leaf->change == LEAF_SAME &&
		!visibility_is_new(sieve->since, xmin))
		return false;
	return sieve->until == NULL || !visibility_is_new(sieve->until, xmin);
}

static void
note_cursor(const Sieve *sieve, CursorValue value)
{
	MemoryContext previous = MemoryContextSwitchTo(sieve->request->row_context);

	cursor_value_raise(sieve->type, sieve->greatest, &value, sieve->context);
	MemoryContextSwitchTo(previous);
}

void
sieve_pass(Datum *values, bool *isnull, void *sieve)
{
	Sieve *self = sieve;

	if ((self->first != NULL && !is_in_copy(self, values + self->origin)) ||
		(self->leaves != NULL && !is_due(self, values + self->origin)))
		return;
	if (self->greatest != NULL)
		note_cursor(self, (CursorValue){values[self->column], isnull[self->column]});
	scan_next_row(&self->row, values, isnull);
	self->row.seq = self->row.number;
	self->request->emit(self->request, &self->row);
	if (self->crew != NULL)
		crew_poll(self->crew);
}

void
sieve_pack(const Sieve *sieve, StringInfo task)
{
	pack_bytes(task, sieve, sizeof(Sieve));
	pack_int(task, sieve->request->epoch);
	if (sieve->leaves != NULL)
	{
		pack_int(task, sieve->leaves->count);
		pack_bytes(task, sieve->leaves->items, sizeof(Leaf) * sieve->leaves->count);
	}
	visibility_pack(sieve->since, task);
	visibility_pack(sieve->until, task);
	visibility_pack(sieve->first, task);
}

/* The leader's pointers only say what follows. */
Sieve *
sieve_unpack(ReadRequest *request, StringInfo task)
{
	Sieve *sieve = unpack_bytes(task, NULL);

	sieve->request = request;
	sieve->context = CurrentMemoryContext;
	sieve->leaf = NULL;
	request->epoch = unpack_int(task);
	if (sieve->leaves != NULL)
	{
		Leaves *leaves = palloc(sizeof(Leaves));

		leaves->count = (int) unpack_int(task);
		leaves->items = unpack_bytes(task, NULL);
		sieve->leaves = leaves;
	}
	sieve->since = visibility_unpack(task);
	sieve->until = visibility_unpack(task);
	sieve->first = visibility_unpack(task);
	if (sieve->greatest != NULL)
	{
		const RowColumn *column = &request->schema->columns[sieve->column];
		CursorType *type = palloc(sizeof(CursorType));

		*type = cursor_type(column->name, column->typid, column->collation, false);
		sieve->type = type;
		sieve->greatest = palloc0(sizeof(CursorValue));
		sieve->greatest->isnull = true;
	}
	return sieve;
}

void
sieve_report(const Sieve *sieve, StringInfo report)
{
	if (sieve->greatest != NULL)
		pack_text(report, cursor_value_format(sieve->type, sieve->greatest));
}

void
sieve_join(const Sieve *sieve, StringInfo report)
{
	if (sieve->greatest != NULL)
		note_cursor(sieve,
					cursor_value_parse(sieve->type, unpack_text(report), "a worker's cursor"));
}
