/*
 * split.c
 *		The runner's side of a read that workers share.
 *
 * A worker reads nothing from rivet's catalog.  It gets the definition and each route's state as
 * the leader has them, so it opens its sinks with the same columns and plans.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "job/fanout.h"
#include "job/runner.h"
#include "job/split.h"
#include "job/tables.h"

typedef struct Split
{
	Crew crew;
	const JobTable *table;
	List *deliveries;
} Split;

static Sink *
sink_of(const Delivery *delivery)
{
	return delivery->route->sink;
}

/* Why a read into these routes cannot be shared, or NULL. */
static const char *
obstacle_for(List *routes)
{
	ListCell *cell;

	foreach(cell, routes)
	{
		const SinkOps *ops = ((Route *) lfirst(cell))->sink->ops;

		if (ops->split == NULL)
			return psprintf("Rows go to %s in one process and one transaction.", ops->name);
	}
	return NULL;
}

void
split_check(const JobTable *table)
{
	const Source *source = table->source;
	const char *obstacle;

	if (table->defined_by->parallel <= 1)
		return;
	obstacle = source->spec->table == NULL || source->ops->read_part == NULL
				   ? "Only a table of this database can be divided among workers."
				   : obstacle_for(table_routes(table, false));
	if (obstacle != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"options.parallel\" cannot be above 1 for this job"),
				errdetail("%s", obstacle), errhint("Leave it out."));
}

/* The leader */

static void
pack_route(StringInfo brief, Delivery *delivery)
{
	const Route *route = delivery->route;
	const RouteState *state = &delivery->state;
	StringInfo note = makeStringInfo();
	int place = 0;

	while (list_nth(route->table->routes, place) != route)
		place++;
	route->sink->ops->split(route->sink, note);
	pack_int(brief, place);
	pack_message(brief, note);
	pack_bytes(brief, state, sizeof(RouteState));
	pack_text(brief, state->bookmark.value);
	pack_text(brief, state->bookmark.state);
	pack_text(brief, state->memo);
	if (delivery->letters != NULL)
		letters_pack_standing(delivery->letters, brief);
}

static void
split_sinks(Crew *crew, StringInfo brief)
{
	const Split *split = (Split *) crew;
	const Job *job = split->table->defined_by;
	ListCell *cell;

	throttle_share(brief);
	pack_text(brief, job->name);
	pack_text(brief, job->source);
	pack_text(brief, job->sink);
	pack_text(brief, job->options);
	tables_pack(split->table, brief);
	pack_int(brief, list_length(split->deliveries));
	foreach(cell, split->deliveries)
		pack_route(brief, lfirst(cell));
}

static void
take(Crew *crew, Parcel *parcel)
{
	Sink *sink = sink_of(list_nth(((Split *) crew)->deliveries, parcel->address));

	sink->ops->take(sink, parcel);
}

static void
drain_sinks(List *deliveries)
{
	ListCell *cell;

	foreach(cell, deliveries)
	{
		Sink *sink = sink_of(lfirst(cell));

		if (sink->ops->drain != NULL)
			sink->ops->drain(sink);
	}
}

static void
drain(Crew *crew)
{
	drain_sinks(((Split *) crew)->deliveries);
}

static void
join(Crew *crew, StringInfo report)
{
	ListCell *cell;

	foreach(cell, ((Split *) crew)->deliveries)
	{
		Delivery *delivery = lfirst(cell);
		Sink *sink = sink_of(delivery);

		if (sink->ops->join != NULL)
			sink->ops->join(sink, report);
		delivery->rows += unpack_int(report);
		if (delivery->letters != NULL)
			letters_join(delivery->letters, report);
	}
}

Crew *
split_crew(List *deliveries)
{
	const JobTable *table = ((Delivery *) linitial(deliveries))->route->table;
	Split *split = palloc(sizeof(Split));
	List *routes = NIL;
	ListCell *cell;

	foreach(cell, deliveries)
		routes = lappend(routes, ((Delivery *) lfirst(cell))->route);
	*split = (Split){
		.crew = {table->name, table->defined_by->parallel, obstacle_for(routes), split_sinks, take,
				 drain, join},
		.table = table,
		.deliveries = deliveries,
	};
	if (current_run.is_retry)
		split->crew.obstacle = "A retry looks for the rows of dead letters as it reads.";
	return &split->crew;
}

/* A worker */

static JobTable *
unpack_table(StringInfo brief)
{
	Job *job = palloc0(sizeof(Job));

	throttle_join(brief);
	job->name = unpack_text(brief);
	job->source = unpack_text(brief);
	job->sink = unpack_text(brief);
	job->options = unpack_text(brief);
	job->owner = GetUserId();
	job_define(job);
	return tables_unpack(job, brief);
}

static Delivery *
open_part(const JobTable *table, const RowSchema *schema, Outbox *outbox, StringInfo brief)
{
	Route *route = list_nth(table->routes, (int) unpack_int(brief));
	SinkPart *part = palloc(sizeof(SinkPart));
	RouteState *state;
	Delivery *delivery;

	*part = (SinkPart){ParallelWorkerNumber + 1, unpack_message(brief), outbox};
	route->sink->part = part;
	state = unpack_bytes(brief, NULL);
	state->bookmark.value = unpack_text(brief);
	state->bookmark.state = unpack_text(brief);
	state->memo = unpack_text(brief);
	delivery = delivery_open_at(route, schema, state);
	if (delivery->letters != NULL)
		letters_unpack_standing(delivery->letters, brief);
	return delivery;
}

/* The leader has given every notice and warning that opening the sinks calls for. */
static List *
open_parts(const Crew *crew, const JobTable *table, const RowSchema *schema, StringInfo brief)
{
	int count = (int) unpack_int(brief);
	int client_level = client_min_messages;
	List *deliveries = NIL;

	client_min_messages = ERROR;
	for (int i = 0; i < count; i++)
		deliveries = lappend(deliveries, open_part(table, schema, crew_outbox(crew, i), brief));
	client_min_messages = client_level;
	return deliveries;
}

static StringInfo
end_parts(List *deliveries)
{
	StringInfo report = makeStringInfo();
	ListCell *cell;

	drain_sinks(deliveries);
	foreach(cell, deliveries)
	{
		Delivery *delivery = lfirst(cell);
		Sink *sink = sink_of(delivery);
		StringInfo letters = makeStringInfo();

		sink->ops->end_part(sink, report);
		if (delivery->letters != NULL)
			delivery->rows -= letters_end_part(delivery->letters, letters);
		pack_int(report, delivery->rows);
		appendBinaryStringInfo(report, letters->data, letters->len);
	}
	return report;
}

void
rivet_part_main(dsm_segment *segment, shm_toc *toc)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "rivet run", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	StringInfo of_source = makeStringInfo();
	StringInfo brief;
	StringInfo task;
	Crew *crew = crew_attach(segment, toc, &brief, &task);
	JobTable *table = unpack_table(brief);
	RowSchema *schema = runner_describe(table->source);
	List *deliveries = open_parts(crew, table, schema, brief);

	pgstat_report_activity(STATE_RUNNING, psprintf("rivet job %s: copying a part of %s",
												   quote_literal_cstr(table->job), table->name));
	fanout_read_part(table->source, schema, deliveries, crew, task, of_source);
	crew_report(crew, end_parts(deliveries), of_source);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}
