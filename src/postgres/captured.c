/*
 * captured.c
 *		The changes that one round has set aside for one table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "utils/pg_lsn.h"

#include "base/compat.h"
#include "postgres/captured.h"
#include "row/feed.h"

enum
{
	STORED_LSN,
	STORED_ORDINAL,
	STORED_XID,
	STORED_OP,
	STORED_LEAF,
	STORED_BEFORE,
	STORED_AFTER,
	STORED_COLUMNS,
};

Captured *
captured_create(Oid relid, const RowSchema *schema, Leaves *leaves, int memory_kb)
{
	Captured *captured = palloc0(sizeof(Captured));

	captured->relid = relid;
	captured->leaves = leaves;
	for (int i = 0; i < schema->nkeys; i++)
		captured->key = lappend(captured->key, pstrdup(schema->columns[schema->keys[i]].name));
	captured->memory_kb = memory_kb;
	captured->context = CurrentMemoryContext;
	return captured;
}

static void
open_store(Captured *captured)
{
	static const Oid types[STORED_COLUMNS] = {INT8OID, INT8OID, INT4OID, INT4OID,
											  INT4OID, TEXTOID, TEXTOID};
	MemoryContext caller = MemoryContextSwitchTo(captured->context);
	TupleDesc desc = CreateTemplateTupleDesc(STORED_COLUMNS);

	for (int i = 0; i < STORED_COLUMNS; i++)
		TupleDescInitBuiltinEntry(desc, (AttrNumber) (i + 1), "", types[i], -1, 0);

	/* A tuple must keep its full header and its alignment, to be read where it lies. */
	for (int i = STORED_BEFORE; i <= STORED_AFTER; i++)
	{
		TupleDescAttr(desc, i)->attstorage = TYPSTORAGE_PLAIN;
		TupleDescAttr(desc, i)->attalign = TYPALIGN_DOUBLE;
		compat_attribute_changed(desc, i);
	}
	captured->slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	captured->store = feed_create_store(captured->memory_kb);
	MemoryContextSwitchTo(caller);
}

static Datum
as_datum(HeapTuple tuple)
{
	if (tuple == NULL)
		return (Datum) 0;
	HeapTupleHeaderSetDatumLength(tuple->t_data, tuple->t_len);
	return PointerGetDatum(tuple->t_data);
}

int64
captured_add(Captured *captured, Commit commit, RowOp op, Oid leaf, HeapTuple before,
			 HeapTuple after)
{
	int64 ordinal = captured->last.commit.lsn == commit.lsn ? captured->last.ordinal + 1 : 1;
	Datum values[STORED_COLUMNS] = {
		Int64GetDatum((int64) commit.lsn),
		Int64GetDatum(ordinal),
		UInt32GetDatum(commit.xid),
		Int32GetDatum(op),
		UInt32GetDatum(leaf),
		as_datum(before),
		as_datum(after),
	};
	bool isnull[STORED_COLUMNS] = {
		[STORED_BEFORE] = before == NULL, [STORED_AFTER] = after == NULL};

	if (captured->store == NULL)
		open_store(captured);
	captured->last.commit = commit;
	captured->last.ordinal = ordinal;
	tuplestore_putvalues(captured->store, captured->slot->tts_tupleDescriptor, values, isnull);
	return (int64) sizeof(Change) + (before != NULL ? before->t_len : 0) +
		   (after != NULL ? after->t_len : 0);
}

void
captured_add_upheaval(Captured *captured, Commit commit, const char *reason)
{
	const Upheaval *last = captured->upheavals != NIL ? llast(captured->upheavals) : NULL;
	MemoryContext caller;
	Upheaval *upheaval;

	/* A rewrite is reported for each of its rows. */
	if (last != NULL && last->commit.lsn == commit.lsn)
		return;
	caller = MemoryContextSwitchTo(captured->context);
	upheaval = palloc(sizeof(Upheaval));
	*upheaval = (Upheaval){commit, reason};
	captured->upheavals = lappend(captured->upheavals, upheaval);
	MemoryContextSwitchTo(caller);
}

void
captured_add_truncated_file(Captured *captured, Oid filenode)
{
	MemoryContext caller = MemoryContextSwitchTo(captured->context);

	captured->truncated_files = lappend_oid(captured->truncated_files, filenode);
	MemoryContextSwitchTo(caller);
}

void
captured_rewind(Captured *captured)
{
	if (captured->store != NULL)
		tuplestore_rescan(captured->store);
}

const Change *
captured_next(Captured *captured)
{
	MemoryContext caller = MemoryContextSwitchTo(captured->context);
	TupleTableSlot *slot = captured->slot;
	bool found =
		captured->store != NULL && tuplestore_gettupleslot(captured->store, true, false, slot);
	const Datum *values;

	MemoryContextSwitchTo(caller);
	if (!found)
		return NULL;
	slot_getallattrs(slot);
	values = slot->tts_values;
	captured->last = (Change){
		.commit = {(XLogRecPtr) DatumGetInt64(values[STORED_LSN]),
				   DatumGetUInt32(values[STORED_XID])},
		.ordinal = DatumGetInt64(values[STORED_ORDINAL]),
		.op = DatumGetInt32(values[STORED_OP]),
		.leaf = DatumGetUInt32(values[STORED_LEAF]),
		.before = slot->tts_isnull[STORED_BEFORE] ? NULL
												  : (void *) DatumGetPointer(values[STORED_BEFORE]),
		.after =
			slot->tts_isnull[STORED_AFTER] ? NULL : (void *) DatumGetPointer(values[STORED_AFTER]),
	};
	return &captured->last;
}
