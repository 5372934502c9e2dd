/*
 * followed.h
 *		A table that a change stream watches, and the records that one round has set aside for it.
 */
#ifndef RIVET_SPANNER_FOLLOWED_H
#define RIVET_SPANNER_FOLLOWED_H

#include "executor/tuptable.h"
#include "utils/tuplestore.h"

#include "spanner/catalog.h"

/* One data change record.  A key's changes are in order here, though the keys may not be. */
typedef struct ChangeRecord
{
	TimestampTz commit;
	int64 sequence; /* within the transaction */
	RowOp op;
	Wire mods; /* JSON */
} ChangeRecord;

typedef struct Followed
{
	const SpannerTable *table;

	/* It has the commits after `start`, up to and including `end`. */
	TimestampTz start;
	TimestampTz end;
	bool has_records;

	/* Private. */
	MemoryContext context;
	Tuplestorestate *store;
	TupleTableSlot *slot;
} Followed;

/* Lives as long as the current memory context.  What passes `memory_kb` goes to a file. */
extern Followed *followed_create(const SpannerTable *table, int memory_kb);
extern void followed_add(Followed *followed, const ChangeRecord *record);

/* A record is valid until the next call. */
extern void followed_rewind(Followed *followed);
extern bool followed_next(Followed *followed, ChangeRecord *record);

#endif
