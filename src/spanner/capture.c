/*
 * capture.c
 *		A table of a cdc job: its copy, and then its changes.
 *
 * A long copy takes a step in each round, and from the second on the changes to all keys follow it.
 * A row that was copied from a later snapshot than a change may so be set back, but only until its
 * last change, which is exact.
 */
#include "postgres.h"

#include "base/text.h"
#include "row/state.h"
#include "spanner/capture.h"
#include "spanner/change_feed.h"
#include "spanner/params.h"
#include "spanner/pull.h"
#include "spanner/replay.h"

/* Spanner logs no change of schema, nor the values that a new column starts with. */
static char *
columns_text(const SpannerSource *source)
{
	StringInfoData text;

	initStringInfo(&text);
	for (int i = 0; i < source->schema->ncolumns; i++)
		appendStringInfo(&text, "%s %u,", source->schema->columns[i].name,
						 source->schema->columns[i].typid);
	return text.data;
}

static char *
filter_text(const SpannerSource *source)
{
	const char *where = source->base.spec->where;

	return where != NULL ? psprintf("%s\n%s", where, spanner_params_text(source->params)) : NULL;
}

/* Why the changes alone would not bring the target up to date, or NULL. */
static const char *
reason_to_copy(const SpannerSource *source, const Bookmark *bookmark)
{
	if (change_feed_time(bookmark) < source->followed->start)
		return "The sink has fallen behind the job's other sinks.";
	if (!text_equal(state_get(bookmark->state, "columns"), columns_text(source)))
		return "Its columns have changed.";
	if (!text_equal(state_get(bookmark->state, "where"), filter_text(source)))
		return "The job's \"where\" or \"params\" have changed.";
	return NULL;
}

static void
move_to_round_end(const SpannerSource *source, Bookmark *bookmark)
{
	if (change_feed_time(bookmark) < source->followed->end)
		bookmark->value = change_stream_format_time(source->followed->end);
}

static void
copy_rows(const SpannerSource *source, ReadRequest *request)
{
	SpannerPull *pull =
		spanner_pull_begin(spanner_select_all(source, request), request->next.state, true);

	spanner_pull_run(pull);
	spanner_pull_mark(pull);
}

static void
copy_table(const SpannerSource *source, ReadRequest *request)
{
	char *state =
		state_put(state_put(NULL, "columns", columns_text(source)), "where", filter_text(source));

	request->next.state = read_begin_copy(request, state);
	request->next.value = change_stream_format_time(spanner_client_read_time(source->client));
	copy_rows(source, request);
}

static void
replay_changes(const SpannerSource *source, ReadRequest *request)
{
	bool has_where = source->base.spec->where != NULL;
	SpannerRows rows = {request, source->row_type, source->batch_size};
	TableQuery query = {source->schema,
						psprintf("%s %s", spanner_source_sql(source), has_where ? "AND" : "WHERE"),
						source->params, has_where};

	read_resume_stream(request);
	if (spanner_pull_is_unfinished(&request->from))
	{
		copy_rows(source, request);
		spanner_renew_old_snapshot(source->client);
	}
	spanner_replay(source->stream, source->followed, &query, &rows,
				   change_feed_time(&request->from));
	move_to_round_end(source, &request->next);
}

void
spanner_capture_read(const SpannerSource *source, ReadRequest *request)
{
	const char *reason;

	/* The round's earlier tables may have taken long. */
	spanner_renew_old_snapshot(source->client);
	if (request->from.value == NULL)
		copy_table(source, request);
	else if ((reason = reason_to_copy(source, &request->from)) == NULL)
		replay_changes(source, request);
	else
	{
		read_note_new_copy(source->base.spec, reason);
		copy_table(source, request);
	}
}

bool
spanner_capture_skip(Source *base, Bookmark *bookmark)
{
	SpannerSource *source = (SpannerSource *) base;

	if (source->followed == NULL || source->followed->has_records || bookmark->value == NULL ||
		reason_to_copy(source, bookmark) != NULL)
		return false;
	move_to_round_end(source, bookmark);
	return true;
}

/* A delete names its row by the primary key alone. */
static void
check_key(const SpannerSource *source)
{
	const SourceSpec *spec = source->base.spec;
	RowSchema *keyed = row_schema_copy(source->schema);
	bool is_primary = source->schema->nkeys > 0;

	if (spec->key != NIL)
		row_set_key(keyed, spec->key);
	for (int i = 0; i < keyed->ncolumns; i++)
		is_primary &= row_is_key(keyed, i) == row_is_key(source->schema, i);
	if (!is_primary)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a cdc job needs the primary key of table \"%s\" as its key", spec->table),
				errdetail("A change stream names a deleted row by nothing else."),
				errhint("Leave out \"key\", and have all of the primary key in \"select\"."));
}

Followed *
spanner_capture_join(Source *base, const ChangeStream *stream, int memory_kb)
{
	SpannerSource *source = (SpannerSource *) base;
	const char *where = base->spec->where;

	if (where != NULL && spanner_looks_beyond_row(stream->dialect, where))
		feed_refuse_condition();
	spanner_describe(source, stream->client, stream->dialect);
	check_key(source);
	change_stream_check_watches(stream, source->table, where == NULL ? source->schema : NULL);
	source->stream = stream;
	source->followed = followed_create(source->table, memory_kb);
	return source->followed;
}
