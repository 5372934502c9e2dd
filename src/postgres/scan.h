/*
 * scan.h
 *		Running a SELECT through the planner, and handing on its rows without copying them.
 */
#ifndef RIVET_POSTGRES_SCAN_H
#define RIVET_POSTGRES_SCAN_H

#include "executor/tuptable.h"
#include "nodes/parsenodes.h"
#include "utils/snapshot.h"

#include "row/row.h"

/* Raises an error unless the text is one SELECT.  Looks at nothing but the text. */
extern RawStmt *scan_parse(const char *sql);

/* Also locks what the statement reads, until the transaction ends. */
extern Query *scan_analyze(const char *sql);

/* Gets each row with all of its values in place. */
typedef void (*ScanCallback)(TupleTableSlot *slot, void *argument);

/* Reads with the current user's rights. */
extern void scan_execute(const char *sql, Snapshot snapshot, ScanCallback callback, void *argument);

extern bool scan_finds_row(const char *sql, Snapshot snapshot);

static inline void
scan_next_row(Row *row, TupleTableSlot *slot)
{
	row->values = slot->tts_values;
	row->isnull = slot->tts_isnull;
	row->number++;
}

#endif
