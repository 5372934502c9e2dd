/*
 * blocks.c
 *		Running a plan that only scans heaps, a range of blocks at a time.
 *
 * Each scan node is given a descriptor with limits, and then run by itself.  So its filter, which
 * includes row security, is the planner's own, and one plan serves any number of ranges.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/relation.h"
#include "access/tableam.h"
#include "executor/executor.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#include "postgres/blocks.h"
#include "postgres/heap_reader.h"

/* Opening every partition's TOAST table would cost more than knowing saves. */
#define WEIGHED_LEAVES 8

typedef struct LeafScan
{
	ScanState *node;
	HeapReader *reader; /* NULL if it takes the executor */
} LeafScan;

struct BlockScan
{
	List *leaves;
	int last; /* ranges mostly come in the leaves' order */
};

static LeafScan *
find_leaf(BlockScan *scan, Oid relid)
{
	for (int i = 0; i < list_length(scan->leaves); i++)
	{
		LeafScan *leaf = list_nth(scan->leaves, scan->last);

		if (RelationGetRelid(leaf->node->ss_currentRelation) == relid)
			return leaf;
		scan->last = (scan->last + 1) % list_length(scan->leaves);
	}
	return NULL;
}

/* A range names its leaf, so a UNION ALL that scans one twice will not do. */
static bool
add_leaves(BlockScan *scan, PlanState *plan)
{
	Relation heap;
	LeafScan *leaf;

	if (IsA(plan, AppendState))
	{
		AppendState *append = (AppendState *) plan;

		for (int i = 0; i < append->as_nplans; i++)
		{
			if (!add_leaves(scan, append->appendplans[i]))
				return false;
		}
		return true;
	}
	if (!IsA(plan, SeqScanState))
		return false;
	heap = ((ScanState *) plan)->ss_currentRelation;
	if (heap->rd_tableam != GetHeapamTableAmRoutine() ||
		find_leaf(scan, RelationGetRelid(heap)) != NULL)
		return false;

	leaf = palloc(sizeof(LeafScan));
	*leaf = (LeafScan){(ScanState *) plan, heap_reader_create((ScanState *) plan)};
	scan->leaves = lappend(scan->leaves, leaf);
	return true;
}

BlockScan *
blocks_begin(PlanState *plan)
{
	MemoryContext caller = MemoryContextSwitchTo(plan->state->es_query_cxt);
	BlockScan *scan = palloc0(sizeof(BlockScan));
	bool is_plain = add_leaves(scan, plan);

	MemoryContextSwitchTo(caller);
	return is_plain ? scan : NULL;
}

static BlockRange *
whole_leaf(const LeafScan *leaf)
{
	Relation heap = leaf->node->ss_currentRelation;
	BlockRange *range = palloc(sizeof(BlockRange));

	*range = (BlockRange){RelationGetRelid(heap), 0, RelationGetNumberOfBlocks(heap)};
	return range;
}

List *
blocks_all(const BlockScan *scan)
{
	List *ranges = NIL;
	ListCell *cell;

	foreach(cell, scan->leaves)
		ranges = lappend(ranges, whole_leaf(lfirst(cell)));
	return ranges;
}

int64
blocks_weight(const BlockScan *scan)
{
	int count = list_length(scan->leaves);
	int64 heap_blocks = 0;
	int64 toast_blocks = 0;

	for (int i = 0; i < count; i += count / WEIGHED_LEAVES + 1)
	{
		Relation heap = ((LeafScan *) list_nth(scan->leaves, i))->node->ss_currentRelation;
		Relation toast;

		heap_blocks += RelationGetNumberOfBlocks(heap);
		if (!OidIsValid(heap->rd_rel->reltoastrelid))
			continue;
		toast = relation_open(heap->rd_rel->reltoastrelid, AccessShareLock);
		toast_blocks += RelationGetNumberOfBlocks(toast);
		relation_close(toast, AccessShareLock);
	}
	return BLCKSZ + BLCKSZ * toast_blocks / Max(heap_blocks, 1);
}

/* A rescan keeps the ring of buffers by which a large table spares the rest of the cache. */
static bool
limit_scan(ScanState *node, const BlockRange *range)
{
	BlockNumber end;

	if (node->ss_currentScanDesc == NULL)
		node->ss_currentScanDesc = table_beginscan_strat(
			node->ss_currentRelation, node->ps.state->es_snapshot, 0, NULL, true, false);
	else
		table_rescan(node->ss_currentScanDesc, NULL);

	end = Min(range->end, ((HeapScanDesc) node->ss_currentScanDesc)->rs_nblocks);
	if (range->start >= end)
		return false;
	heap_setscanlimits(node->ss_currentScanDesc, range->start, end - range->start);
	return true;
}

static void
run_node(PlanState *node, ScanCallback callback, void *argument)
{
	for (TupleTableSlot *slot = ExecProcNode(node); !TupIsNull(slot); slot = ExecProcNode(node))
	{
		slot_getallattrs(slot);
		callback(slot->tts_values, slot->tts_isnull, argument);
	}
}

void
blocks_read(BlockScan *scan, const BlockRange *range, ScanCallback callback, void *argument)
{
	LeafScan *leaf = find_leaf(scan, range->leaf);
	MemoryContext caller;

	if (leaf == NULL)
		return;
	caller = MemoryContextSwitchTo(leaf->node->ps.state->es_query_cxt);
	if (limit_scan(leaf->node, range))
	{
		if (leaf->reader != NULL)
			heap_reader_run(leaf->reader, leaf->node->ss_currentScanDesc, callback, argument);
		else
			run_node(&leaf->node->ps, callback, argument);
	}
	MemoryContextSwitchTo(caller);
}
