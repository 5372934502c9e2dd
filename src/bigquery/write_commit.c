/*
 * write_commit.c
 *		Committing a pending stream to its table, exactly once, from any process.
 *
 * A stream cannot be deleted, and a request to commit it may still be on its way.  So whoever finds
 * the intent commits the stream, and gives up only when BigQuery says that nobody can.
 */
#include "postgres.h"

#include "base/attempt.h"
#include "base/text.h"
#include "bigquery/write_commit.h"
#include "row/state.h"

#define INTENT_STREAM "stream"
#define INTENT_TABLE "table"
#define INTENT_ROWS "rows"
#define INTENT_MODE "mode"
#define INTENT_CREATED "created"
#define INTENT_CONTENTS "contents"

typedef struct Refusal
{
	const WriteStream *stream;
	GrpcStatus status;
} Refusal;

/* Differs once rows have come or gone.  NULL while some are too new to be counted. */
static char *
contents_mark(const json_t *resource)
{
	const char *rows = net_json_string(resource, "numRows");
	const char *modified = net_json_string(resource, "lastModifiedTime");

	if (rows == NULL || json_object_get(resource, "streamingBuffer") != NULL)
		return NULL;
	return psprintf("%s@%s", rows, modified != NULL ? modified : "");
}

/* A line for each. */
static char *
stream_names(const WriteStream *stream)
{
	char *names = stream->name;
	ListCell *cell;

	foreach(cell, stream->others)
		names = psprintf("%s\n%s", names, (char *) lfirst(cell));
	return names;
}

char *
write_commit_intent(const WriteStream *stream, int64 rows)
{
	const BigQueryTable *table = stream->table;
	char *intent = state_put(NULL, INTENT_STREAM, text_from_utf8(stream_names(stream)));

	intent = state_put(intent, INTENT_TABLE, stream->table_id);
	intent = state_put(intent, INTENT_ROWS, psprintf(INT64_FORMAT, rows));
	intent = state_put(intent, INTENT_MODE, sink_mode_names[table->sink->mode]);
	intent = state_put(intent, INTENT_CREATED, table->creation_time);
	return state_put(intent, INTENT_CONTENTS, contents_mark(table->resource));
}

bool
write_commit_is_intended(const char *intent)
{
	return state_get(intent, INTENT_STREAM) != NULL;
}

static void
raise_refusal(void *argument)
{
	const Refusal *refusal = argument;

	write_stream_raise(refusal->stream, &refusal->status, "commit rows to");
}

/*
 * BigQuery has forgotten the stream, and with it whether it was committed.  Its rows may be read
 * again if the table cannot have them, or if it is a log, whose view hides a repeat.
 */
static void
check_may_repeat(const WriteStream *stream, const json_t *resource, const char *intent)
{
	const char *contents = contents_mark(resource);

	if (text_equal(state_get(intent, INTENT_MODE), sink_mode_names[MODE_CHANGES]) ||
		(contents != NULL && text_equal(contents, state_get(intent, INTENT_CONTENTS))))
		return;

	ereport(current_run.discards_bookmarks ? WARNING : ERROR,
			errcode(ERRCODE_TRANSACTION_RESOLUTION_UNKNOWN),
			errmsg("could not learn whether an earlier run's rows reached BigQuery table \"%s\"",
				   stream->target),
			errdetail("Their write stream, of %s rows, has expired, and the table has changed.",
					  state_get(intent, INTENT_ROWS)),
			current_run.discards_bookmarks
				? 0
				: errhint("Look for the rows after the job's bookmark, and say where to go on with "
						  "rivet_set_bookmark().  Or empty the table and call rivet_reset()."));
}

/* For a stream that BigQuery would not show.  Returns only if its rows can be read again. */
static void
check_is_lost(const WriteStream *stream, const GrpcStatus *lookup, const char *intent)
{
	const json_t *resource = bigquery_table_fetch(stream->table, stream->table_id);

	if (resource == NULL ||
		!text_equal(net_json_string(resource, "creationTime"), state_get(intent, INTENT_CREATED)))
		return;
	if (lookup->code != GRPC_NOT_FOUND)
		write_stream_raise(stream, lookup, "learn whether rows were committed to");
	check_may_repeat(stream, resource, intent);
}

/* It is about the stream itself, so any request that is still on its way meets it too. */
static bool
is_final(const GrpcStatus *status)
{
	return status->code == GRPC_FAILED_PRECONDITION || status->code == GRPC_INVALID_ARGUMENT;
}

/* Returns false, with the reason in refusal->status, only if the rows can be read again. */
static bool
settle(Refusal *refusal, bool was_tried, const char *intent)
{
	const WriteStream *stream = refusal->stream;
	GrpcStatus lookup = {.code = GRPC_OK};

	if (was_tried && write_stream_is_committed(stream, &lookup))
		return true;
	if (lookup.code == GRPC_OK && (write_stream_commit(stream, &refusal->status) ||
								   write_stream_is_committed(stream, &lookup)))
		return true;

	if (lookup.code != GRPC_OK)
	{
		check_is_lost(stream, &lookup, intent);
		refusal->status = lookup;
	}
	else if (!is_final(&refusal->status))
		raise_refusal(refusal);
	return false;
}

ErrorData *
write_commit(WriteStream *stream, BigQueryTable *table, const Sink *sink, const char *intent)
{
	bool was_tried = stream == NULL;
	Refusal refusal;

	if (was_tried)
	{
		bigquery_table_connect(table);
		stream = write_stream_define(table, state_get(intent, INTENT_TABLE), sink->target);
		for (char *names = pstrdup(text_to_utf8(state_get(intent, INTENT_STREAM))); names != NULL;)
			write_stream_join(stream, strsep(&names, "\n"));
	}
	refusal.stream = stream;
	return settle(&refusal, was_tried, intent) ? NULL : attempt_call(raise_refusal, &refusal);
}
