/*
 * capture.c
 *		The rounds of a cdc job.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "job/capture.h"
#include "job/delivery.h"
#include "job/history.h"
#include "job/runner.h"
#include "job/transaction.h"
#include "job/progress.h"

typedef struct Round
{
	const Job *job;
	Feed *feed;
	List *tables;
	bool has_more;
} Round;

Feed *
capture_open(const Job *job)
{
	return job->model->ops->open_feed(job->model, job->name);
}

static List *
primary_routes(List *tables)
{
	List *routes = NIL;
	ListCell *cell;

	foreach(cell, tables)
		routes = list_concat(routes, table_routes(lfirst(cell), false));
	return routes;
}

/* A first copy whose commit is in doubt has no bookmark yet, but may need the stream after it. */
List *
capture_primary_bookmarks(List *tables)
{
	List *bookmarks = NIL;
	ListCell *cell;

	foreach(cell, primary_routes(tables))
	{
		Bookmark *bookmark = palloc(sizeof(Bookmark));
		const Intent *intent;

		*bookmark = bookmark_load(lfirst(cell)).bookmark;
		if (bookmark_is_empty(bookmark) && (intent = intent_load(lfirst(cell))) != NULL)
			*bookmark = intent->next;
		if (!bookmark_is_empty(bookmark))
			bookmarks = lappend(bookmarks, bookmark);
	}
	return bookmarks;
}

static void
take_in_and_deliver(void *argument)
{
	Round *round = argument;
	List *sources = NIL;
	ListCell *cell;

	foreach(cell, round->tables)
		sources = lappend(sources, ((JobTable *) lfirst(cell))->source);
	foreach(cell, primary_routes(round->tables))
		delivery_settle_earlier(lfirst(cell));

	progress_set_phase(PHASE_CAPTURING);
	transaction_begin();
	round->feed->ops->attach(round->feed, sources, capture_primary_bookmarks(round->tables));
	transaction_commit();
	transaction_begin();
	round->has_more = round->feed->ops->fill(round->feed);
	transaction_commit();

	current_run.is_behind = round->has_more;
	runner_run_tables(round->tables);
}

/* Such a table shows no bookmarks, so the stream would be confirmed past what it still needs. */
static void
refuse_undefined(List *tables)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		const JobTable *table = lfirst(cell);

		if (table->error == NULL)
			continue;
		history_note_table_failure(table->name, table->error);
		ReThrowError(table->error);
	}
}

static bool
run_round(Job *job, Feed *feed)
{
	Round round = {job, feed, runner_list_tables(job)};
	ErrorData *error;

	refuse_undefined(round.tables);
	current_run.is_copying = false;
	error = transaction_try(take_in_and_deliver, &round);
	if (feed->ops->confirm != NULL)
	{
		transaction_begin();
		feed->ops->confirm(feed, capture_primary_bookmarks(round.tables));
		transaction_commit();
	}

	/* A table that fails stops no other's copy.  If it still fails, the last round says so. */
	if (error != NULL && !current_run.is_copying)
		ReThrowError(error);
	return round.has_more || current_run.is_copying;
}

void
capture_catch_up(Job *job, Feed *feed)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context = AllocSetContextCreate(caller, "rivet round", ALLOCSET_DEFAULT_SIZES);

	MemoryContextSwitchTo(context);
	while (run_round(job, feed))
		MemoryContextReset(context);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}
