/*
 * runner.c
 *		Moving a job's rows, and committing them together with its bookmarks.
 *
 * A table takes one transaction in which its sinks open, write and prepare.  That transaction
 * stores, for each sink, either its new bookmark or its intent.  Each intent is then carried out
 * and replaced by its bookmark in a transaction of its own.  So wherever a run stops, the catalog
 * holds a bookmark whose rows are durable, and perhaps an intent that the next run can settle.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/text.h"
#include "job/fanout.h"
#include "job/runner.h"
#include "job/transaction.h"
#include "row/changes.h"

/* Returns why the commit failed for good, or NULL.  An unknown outcome keeps the intent. */
static ErrorData *
settle(const Route *route, const Intent *intent)
{
	ErrorData *failure = NULL;

	transaction_begin();
	if (route->sink->ops->commit(route->sink, intent->text, &failure))
		bookmark_store(route, &intent->next, false);
	intent_delete(route);
	transaction_commit();
	return failure;
}

static void
settle_earlier_intent(const Route *route)
{
	Intent *intent;
	ErrorData *failure;

	if (route->sink->ops->commit == NULL)
		return;
	transaction_begin();
	intent = intent_load(route);
	transaction_commit();

	failure = intent != NULL ? settle(route, intent) : NULL;
	if (failure != NULL)
		ereport(NOTICE,
				errmsg("an earlier run's commit to \"%s\" failed, so its rows will be read again",
					   route->sink->target),
				errdetail("%s", failure->message));
}

void
runner_settle(Job *job)
{
	ListCell *table;
	ListCell *route;

	foreach(table, job->tables)
	{
		foreach(route, ((JobTable *) lfirst(table))->routes)
			settle_earlier_intent(lfirst(route));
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

static void
apply_column_rule(RowSchema *schema, const ColumnRule *rule)
{
	int index = row_require_column(schema, rule->column, "sink.columns");
	RowColumn *column = &schema->columns[index];

	if (rule->null_if_invalid && row_is_key(schema, index))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("key column \"%s\" cannot have \"invalid\": \"null\"", column->name),
				errdetail("Different rows would get the same key."),
				errhint("Give the column a \"type\" that holds its values."));

	if (rule->name != NULL)
		column->target_name = rule->name;
	column->target_type = rule->type;
	column->null_if_invalid = rule->null_if_invalid;
	column->not_null &= !rule->null_if_invalid;
}

static Delivery *
open_delivery(Route *route, const RowSchema *source_schema)
{
	Delivery *delivery = palloc0(sizeof(Delivery));
	Sink *sink = route->sink;
	ListCell *cell;

	delivery->route = route;
	delivery->state = bookmark_load(route);
	delivery->schema = row_schema_copy(source_schema);
	foreach(cell, route->column_rules)
		apply_column_rule(delivery->schema, lfirst(cell));

	sink->mode = route_mode(route, source_schema->nkeys > 0);
	if (sink->mode == MODE_CHANGES)
		delivery->schema = changes_schema(delivery->schema);
	sink->is_full = route->table->source->spec->replication.type == REPLICATION_FULL;
	sink->resuming = !bookmark_is_empty(&delivery->state.bookmark) && !delivery->state.set_by_hand;
	sink->memo = delivery->state.memo;
	sink->ops->open(sink, delivery->schema);
	return delivery;
}

/* Sinks share a read unless one has fallen behind, or was added later. */
static void
read_for_all(Source *source, const RowSchema *schema, List *deliveries)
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
		fanout_read(source, schema, together);
	}
}

static void
prepare_delivery(Delivery *delivery)
{
	Sink *sink = delivery->route->sink;

	delivery->intent.text = sink->ops->prepare(sink);
	if (delivery->intent.text != NULL)
		intent_store(delivery->route, &delivery->intent);
	else if (delivery->state.set_by_hand ||
			 !bookmark_equal(&delivery->state.bookmark, &delivery->intent.next))
		bookmark_store(delivery->route, &delivery->intent.next, false);

	if (!text_equal(sink->memo, delivery->state.memo))
		bookmark_store_memo(delivery->route);
}

static void
commit_delivery(const Delivery *delivery)
{
	int64 landed_before = run_totals.rows_landed;
	ErrorData *failure =
		delivery->intent.text != NULL ? settle(delivery->route, &delivery->intent) : NULL;

	if (failure != NULL)
		ThrowErrorData(failure);
	run_totals.rows_written += delivery->rows;

	/* Only the service has seen the rows of a source's files.  Its sinks share one read. */
	if (delivery->route->sink->uris != NIL)
	{
		run_totals.rows_read = run_totals.rows_landed - landed_before;
		run_totals.rows_written += run_totals.rows_read;
	}
}

/* A run between two services holds no snapshot, so it never holds back vacuum. */
static bool
touches_local_tables(const JobTable *table)
{
	ListCell *cell;

	foreach(cell, table->routes)
	{
		if (((Route *) lfirst(cell))->is_local)
			return true;
	}
	return table->source->spec->server == NULL;
}

static void
run_table(JobTable *table)
{
	bool local = touches_local_tables(table);
	List *deliveries = NIL;
	RowSchema *schema;
	ListCell *cell;

	transaction_begin();
	if (local)
		PushActiveSnapshot(GetTransactionSnapshot());

	schema = describe(table->source);
	foreach(cell, table->routes)
		deliveries = lappend(deliveries, open_delivery(lfirst(cell), schema));
	if (table->source->spec->uris == NIL)
		read_for_all(table->source, schema, deliveries);
	if (table->source->ops->finish != NULL)
		table->source->ops->finish(table->source);
	foreach(cell, deliveries)
		prepare_delivery(lfirst(cell));

	if (local)
		PopActiveSnapshot();
	transaction_commit();

	foreach(cell, deliveries)
		commit_delivery(lfirst(cell));
}

void
runner_run(Job *job)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet table", ALLOCSET_DEFAULT_SIZES);
	ListCell *cell;

	runner_settle(job);
	foreach(cell, job->tables)
	{
		MemoryContext previous = MemoryContextSwitchTo(context);

		run_table(lfirst(cell));
		MemoryContextSwitchTo(previous);
		MemoryContextReset(context);
	}
}
