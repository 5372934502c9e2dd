/*
 * incremental.c
 *		Reading the rows past a cursor's bookmark.
 *
 * While a backfill goes through the keys, rows are written among those that it has passed.  So in
 * all its steps only the values count as settled that did in the first snapshot, and the bookmark
 * moves after the last.  An ordinary read then brings the rest.
 */
#include "postgres.h"

#include "row/state.h"
#include "spanner/decode.h"
#include "spanner/incremental.h"
#include "spanner/pull.h"

#define STATE_BEGAN "began"		/* the time of the first snapshot */
#define STATE_LIMIT "limit"		/* no row commits later with this value or a lesser one */
#define STATE_REACHED "reached" /* what the bookmark will be, as far as the steps have seen */

static TimestampTz
first_read_time(const SpannerSource *source, const Bookmark *from)
{
	const char *began = state_get(from->state, STATE_BEGAN);

	return began != NULL ? strtoi64(began, NULL, 10) : spanner_client_read_time(source->client);
}

SpannerSelection *
spanner_incremental_select(const SpannerSource *source, ReadRequest *request)
{
	SpannerSelection *selection = spanner_select_all(source, request);

	spanner_select_cursor(selection, first_read_time(source, &request->from));
	if (source->table != NULL)
		spanner_select_past_bookmark(selection);
	return selection;
}

/* NULL if it could be no bookmark, and then the backfill settles nothing. */
static CursorValue
greatest_value(SpannerSelection selection, const CursorType *type)
{
	const RowColumn *column = selection.rows.cursor_column;
	const char *name = spanner_quote_name(selection.source->dialect, column->name);
	const Decoder *decoder =
		spanner_decoder(selection.rows.row_type->fields[column->source_index].type, column->typid);
	CursorValue greatest = {.isnull = true};
	Decoded decoded = {0};
	const SpannerType *row_type;
	const SpannerValue *row;

	spanner_select_where(&selection, psprintf("%s IS NOT NULL", name));
	row = spanner_select_nth(&selection, name, psprintf("%s DESC", name), 0, &row_type);
	if (row != NULL && row->kind != VALUE_NULL && decoder->decode(decoder, row, &decoded) == NULL)
		cursor_value_raise(type, &greatest, &(CursorValue){decoded.datum}, CurrentMemoryContext);
	return greatest;
}

static CursorValue
stored_value(const CursorType *type, const Bookmark *bookmark, const char *key)
{
	return cursor_value_parse(type, state_get(bookmark->state, key), "the bookmark");
}

static void
read_in_ranges(const SpannerSelection *selection, SpannerPull *pull)
{
	ReadRequest *request = selection->rows.request;
	Cursor *cursor = selection->rows.cursor;
	CursorType type = cursor_column_type(selection->source->base.spec,
										 selection->rows.cursor_column, &request->from);
	TimestampTz began = first_read_time(selection->source, &request->from);
	CursorValue reached = stored_value(&type, &request->from, STATE_REACHED);
	CursorValue limit;
	CursorValue seen;
	const char *state;
	bool is_done;

	if (spanner_pull_is_unfinished(&request->from))
		limit = stored_value(&type, &request->from, STATE_LIMIT);
	else if (cursor_type_has_clock(&type))
		limit = cursor_value_at(&type, began);
	else
		limit = greatest_value(*selection, &type);
	cursor_settle_up_to(cursor, &limit);
	is_done = spanner_pull_run(pull);
	cursor_end(cursor);

	seen = cursor_value_parse(&type, request->next.value, "the bookmark");
	cursor_value_raise(&type, &reached, &seen, CurrentMemoryContext);
	request->next.value = cursor_value_format(&type, &reached);
	if (is_done)
		return;
	state = state_put(request->next.state, STATE_BEGAN, psprintf(INT64_FORMAT, began));
	state = state_put(state, STATE_LIMIT, cursor_value_format(&type, &limit));
	state = state_put(state, STATE_REACHED, request->next.value);
	request->next = (Bookmark){cursor_lower_bound(cursor), state};
}

void
spanner_incremental_read(const SpannerSource *source, ReadRequest *request)
{
	SpannerSelection *selection = spanner_incremental_select(source, request);
	SpannerPull *pull =
		spanner_pull_begin(selection, request->from.state, request->from.state == NULL);

	if (spanner_pull_has_ranges(pull))
		read_in_ranges(selection, pull);
	else
	{
		spanner_pull_run(pull);
		cursor_end(selection->rows.cursor);
	}
	spanner_pull_mark(pull);
}
