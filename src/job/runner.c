/*
 * runner.c
 *		Moving a job's rows: its primary sinks together, and then each secondary one by itself.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "job/fanout.h"
#include "job/history.h"
#include "job/runner.h"
#include "job/spool.h"
#include "job/transaction.h"

/* One transaction's worth: a source, and the sinks that commit or fail together. */
typedef struct Pass
{
	Source *source;
	List *routes;
	Spool *fill;		   /* or NULL */
	const Bookmark *until; /* see ReadRequest */
	List *deliveries;
} Pass;

void
runner_settle(Job *job)
{
	ListCell *table;
	ListCell *route;

	foreach(table, job->tables)
	{
		foreach(route, ((JobTable *) lfirst(table))->routes)
			delivery_settle_earlier(lfirst(route));
	}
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

static RowSchema *
describe(Source *source)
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

/* Ends the transaction that the caller has begun. */
static void
run_pass(Pass *pass)
{
	bool local = touches_local_tables(pass);
	RowSchema *schema;
	List *readers;
	ListCell *cell;

	if (local)
		PushActiveSnapshot(GetTransactionSnapshot());
	schema = describe(pass->source);
	foreach(cell, pass->routes)
		pass->deliveries = lappend(pass->deliveries, delivery_open(lfirst(cell), schema));

	readers = list_copy(pass->deliveries);
	if (pass->fill != NULL)
		readers =
			lappend(readers, spool_delivery(pass->fill, schema,
											&((Delivery *) linitial(readers))->state.bookmark));
	if (pass->source->spec->uris == NIL)
		read_for_all(pass, schema, readers);
	if (pass->source->ops->finish != NULL)
		pass->source->ops->finish(pass->source);
	foreach(cell, pass->deliveries)
		delivery_prepare(lfirst(cell));

	if (local)
		PopActiveSnapshot();
	transaction_commit();
	foreach(cell, pass->deliveries)
		delivery_commit(lfirst(cell));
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
try_secondary(Route *route, const Pass *primaries)
{
	Pass pass = {
		.routes = list_make1(route),
		.fill = primaries->fill,
		.until = &((Delivery *) linitial(primaries->deliveries))->intent.next,
	};
	ErrorData *error = transaction_try(run_secondary, &pass);

	if (error == NULL)
		return;
	history_note_secondary_failure(route->sink->target, error);
	ereport(WARNING, errcode(error->sqlerrcode),
			errmsg("secondary sink \"%s\" failed: %s", route->sink->target, error->message),
			error->detail != NULL ? errdetail("%s", error->detail) : 0,
			error->hint != NULL ? errhint("%s", error->hint) : 0);
}

static void
run_table(JobTable *table)
{
	Pass primaries = {table->source};
	List *secondaries = NIL;
	ListCell *cell;

	foreach(cell, table->routes)
	{
		Route *route = lfirst(cell);

		if (route->is_secondary)
			secondaries = lappend(secondaries, route);
		else
			primaries.routes = lappend(primaries.routes, route);
	}
	if (secondaries != NIL && table->source->spec->uris == NIL)
		primaries.fill = spool_create(table->source);

	foreach(cell, primaries.routes)
		delivery_settle_earlier(lfirst(cell));
	transaction_begin();
	run_pass(&primaries);
	foreach(cell, secondaries)
		try_secondary(lfirst(cell), &primaries);
}

void
runner_run(Job *job)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet table", ALLOCSET_DEFAULT_SIZES);
	ListCell *cell;

	foreach(cell, job->tables)
	{
		MemoryContext previous = MemoryContextSwitchTo(context);

		run_table(lfirst(cell));
		MemoryContextSwitchTo(previous);
		MemoryContextReset(context);
	}
}
