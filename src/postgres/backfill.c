/*
 * backfill.c
 *		Copying local heaps in steps, each with a snapshot of its own.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "postgres/backfill.h"
#include "row/state.h"
#include "row/step.h"

#define STATE_PLACE "backfill_at"

/* A step can end after each range. */
#define RANGE_BLOCKS 128
#define RANGES_AT_ONCE 65536

/* A plan that costs less than this part of reading every block has found a better way. */
#define SHORT_CUT 0.1

typedef struct Walk
{
	Backfill *backfill;
	BlockNumber *sizes; /* of each leaf */
	int64 blocks;
	BlockNumber range_blocks;
} Walk;

/* What this process has locked beyond its transaction. */
static List *held;

bool
backfill_is_due(const char *state)
{
	return state_get(state, STATE_PLACE) != NULL;
}

char *
backfill_resume(Backfill *backfill, const char *state, Visibility *first)
{
	char *next = state_get(state, STATE_PLACE);
	const Leaf *now;

	backfill->first = first;
	backfill->leaf.relid = strtoul(next, &next, 10);
	backfill->leaf.filenode = strtoul(next, &next, 10);
	backfill->block = strtoul(next, &next, 10);

	now = leaves_find(backfill->leaves, backfill->leaf.relid);
	if (now == NULL || now->filenode == backfill->leaf.filenode || backfill->block == 0)
		return NULL;
	backfill->block = 0;
	if (!leaves_has_old_row(now, first, backfill->snapshot))
		return NULL;
	return psprintf("The rows of \"%s\" were moved, as by VACUUM FULL or CLUSTER, when a part of "
					"them had been copied.",
					get_rel_name(now->relid));
}

char *
backfill_save(const Backfill *backfill, const char *state)
{
	return state_put(state, STATE_PLACE,
					 backfill->has_more ? psprintf("%u %u %u", backfill->leaf.relid,
												   backfill->leaf.filenode, backfill->block)
										: NULL);
}

static Walk
begin_walk(Backfill *backfill)
{
	const Leaves *leaves = backfill->leaves;
	Walk walk = {backfill, palloc(sizeof(BlockNumber) * leaves->count)};
	int64 rows = step_rows_left(backfill->sieve.request);

	for (int i = 0; i < leaves->count; i++)
	{
		Relation heap = relation_open(leaves->items[i].relid, NoLock);

		walk.sizes[i] = RelationGetNumberOfBlocks(heap);
		walk.blocks += walk.sizes[i];
		relation_close(heap, NoLock);
	}
	walk.range_blocks = Max(Min(rows / MaxHeapTuplesPerPage, RANGE_BLOCKS), 1);
	backfill->sieve.first = backfill->first;
	backfill->sieve.origin = backfill->selection->schema->ncolumns;
	backfill->sieve.asks_place = backfill->first != NULL && backfill->tells_ancient_rows &&
								 EpochFromFullTransactionId(ReadNextFullTransactionId()) > 0;
	return walk;
}

static char *
columns_of(const Walk *walk)
{
	const Backfill *backfill = walk->backfill;

	return psprintf("%s%s%s", selection_columns(backfill->selection),
					backfill->sieve.leaves != NULL || backfill->first != NULL ? ", xmin, tableoid"
																			  : "",
					backfill->sieve.asks_place ? ", ctid" : "");
}

/* The next ranges.  Also sets the share that lies before them. */
static List *
ranges_ahead(const Walk *walk, int limit)
{
	Backfill *backfill = walk->backfill;
	int64 behind = 0;
	List *ranges = NIL;

	for (int i = 0; i < backfill->leaves->count && list_length(ranges) < limit; i++)
	{
		Oid relid = backfill->leaves->items[i].relid;
		BlockNumber size = walk->sizes[i];
		BlockNumber start = relid < backfill->leaf.relid	? size
							: relid == backfill->leaf.relid ? Min(backfill->block, size)
															: 0;

		behind += start;
		while (start < size && list_length(ranges) < limit)
		{
			BlockRange *range = palloc(sizeof(BlockRange));

			*range = (BlockRange){relid, start, start + Min(walk->range_blocks, size - start)};
			ranges = lappend(ranges, range);
			start = range->end;
		}
	}
	backfill->share = ranges != NIL ? (double) behind / (double) walk->blocks : 1;
	return ranges;
}

