/*
 * runner.c
 *		Moving a job's rows: its primary sinks together, and then each secondary one by itself.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/text.h"
#include "job/fanout.h"
#include "job/history.h"
#include "job/overlap.h"
#include "job/runner.h"
#include "job/spool.h"
#include "job/tables.h"
#include "job/transaction.h"
#include "job/progress.h"
#include "job/standing.h"
#include "row/step.h"

/* One transaction's worth: a source, and the sinks that commit or fail together. */
typedef struct Pass
{
	Source *source;
	List *routes;
	Spool *fill;		   /* or NULL */
	const Bookmark *until; /* see ReadRequest */
	bool may_overlap;
	List *deliveries;
	bool is_pending; /* see job/overlap.h */
	bool has_more;	 /* a read has ended early */
} Pass;

/* The steps of one table. */
typedef struct TableRun
{
	Turn *turn;
	MemoryContext context;
	List *failed_targets; /* of secondary sinks, which take no part in later steps */
	bool has_more;
} TableRun;

static void
settle_table(const JobTable *table)
{
	ListCell *cell;

	foreach(cell, list_concat(table_routes(table, false), table_routes(table, true)))
		delivery_settle_earlier(lfirst(cell));
}

void
runner_settle(Job *job)
{
	List *tables;
	ListCell *cell;

	transaction_begin();
	tables = tables_known(job);
	transaction_commit();
	foreach(cell, tables)
		settle_table(lfirst(cell));
}

static void
check_column_names(const RowSchema *schema)
{
	if (schema->ncolumns == 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN), errmsg("the source has no columns"),
				errhint("Select at least one."));

	for (int i = 0; i < schema->ncolumns; i++)
	{
		const char *name = schema->columns[i].name;

		if (name[0] == '\0')
			ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_DEFINITION),
					errmsg("column %d of the source has no name", i + 1),
					errhint("Name it with AS in the query."));
		if (row_find_column(schema, name) != i)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("the source has two columns named \"%s\"", name),
					errhint("Rename one with AS in the query, or leave it out."));
	}
}

RowSchema *
runner_describe(Source *source)
{
	RowSchema *schema = source->ops->describe(source);

	check_column_names(schema);
	if (source->spec->key != NIL)
		row_set_key(schema, source->spec->key);
	if (source->spec->replication.column != NULL)
		row_require_column(schema, source->spec->replication.column, "source.replication.column");
	return schema;
}

/* Sinks share a read unless one has fallen behind, or was added later. */
static void
read_for_all(const Pass *pass, const RowSchema *schema, List *deliveries)
{
	ListCell *cell;

	foreach(cell, deliveries)
	{
		Delivery *first = lfirst(cell);
		List *together = NIL;
		ListCell *other;

		if (first->was_read)
			continue;
		for_each_from(other, deliveries, foreach_current_index(cell))
		{
			if (bookmark_equal(&first->state.bookmark,
							   &((Delivery *) lfirst(other))->state.bookmark))
				together = lappend(together, lfirst(other));
		}
		fanout_read(pass->source, schema, together, pass->until);
	}
}

/* A run between two services holds no snapshot, so it never holds back vacuum. */
static bool
touches_local_tables(const Pass *pass)
{
	ListCell *cell;

	foreach(cell, pass->routes)
	{
		if (((Route *) lfirst(cell))->is_local)
			return true;
	}
	return pass->source->spec->server == NULL;
}

static void
finish_reading(Source *source)
{
	if (source->ops->finish != NULL)
		source->ops->finish(source);
}

/*
 * Most tables of a large or frequent job are idle in any one run, and their sinks need not open.
 * But without a feed it takes a scan to know that, which costs more than opening a local target.
 */
static bool
skip_if_idle(Pass *pass)
{
	bool is_cdc = pass->source->spec->replication.type == REPLICATION_CDC;
	List *nexts = NIL;
	ListCell *route;
	ListCell *next;

	/* Secondary sinks must end where the primaries do, to share the next read with them. */
	if (pass->source->ops->skip == NULL || pass->fill != NULL || pass->until != NULL)
		return false;
	foreach(route, pass->routes)
	{
		Bookmark *bookmark = palloc(sizeof(Bookmark));
		RouteState state = bookmark_load(lfirst(route));

		*bookmark = state.bookmark;
		if (step_is_unfinished(bookmark) || state.redefined ||
			(current_run.is_retry && state.has_letters) ||
			(!is_cdc && !((Route *) lfirst(route))->is_remote) ||
			!pass->source->ops->skip(pass->source, bookmark))
			return false;
		nexts = lappend(nexts, bookmark);
	}
	forboth(route, pass->routes, next, nexts)
		bookmark_store(lfirst(route), lfirst(next), false);
	finish_reading(pass->source);
	return true;
}

