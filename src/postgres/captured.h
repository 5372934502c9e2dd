/*
 * captured.h
 *		The changes that one round has set aside for one table.
 *
 * They are kept as the heap tuples that the WAL had.  A table's current descriptor can read those,
 * whatever columns have come and gone since, unless the table was rewritten; and then it is copied.
 */
#ifndef RIVET_POSTGRES_CAPTURED_H
#define RIVET_POSTGRES_CAPTURED_H

#include "access/htup.h"
#include "access/xlogdefs.h"
#include "executor/tuptable.h"
#include "utils/tuplestore.h"

#include "postgres/leaves.h"
#include "row/row.h"

typedef struct Commit
{
	XLogRecPtr lsn;
	TransactionId xid;
} Commit;

typedef struct Change
{
	Commit commit;
	int64 ordinal; /* among its transaction's changes to this table, from 1 */
	RowOp op;
	Oid leaf;
	HeapTupleHeader before; /* the replica identity, if it was logged; or NULL */
	HeapTupleHeader after;	/* values that did not change may be pointers into the TOAST table */
} Change;

/* A transaction that changed rows without saying how. */
typedef struct Upheaval
{
	Commit commit;
	const char *reason; /* why the table must be copied */
} Upheaval;

typedef struct Captured
{
	Oid relid;
	Leaves *leaves;	   /* when the round began */
	List *key;		   /* its columns' names */
	Oid good_identity; /* the last replica identity index that was found to cover them */

	/* It has the transactions that committed from `start` on, and before `end`. */
	XLogRecPtr start;
	XLogRecPtr end;
	List *upheavals;
	List *truncated_files; /* the filenodes that TRUNCATE has given the leaves */

	/* Private. */
	MemoryContext context;
	int memory_kb;
	Tuplestorestate *store; /* NULL while there are no changes */
	TupleTableSlot *slot;
	Change last;
} Captured;

/* It lasts as long as the current memory context, through commits. */
extern Captured *captured_create(Oid relid, const RowSchema *schema, Leaves *leaves, int memory_kb);

/* Numbers the change, and returns about the bytes that it takes.  Overwrites its tuples' xmin. */
extern int64 captured_add(Captured *captured, Commit commit, RowOp op, Oid leaf, HeapTuple before,
						  HeapTuple after);
extern void captured_add_upheaval(Captured *captured, Commit commit, const char *reason);
extern void captured_add_truncated_file(Captured *captured, Oid filenode);

/* A change lasts until the next is read.  captured_next() returns NULL at the end. */
extern void captured_rewind(Captured *captured);
extern const Change *captured_next(Captured *captured);

#endif
