/*
 * feed.c
 *		What the reads of every cdc source have in common.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "row/feed.h"
#include "row/state.h"
#include "row/step.h"

#define STATE_EPOCH "epoch"

/* For all tables together, and the least for one. */
#define MEMORY_KB 8192
#define TABLE_MEMORY_KB 16

static int64
stored_epoch(const Bookmark *bookmark)
{
	char *epoch = state_get(bookmark->state, STATE_EPOCH);

	return epoch != NULL ? strtoi64(epoch, NULL, 10) : 0;
}

char *
read_begin_copy(ReadRequest *request, const char *state)
{
	int ncolumns = request->schema->ncolumns;
	Row truncate = {palloc0(sizeof(Datum) * ncolumns), palloc(sizeof(bool) * ncolumns),
					.op = ROW_TRUNCATE, .is_marker = true};

	/* Readers of a whole target must never find a part in its place. */
	if (request->replaces_rows && !step_is_unfinished(&request->from))
		request->step = (Step){0};
	request->epoch = Max(current_run.epoch, stored_epoch(&request->from) + 1);
	memset(truncate.isnull, true, ncolumns);
	request->emit(request, &truncate);
	return state_put(state, STATE_EPOCH, psprintf(INT64_FORMAT, request->epoch));
}

void
read_resume_stream(ReadRequest *request)
{
	request->epoch = stored_epoch(&request->from);
	request->is_streaming = true;
}

void
read_resume_copy(ReadRequest *request)
{
	request->is_streaming = false;
}

void
read_note_new_copy(const SourceSpec *spec, const char *reason)
{
	ereport(NOTICE, errmsg("table \"%s\" is copied again", spec->table), errdetail("%s", reason));
}

int
feed_table_memory_kb(List *sources)
{
	return Max(MEMORY_KB / Max(list_length(sources), 1), TABLE_MEMORY_KB);
}

static void
end_store(void *store)
{
	tuplestore_end(store);
}

/* A store may have a memory context of its own, and a child would be gone before the callback. */
Tuplestorestate *
feed_create_store(int memory_kb)
{
	MemoryContextCallback *on_reset = palloc(sizeof(MemoryContextCallback));
	MemoryContext owner = MemoryContextSwitchTo(TopMemoryContext);
	Tuplestorestate *store = tuplestore_begin_heap(false, true, memory_kb);

	MemoryContextSwitchTo(owner);
	*on_reset = (MemoryContextCallback){end_store, store};
	MemoryContextRegisterResetCallback(owner, on_reset);
	return store;
}

void
feed_refuse_condition(void)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("the \"where\" of a cdc job must depend on the row's columns alone"),
			errdetail("Otherwise a row could come to match, or cease to, with no change to log."),
			errhint("Leave out subqueries, system columns and functions such as now()."));
}