static void
deliver(Pass *pass, const RowSchema *schema)
{
	List *readers;
	ListCell *cell;

	foreach(cell, pass->routes)
		pass->deliveries = lappend(pass->deliveries, delivery_open(lfirst(cell), schema));

	readers = list_copy(pass->deliveries);
	if (pass->fill != NULL)
		readers =
			lappend(readers, spool_delivery(pass->fill, schema,
											&((Delivery *) linitial(readers))->state.bookmark));
	if (pass->source->spec->uris == NIL)
		read_for_all(pass, schema, readers);
	finish_reading(pass->source);
	pass->is_pending = pass->may_overlap && overlap_send_off(pass->deliveries);
	foreach(cell, pass->is_pending ? NIL : pass->deliveries)
		delivery_prepare(lfirst(cell));
}

/* Ends the transaction that the caller has begun. */
static void
run_pass(Pass *pass)
{
	bool local = touches_local_tables(pass);
	RowSchema *schema;
	ListCell *cell;

	if (local)
		PushActiveSnapshot(GetTransactionSnapshot());
	schema = runner_describe(pass->source);
	if (!skip_if_idle(pass))
		deliver(pass, schema);
	if (local)
		PopActiveSnapshot();
	progress_set_phase(PHASE_COMMITTING);
	delivery_end_transaction(((Route *) linitial(pass->routes))->table, pass->deliveries);

	foreach(cell, pass->is_pending ? NIL : pass->deliveries)
	{
		const Delivery *delivery = lfirst(cell);

		delivery_commit(delivery);
		pass->has_more |= step_is_unfinished(&delivery->intent.next);
	}
}

static void
run_secondary(void *argument)
{
	Pass *pass = argument;
	Route *route = linitial(pass->routes);

	delivery_settle_earlier(route);
	transaction_begin();
	pass->source = pass->fill != NULL ? spool_source_for(pass->fill, route) : NULL;
	pass->fill = NULL;
	if (pass->source == NULL)
		pass->source = route->table->source;
	run_pass(pass);
}

static void
warn(const ErrorData *error, const char *kind, const char *name)
{
	ereport(WARNING, errcode(error->sqlerrcode),
			errmsg("%s \"%s\" failed: %s", kind, name, error->message),
			error->detail != NULL ? errdetail("%s", error->detail) : 0,
			error->hint != NULL ? errhint("%s", error->hint) : 0);
}

static void
try_secondary(TableRun *run, Route *route, const Pass *primaries)
{
	const Delivery *first = primaries->deliveries != NIL ? linitial(primaries->deliveries) : NULL;
	Pass pass = {
		.routes = list_make1(route),
		.fill = primaries->fill,
		.until =
			first != NULL && !step_is_unfinished(&first->intent.next) ? &first->intent.next : NULL,
	};
	ErrorData *error = transaction_try(run_secondary, &pass);
	MemoryContext caller;

	if (error == NULL)
	{
		run->has_more |= pass.has_more;
		return;
	}
	history_note_secondary_failure(route->sink->target, error);
	standing_note_secondary_failure(route->sink->target, error);
	warn(error, "secondary sink", route->sink->target);
	caller = MemoryContextSwitchTo(run->context);
	run->failed_targets = lappend(run->failed_targets, pstrdup(route->sink->target));
	MemoryContextSwitchTo(caller);
}

static void
advance_epoch(void)
{
	current_run.epoch = Max(current_run.epoch + 1, (GetCurrentTimestamp() - SetEpochTimestamp()));
}

static JobTable *
table_for_next_step(const JobTable *table)
{
	JobTable *again;

	advance_epoch();
	transaction_begin();
	job_check_runs_as_owner(table->job);
	again = tables_define_again(table);
	transaction_commit();
	return again;
}

/* Returns the deliveries that are left pending. */
static List *
deliver_step(TableRun *run)
{
	JobTable *table = run->has_more ? table_for_next_step(run->turn->table) : run->turn->table;
	Pass primaries = {table->source, table_routes(table, false)};
	List *secondaries = NIL;
	const SourceSpec *spec = table->source->spec;
	ListCell *cell;

	foreach(cell, table_routes(table, true))
	{
		if (!text_is_among(((Route *) lfirst(cell))->sink->target, run->failed_targets))
			secondaries = lappend(secondaries, lfirst(cell));
	}

	/*
	 * A feed has set its changes aside already, a retry reads other keys for each sink, and workers
	 * cannot add to a spool.
	 */
	if (secondaries != NIL && spec->uris == NIL && spec->replication.type != REPLICATION_CDC &&
		!current_run.is_retry && (table->defined_by->parallel <= 1 || spec->server != NULL))
		primaries.fill = spool_create(table->source);

	primaries.may_overlap = table->is_listed && table_routes(table, true) == NIL;

	/* A cdc round has begun with this. */
	foreach(cell, spec->replication.type == REPLICATION_CDC ? NIL : primaries.routes)
		delivery_settle_earlier(lfirst(cell));
	transaction_begin();
	run_pass(&primaries);
	run->has_more = primaries.has_more;
	foreach(cell, secondaries)
		try_secondary(run, lfirst(cell), &primaries);
	return primaries.is_pending ? primaries.deliveries : NIL;
}

