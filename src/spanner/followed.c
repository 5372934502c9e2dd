/*
 * followed.c
 *		A table that a change stream watches, and the records that one round has set aside for it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "spanner/followed.h"
#include "row/feed.h"

/* A record is stored as one value: its struct, and then its mods. */
Followed *
followed_create(const SpannerTable *table, int memory_kb)
{
	Followed *followed = palloc(sizeof(Followed));
	TupleDesc desc = CreateTemplateTupleDesc(1);

	TupleDescInitBuiltinEntry(desc, 1, "", TEXTOID, -1, 0);
	*followed = (Followed){
		.table = table,
		.context = CurrentMemoryContext,
		.store = feed_create_store(memory_kb),
		.slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple),
	};
	return followed;
}

void
followed_add(Followed *followed, const ChangeRecord *record)
{
	size_t size = VARHDRSZ + sizeof(ChangeRecord) + wire_size(record->mods);
	text *bytes = palloc(size);
	Datum value = PointerGetDatum(bytes);
	bool isnull = false;

	SET_VARSIZE(bytes, size);
	memcpy(VARDATA(bytes), record, sizeof(ChangeRecord));
	memcpy(VARDATA(bytes) + sizeof(ChangeRecord), record->mods.at, wire_size(record->mods));
	tuplestore_putvalues(followed->store, followed->slot->tts_tupleDescriptor, &value, &isnull);
	followed->has_records = true;
}

void
followed_rewind(Followed *followed)
{
	tuplestore_rescan(followed->store);
}

bool
followed_next(Followed *followed, ChangeRecord *record)
{
	MemoryContext caller = MemoryContextSwitchTo(followed->context);
	bool found = tuplestore_gettupleslot(followed->store, true, false, followed->slot);
	bool isnull;
	const char *bytes;

	MemoryContextSwitchTo(caller);
	if (!found)
		return false;
	bytes = DatumGetPointer(slot_getattr(followed->slot, 1, &isnull));
	memcpy(record, VARDATA_ANY(bytes), sizeof(ChangeRecord));
	record->mods = wire_of(VARDATA_ANY(bytes) + sizeof(ChangeRecord),
						   VARSIZE_ANY_EXHDR(bytes) - sizeof(ChangeRecord));
	return true;
}
