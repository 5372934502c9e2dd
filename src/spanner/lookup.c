/*
 * lookup.c
 *		Reading the rows of dead letters again.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/timestamp.h"

#include "spanner/change_feed.h"
#include "spanner/lookup.h"
#include "spanner/params.h"
#include "spanner/selection.h"

#define MAX_LOOKUP_VALUES 500

/* Whether Spanner can find the keys by the text of their first values. */
static bool
can_seek(const SpannerSource *source, const RowColumn *first, List *keys)
{
	int code = source->row_type->fields[first->source_index].type->code;
	ListCell *cell;

	foreach(cell, keys)
	{
		if (*(const char **) lfirst(cell) == NULL)
			return false;
	}
	return source->table != NULL && first->typid != BYTEAOID &&
		   (code == SPANNER_INT64 || code == SPANNER_STRING || code == SPANNER_UUID);
}

static void
seek(SpannerSelection selection, const RowColumn *first, List *keys)
{
	const SpannerSource *source = selection.source;
	const SpannerType *type = source->row_type->fields[first->source_index].type;
	int number = spanner_free_param_number(selection.params);
	StringInfo list = makeStringInfo();
	ListCell *cell;

	selection.params = list_copy(selection.params);
	foreach(cell, keys)
	{
		appendStringInfo(list, "%s%s", list->len > 0 ? ", " : "",
						 spanner_placeholder(source->dialect, number));
		selection.params =
			lappend(selection.params, spanner_bound_param(psprintf("p%d", number++), first->name,
														  type, *(const char **) lfirst(cell)));
	}
	spanner_select_where(
		&selection,
		psprintf("%s IN (%s)", spanner_quote_name(source->dialect, first->name), list->data));
	spanner_select_emit(&selection, false);
}

/* In the snapshot of the read, if a sink appends.  @bookmark is bound as in a first run. */
void
spanner_look_up(Source *base, ReadRequest *request, List *keys)
{
	SpannerSource *source = (SpannerSource *) base;
	const RowColumn *first = &request->schema->columns[request->schema->keys[0]];
	SpannerSelection *selection = spanner_select_all(source, request);

	if (!request->appends)
		spanner_renew_old_snapshot(source->client);
	selection->rows.page_size = 0;
	if (source->followed != NULL)
		request->position = change_feed_time(&request->next) - SetEpochTimestamp();
	request->from = (Bookmark){0};
	if (spanner_names_bookmark(base->spec, source->dialect))
		spanner_select_cursor(selection, spanner_client_read_time(source->client));
	if (!can_seek(source, first, keys))
		spanner_select_emit(selection, false);
	else
	{
		for (; keys != NIL; keys = list_copy_tail(keys, MAX_LOOKUP_VALUES))
			seek(*selection, first, list_truncate(list_copy(keys), MAX_LOOKUP_VALUES));
	}
}
