/*
 * feed.c
 *		What the reads of every cdc source have in common.
 */
#include "postgres.h"

#include "row/feed.h"
#include "row/state.h"

#define STATE_EPOCH "epoch"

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

	request->epoch = Max(current_run.epoch, stored_epoch(&request->from) + 1);
	memset(truncate.isnull, true, ncolumns);
	request->emit(request, &truncate);
	return state_put(state, STATE_EPOCH, psprintf(INT64_FORMAT, request->epoch));
}

void
read_resume_stream(ReadRequest *request)
{
	request->epoch = stored_epoch(&request->from);
}