/* What is left pending outlives the attempt. */
static void
run_step(void *argument)
{
	TableRun *run = argument;
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet table", ALLOCSET_DEFAULT_SIZES);

	MemoryContextSwitchTo(context);
	run->turn->deliveries = deliver_step(run);
	if (run->turn->deliveries == NIL)
		return;
	MemoryContextSetParent(context, run->context);
	run->turn->context = context;
}

static ErrorData *
try_step(TableRun *run)
{
	ErrorData *error;

	current_run.parallel = run->turn->table->defined_by->parallel;
	current_run.asks_restart = false;
	error = transaction_try(run_step, run);
	if (error == NULL || !current_run.asks_restart)
		return error;
	ereport(NOTICE, errmsg("%s, so the read starts again from its last commit", error->message),
			error->detail != NULL ? errdetail("%s", error->detail) : 0);
	run->has_more = true;
	return NULL;
}

/* The copy of a cdc job goes on in the next round, so that the stream is consumed meanwhile. */
static Turn *
run_table(JobTable *table)
{
	Turn *turn = palloc(sizeof(Turn));
	TableRun run = {turn, CurrentMemoryContext};
	int64 written = run_totals.rows_written;

	*turn = (Turn){table, table->error};
	if (turn->error != NULL)
		return turn;
	do
		turn->error = try_step(&run);
	while (turn->error == NULL && run.has_more &&
		   table->source->spec->replication.type != REPLICATION_CDC);
	if (turn->error == NULL && run.has_more)
		current_run.is_copying = current_run.is_behind = true;
	turn->rows_written = run_totals.rows_written - written;
	return turn;
}

/* A table that later takes a dropped one's name has other rows, so it must start afresh. */
static void
let_go(void *argument)
{
	const JobTable *table = argument;

	settle_table(table);
	transaction_begin();
	bookmark_delete(table->job, table->name);
	transaction_commit();
}

void
runner_warn_no_tables(const Job *job)
{
	ereport(WARNING, errmsg("no table matches the \"tables\" of job \"%s\"", job->name),
			errhint("In a pattern such as \"sales.*\", * stands for any text."));
}

List *
runner_list_tables(const Job *job)
{
	List *tables;
	List *gone;
	List *unfinished;
	ListCell *cell;

	progress_set_phase(PHASE_STARTING);
	advance_epoch();
	transaction_begin();
	job_check_runs_as_owner(job->name);
	tables = tables_current(job, &gone);
	unfinished = gone != NIL ? bookmark_source_tables(job, false) : NIL;
	transaction_commit();
	standing_begin_round(tables);
	foreach(cell, gone)
	{
		JobTable *table = lfirst(cell);
		ErrorData *error =
			text_is_among(table->name, unfinished) ? transaction_try(let_go, table) : NULL;

		if (error != NULL)
			warn(error, "the last commit of dropped table", table->name);
	}
	if (tables == NIL)
		runner_warn_no_tables(job);
	return tables;
}

/* Returns `failed` with the turns that have failed added. */
static List *
end_turns(List *turns, List *failed)
{
	ListCell *cell;

	overlap_finish(turns);
	foreach(cell, turns)
	{
		Turn *turn = lfirst(cell);

		standing_end_table(turn->error);
		if (turn->error == NULL && turn->table->is_listed)
			history_note_table_rows(turn->table->name, turn->rows_written);
		if (turn->error == NULL)
			continue;
		if (!turn->table->is_listed)
			ReThrowError(turn->error);
		history_note_table_failure(turn->table->name, turn->error);
		if (failed != NIL)
			warn(turn->error, "table", turn->table->name);
		failed = lappend(failed, turn);
	}
	list_free(turns);
	return failed;
}

void
runner_run_tables(List *tables)
{
	List *turns = NIL;
	List *failed = NIL;
	Turn *first;
	ListCell *cell;

	foreach(cell, tables)
	{
		JobTable *table = lfirst(cell);
		const ListCell *next = lnext(tables, cell);

		progress_set_table(table->name, foreach_current_index(cell), list_length(tables));
		turns = lappend(turns, run_table(table));
		if (next != NULL && overlap_may_go_on(turns, lfirst(next)))
			continue;
		failed = end_turns(turns, failed);
		turns = NIL;
	}
	transaction_flush();
	progress_set_table(NULL, list_length(tables), list_length(tables));
	if (failed == NIL)
		return;
	first = linitial(failed);
	first->error->message =
		psprintf("%d of %d tables failed; the first, \"%s\": %s", list_length(failed),
				 list_length(tables), first->table->name, first->error->message);
	ReThrowError(first->error);
}
