/*
 * fanout.c
 *		One read of a source, handed row by row to the sinks that stand at one bookmark.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "job/fanout.h"
#include "job/outlet.h"
#include "job/retry.h"
#include "job/progress.h"
#include "job/spool.h"
#include "job/split.h"
#include "row/step.h"

typedef struct Fanout
{
	ReadRequest request;
	List *outlets;
	Throttle *throttle; /* or NULL */
} Fanout;

static void
emit(ReadRequest *request, Row *row)
{
	MemoryContext previous = MemoryContextSwitchTo(request->row_context);
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	if (unlikely(((Fanout *) request)->throttle != NULL) && !request->is_streaming)
		throttle_pass(((Fanout *) request)->throttle, row);
	run_totals.rows_read += row->op != ROW_TRUNCATE;
	foreach(cell, ((Fanout *) request)->outlets)
		outlet_write(lfirst(cell), row);
	MemoryContextSwitchTo(previous);
	if (!request->row_context->isReset)
		MemoryContextReset(request->row_context);
}

static void
end_page(ReadRequest *request)
{
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	foreach(cell, ((Fanout *) request)->outlets)
		outlet_end_page(lfirst(cell));
}

static bool
has_rows_to_replace(const Sink *sink)
{
	return (sink->has_deletes || sink->mode == MODE_CHANGES) && !sink->target_is_new &&
		   !sink->target_is_empty && sink->ops->flush == NULL;
}

/* Returns every delivery's outlet. */
static List *
begin_fanout(Fanout *fanout, const RowSchema *schema, List *deliveries, Crew *crew)
{
	Delivery *first = linitial(deliveries);
	RowSchema *read = outlet_wanted_columns(first, schema);
	List *outlets = NIL;
	ListCell *cell;

	*fanout = (Fanout){{
		.schema = read,
		.from = first->state.bookmark,
		.next = first->state.bookmark,
		.crew = crew,
		.row_context =
			AllocSetContextCreate(CurrentMemoryContext, "rivet row", ALLOCSET_DEFAULT_SIZES),
		.emit = emit,
		.end_page = end_page,
	}};
	foreach(cell, deliveries)
	{
		Delivery *delivery = lfirst(cell);
		Outlet *outlet = outlet_begin(delivery, &fanout->request, read);

		outlets = lappend(outlets, outlet);
		if (!delivery->only_retries)
			fanout->outlets = lappend(fanout->outlets, outlet);
		fanout->request.takes_flaws |= delivery->route->sink->letters != NULL;
		fanout->request.appends |= delivery->route->sink->mode == MODE_APPEND;
		fanout->request.replaces_rows |= has_rows_to_replace(delivery->route->sink);
	}
	fanout->throttle = throttle_create(first->route->table->defined_by->rate_limit, read);
	return outlets;
}

void
fanout_read_part(Source *source, const RowSchema *schema, List *deliveries, Crew *crew,
				 StringInfo task, StringInfo report)
{
	Fanout fanout;

	begin_fanout(&fanout, schema, deliveries, crew);
	source->ops->read_part(source, &fanout.request, task, report);
}

void
fanout_read(Source *source, const RowSchema *schema, List *deliveries, const Bookmark *until)
{
	const Delivery *first = linitial(deliveries);
	Fanout fanout;
	List *outlets = begin_fanout(&fanout, schema, deliveries, split_crew(deliveries));
	ListCell *cell;

	fanout.request.until = until;
	if (spool_is_source(source))
		fanout.throttle = NULL;
	progress_set_share(step_share(&first->state.bookmark));
	progress_set_phase(PHASE_READING);
	if (source->spec->replication.type != REPLICATION_FULL)
		step_begin(&fanout.request);
	if (fanout.outlets != NIL)
		source->ops->read(source, &fanout.request);
	step_end(&fanout.request);

	/* A later step may bring the letters' rows by itself. */
	if (current_run.is_retry && !fanout.request.step.ended_early)
		retry_letters(source, &fanout.request, outlets);
	progress_set_share(step_share(&fanout.request.next));
	progress_set_phase(PHASE_FINISHING);

	foreach(cell, outlets)
		outlet_end(lfirst(cell));
}