static void
move_to(Backfill *backfill, Oid relid, BlockNumber block)
{
	backfill->leaf = *leaves_find(backfill->leaves, relid);
	backfill->block = block;
}

static void
read_ranges(Walk *walk, List *ranges)
{
	Backfill *backfill = walk->backfill;
	int done = selection_scan_ranges(backfill->selection, columns_of(walk), backfill->condition,
									 ranges, backfill->snapshot, &backfill->sieve);
	const BlockRange *last = list_nth(ranges, done - 1);

	move_to(backfill, last->leaf, last->end);
}

/* A leaf that has been copied to its end is thus left behind, and may be rewritten. */
static bool
find_next_range(const Walk *walk)
{
	List *next = ranges_ahead(walk, 1);
	const BlockRange *range = next != NIL ? linitial(next) : NULL;

	if (range != NULL)
		move_to(walk->backfill, range->leaf, range->start);
	return range != NULL;
}

static bool
is_worth_steps(const Walk *walk, const char *sql, const ScanEstimate *estimate)
{
	Backfill *backfill = walk->backfill;

	return estimate->cost > SHORT_CUT * seq_page_cost * (double) walk->blocks ||
		   scan_ranges(sql, NIL, backfill->snapshot, &backfill->sieve) == 0;
}

void
backfill_step(Backfill *backfill)
{
	Walk walk = begin_walk(backfill);
	const Selection *selection = backfill->selection;
	char *sql = selection_sql(selection, columns_of(&walk), backfill->condition);
	bool may_step = step_may_end(backfill->sieve.request) && selection->sees_xmin &&
					walk.blocks > walk.range_blocks;
	ScanEstimate estimate = {0};

	if (may_step || backfill->first != NULL)
		estimate = scan_estimate(sql, backfill->snapshot);
	if (selection->is_dry ||
		(backfill->first == NULL && !(may_step && is_worth_steps(&walk, sql, &estimate))))
	{
		scan_sift(sql, backfill->snapshot, &backfill->sieve);
		return;
	}

	backfill->has_more = find_next_range(&walk);
	run_totals.rows_expected = (int64) ((double) estimate.rows * (1 - backfill->share));
	while (backfill->has_more)
	{
		List *ranges = ranges_ahead(&walk, RANGES_AT_ONCE);

		read_ranges(&walk, ranges);
		list_free_deep(ranges);
		backfill->has_more = find_next_range(&walk);
		if (step_is_full(backfill->sieve.request))
			break;
	}
}

/* An abort releases a session's locks too. */
static void
forget_on_abort(XactEvent event, void *unused)
{
	if (event != XACT_EVENT_ABORT)
		return;
	list_free(held);
	held = NIL;
}

void
backfill_hold(Oid relid)
{
	static bool is_registered;
	List *tables = OidIsValid(relid) ? find_all_inheritors(relid, AccessShareLock, NULL) : NIL;
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	ListCell *cell;

	if (!is_registered)
		RegisterXactCallback(forget_on_abort, NULL);
	is_registered = true;
	foreach(cell, held)
		UnlockRelationIdForSession(&(LockRelId){lfirst_oid(cell), MyDatabaseId}, AccessShareLock);
	list_free(held);
	held = list_copy(tables);
	foreach(cell, held)
		LockRelationIdForSession(&(LockRelId){lfirst_oid(cell), MyDatabaseId}, AccessShareLock);
	MemoryContextSwitchTo(caller);
}
