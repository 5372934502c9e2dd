/*
 * share.c
 *		A plain scan, read a chunk of blocks at a time by whichever process is free.
 *
 * Chunks are handed out in order, and whoever takes one finishes it.  So what has been read is
 * always the first so many ranges, which is what a backfill needs to stop between two.
 *
 * The leader is alone until it has sent some rows.  A run that finds nothing new thus starts no
 * worker, and one that fails on its first rows has not yet created its target.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "optimizer/clauses.h"
#include "storage/spin.h"
#include "catalog/pg_proc.h"

#include "postgres/share.h"
#include "row/step.h"

/* Enough that all processes end at about the same time. */
#define CHUNKS 256
#define MAX_CHUNK_BLOCKS 128

/* Each worker costs the sinks a stream or a row group, which fewer new rows are not worth. */
#define MANY_NEW_ROWS 10000

/* What has not been handed out yet. */
typedef struct Queue
{
	slock_t mutex;
	int range;
	BlockNumber offset; /* in that range */
	int end;			/* the first range that nobody is to read */
	BlockNumber chunk_blocks;
	int64 blocks_left;
	int64 last_number; /* that the rows of chunks so far can have */
} Queue;

typedef struct Share
{
	BlockScan *blocks;
	Sieve *sieve;
	BlockRange *ranges;
	Queue *queue;
	bool is_shared;
} Share;

/*
 * A chunk gets a number for each row that it could hold.  So numbers are unique, and in the table's
 * order, whoever reads it.
 */
static bool
read_chunk(const Share *share)
{
	Queue *queue = share->queue;
	BlockRange chunk;
	int64 number;
	BlockNumber left;

	SpinLockAcquire(&queue->mutex);
	if (queue->range >= queue->end)
	{
		SpinLockRelease(&queue->mutex);
		return false;
	}
	chunk = share->ranges[queue->range];
	chunk.start += queue->offset;
	left = chunk.end - chunk.start;
	chunk.end = chunk.start + Min(left, queue->chunk_blocks);
	queue->range += left <= queue->chunk_blocks;
	queue->offset = left <= queue->chunk_blocks ? 0 : queue->offset + queue->chunk_blocks;
	queue->blocks_left -= chunk.end - chunk.start;
	number = queue->last_number;
	queue->last_number += (int64) (chunk.end - chunk.start) * MaxHeapTuplesPerPage;
	SpinLockRelease(&queue->mutex);

	if (share->is_shared)
		share->sieve->row.number = number;
	blocks_read(share->blocks, &chunk, sieve_pass, share->sieve);
	return true;
}

static void
stop_after_range(Queue *queue)
{
	SpinLockAcquire(&queue->mutex);
	queue->end = Min(queue->end, queue->range + (queue->offset > 0));
	SpinLockRelease(&queue->mutex);
}

/*
 * Each process would run a subquery by itself, and might get another answer.  Our own test of xmin
 * has one, but it compares two ages that the same process has taken.
 */
static const char *
obstacle_in(const QueryDesc *query, const Sieve *sieve)
{
	bool tests_xmin = sieve->since != NULL;

	if (list_length(query->plannedstmt->subplans) > (tests_xmin ? 1 : 0))
		return "Its \"where\", or a row security policy, has a subquery.";
	if (max_parallel_hazard(scan_analyze(tests_xmin ? sieve->plain_sql : query->sourceText)) !=
		PROPARALLEL_SAFE)
		return "Its \"where\", or a row security policy, calls a function that is not PARALLEL "
			   "SAFE.";
	return NULL;
}

static void
launch(Share *share, const QueryDesc *query, int nranges, int64 bytes)
{
	Sieve *sieve = share->sieve;
	Crew *crew = sieve->request->crew;
	const char *obstacle = crew->obstacle != NULL ? crew->obstacle : obstacle_in(query, sieve);
	StringInfo task = makeStringInfo();

	if (obstacle != NULL)
	{
		crew_decline(crew, obstacle);
		return;
	}
	pack_text(task, nodeToString(query->plannedstmt));
	pack_bytes(task, share->ranges, sizeof(BlockRange) * nranges);
	sieve_pack(sieve, task);
	share->queue->last_number = sieve->row.number;
	share->is_shared = crew_launch(crew, bytes, task, share->queue, sizeof(Queue));
	if (!share->is_shared)
		return;
	share->queue = crew->common;
	sieve->crew = crew;
}

static Queue
queue_ranges(Share *share, List *ranges)
{
	Queue queue = {.end = list_length(ranges), .chunk_blocks = MaxBlockNumber};

	SpinLockInit(&queue.mutex);
	share->ranges = palloc(sizeof(BlockRange) * queue.end);
	for (int i = 0; i < queue.end; i++)
	{
		share->ranges[i] = *(BlockRange *) list_nth(ranges, i);
		queue.blocks_left += share->ranges[i].end - share->ranges[i].start;
	}
	return queue;
}

/* The queue's memory goes with the workers. */
static void
finish(const Share *share)
{
	Sieve *sieve = share->sieve;
	Crew *crew = sieve->crew;
	ListCell *cell;

	sieve->row.number = share->queue->last_number;
	sieve->crew = NULL;
	foreach(cell, crew_finish(crew))
		sieve_join(sieve, lfirst(cell));
}

int
share_lead(const QueryDesc *query, BlockScan *blocks, List *ranges, bool may_stop, Sieve *sieve)
{
	Share share = {blocks, sieve};
	Queue own = queue_ranges(&share, ranges);
	const Crew *crew = sieve->request->crew;
	int64 block_bytes = crew != NULL && own.blocks_left > 1 ? blocks_weight(blocks) : 0;
	bool wants_help = block_bytes > 0 && crew_may_help(crew, own.blocks_left * block_bytes);
	int64 enough = sieve->row.number + 1;
	int done;

	share.queue = &own;
	if (wants_help)
		own.chunk_blocks = Min(own.blocks_left / CHUNKS + 1, MAX_CHUNK_BLOCKS);
	if (wants_help && sieve->since != NULL && crew->wanted == CREW_DEFAULT)
		enough += MANY_NEW_ROWS;

	while (read_chunk(&share))
	{
		if (share.is_shared)
			crew_tend(sieve->crew);
		if (may_stop && step_is_full(sieve->request))
			stop_after_range(share.queue);
		if (wants_help && sieve->row.number >= enough && own.range < own.end)
		{
			wants_help = false;
			launch(&share, query, list_length(ranges), own.blocks_left * block_bytes);
		}
	}
	done = share.queue->end;
	if (share.is_shared)
		finish(&share);
	pfree(share.ranges);
	return done;
}

PlannedStmt *
share_unpack_plan(StringInfo task)
{
	return stringToNode(unpack_text(task));
}

void
share_help(BlockScan *blocks, ReadRequest *request, StringInfo task, StringInfo report)
{
	Share share = {blocks, .ranges = unpack_bytes(task, NULL), request->crew->common, true};

	if (share.ranges == NULL)
		elog(ERROR, "a worker's task has no ranges");
	share.sieve = sieve_unpack(request, task);
	while (read_chunk(&share))
		continue;
	sieve_report(share.sieve, report);
}

/* A read of what is new does well to use an index. */
void
share_decline(const Sieve *sieve)
{
	if (sieve->request->crew != NULL && sieve->since == NULL)
		crew_decline(sieve->request->crew,
					 "PostgreSQL's plan for it is not just a sequential scan of local tables.");
}
