/*
 * overlap.c
 *		Letting the tables of a job wait for their sinks together.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "job/overlap.h"
#include "job/progress.h"
#include "job/transaction.h"
#include "row/step.h"

/* Each may hold a connection. */
#define MAX_PENDING_TABLES 32

/* Beside the window of the table that is being read, this keeps a worker under 64 MB. */
#define MAX_PENDING_BYTES ((Size) 8 * 1024 * 1024)

/* Bounds the search for the pending ones among idle tables. */
#define MAX_TURNS 256

typedef struct Forecast
{
	JobTable *table;
	bool is_brief;
} Forecast;

bool
overlap_send_off(List *deliveries)
{
	ListCell *cell;

	foreach(cell, deliveries)
	{
		const Delivery *delivery = lfirst(cell);

		if (delivery->route->sink->ops->send_off == NULL ||
			step_is_unfinished(&delivery->intent.next))
			return false;
	}
	foreach(cell, deliveries)
	{
		Sink *sink = ((Delivery *) lfirst(cell))->route->sink;

		sink->ops->send_off(sink);
	}
	return true;
}

/* Past its copy, a table of a cdc job reads only what the feed has set aside. */
static bool
has_its_copy(const JobTable *table)
{
	ListCell *cell;

	foreach(cell, table->routes)
	{
		Bookmark bookmark = bookmark_load(lfirst(cell)).bookmark;

		if (bookmark_is_empty(&bookmark) || step_is_unfinished(&bookmark))
			return false;
	}
	return true;
}

static void
forecast(void *argument)
{
	Forecast *next = argument;
	Source *source = next->table->source;

	transaction_begin();
	next->is_brief =
		(source->ops->is_small != NULL && source->ops->is_small(source)) ||
		(source->spec->replication.type == REPLICATION_CDC && has_its_copy(next->table));
	transaction_commit();
}

/* Behind a long read they would lose their bookmarks to its timeout, in every run. */
bool
overlap_may_go_on(List *turns, JobTable *next)
{
	Forecast read = {next};
	int pending = 0;
	Size bytes = 0;
	ListCell *cell;

	foreach(cell, turns)
	{
		const Turn *turn = lfirst(cell);

		pending += turn->context != NULL;
		bytes += turn->context != NULL ? MemoryContextMemAllocated(turn->context, true) : 0;
	}
	return pending > 0 && pending < MAX_PENDING_TABLES && bytes < MAX_PENDING_BYTES &&
		   list_length(turns) < MAX_TURNS && next->error == NULL &&
		   transaction_try(forecast, &read) == NULL && read.is_brief;
}

static void
prepare(void *argument)
{
	const Turn *turn = argument;
	ListCell *cell;

	MemoryContextSwitchTo(turn->context);
	progress_set_phase(PHASE_FINISHING);
	transaction_begin();
	foreach(cell, turn->deliveries)
		delivery_prepare(lfirst(cell));
	progress_set_phase(PHASE_COMMITTING);
	transaction_commit_lazily();
}

static void
start_commit(void *argument)
{
	const Turn *turn = argument;
	ListCell *cell;

	foreach(cell, turn->deliveries)
	{
		const Delivery *delivery = lfirst(cell);
		Sink *sink = delivery->route->sink;

		if (delivery->intent.text == NULL)
			continue;
		transaction_flush();
		transaction_begin();
		sink->ops->start_commit(sink, delivery->intent.text);
		transaction_commit();
	}
}

static void
commit(void *argument)
{
	Turn *turn = argument;
	int64 written = run_totals.rows_written;
	ListCell *cell;

	foreach(cell, turn->deliveries)
		delivery_commit(lfirst(cell));
	turn->rows_written += run_totals.rows_written - written;
}

/* Stage by stage, so that the tables share each wait for the disk. */
void
overlap_finish(List *turns)
{
	static void (*const stages[])(void *) = {prepare, start_commit, commit};
	ListCell *cell;

	for (size_t stage = 0; stage < lengthof(stages); stage++)
	{
		foreach(cell, turns)
		{
			Turn *turn = lfirst(cell);

			if (turn->context == NULL)
				continue;
			turn->error = transaction_try(stages[stage], turn);
			if (turn->error == NULL && stages[stage] != commit)
				continue;
			MemoryContextDelete(turn->context);
			turn->context = NULL;
		}
	}
}
