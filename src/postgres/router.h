/*
 * router.h
 *		Finding the heap that a row belongs in, and checking the row as the executor would.
 *
 * That heap is the target's own, or one of its partitions, which is opened and locked when the
 * first row comes for it.
 */
#ifndef RIVET_POSTGRES_ROUTER_H
#define RIVET_POSTGRES_ROUTER_H

#include "executor/execPartition.h"
#include "utils/hsearch.h"

#include "postgres/target.h"

typedef struct Heap
{
	Oid relid;
	ResultRelInfo *result;
	Relation table;

	/* A partition may have its columns in other places than the target. */
	AttrMap *map;			/* NULL if it does not */
	AttrNumber *attnums;	/* as Target's */
	TupleTableSlot *values; /* virtual */
	TupleTableSlot *formed;
} Heap;

typedef struct Router
{
	const Target *target;
	EState *estate; /* owns all memory */
	Heap root;		/* the target, even if it has no heap */
	List *heaps;	/* those found so far */

	ModifyTableState *statement;
	PartitionTupleRouting *routing; /* NULL unless the target is partitioned */
	HTAB *by_relid;
	Size heap_size;
	Heap *last;
} Router;

/* Needs target->is_local_heap.  Each Heap starts a struct of `heap_size`, otherwise zeroed. */
extern Router *router_begin(const Target *target, AclMode rights, Size heap_size);

/* Makes the changes visible to later statements. */
extern void router_end(Router *router);

/* Puts a row of target->schema in root.values, with NULL in the other columns. */
extern void router_fill(Router *router, const Row *row);

/* The heap for root.values, which an unpartitioned target does not look at. */
extern Heap *router_find(Router *router);

/* Generates columns of heap->values and checks its constraints.  The tuple is the caller's. */
extern HeapTuple router_form_tuple(Router *router, Heap *heap);

#endif
