/*
 * fetch.h
 *		The rows of one query, as tuples of a foreign table.
 */
#ifndef RIVET_FDW_FETCH_H
#define RIVET_FDW_FETCH_H

#include "executor/tuptable.h"

#include "base/compat.h"
#include "fdw/query.h"

typedef struct Fetch Fetch;

/* Lives in the current memory context.  With `shows_keys`, an error names its row by the key. */
extern Fetch *fetch_open(Lease *lease, Relation relation, const MappedTable *table,
						 const WrittenQuery *query, bool shows_keys);

/* Builds the row's values in the current memory context.  Returns false at the end. */
extern bool fetch_next(Fetch *fetch, TupleTableSlot *slot);

extern void fetch_close(Fetch *fetch);

/* For a plan that took other types for granted than Spanner now has. */
pg_noreturn extern void fetch_raise_altered(Relation relation);

#endif
