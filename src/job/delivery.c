/*
 * delivery.c
 *		A route's part in a run: opening its sink, and committing its rows with its bookmark.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/text.h"
#include "job/delivery.h"
#include "job/letter_store.h"
#include "job/outlet.h"
#include "job/transaction.h"
#include "row/changes.h"
#include "job/progress.h"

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

RowSchema *
delivery_shape(Route *route, const RowSchema *source_schema)
{
	RowSchema *schema = row_schema_copy(source_schema);
	ListCell *cell;

	foreach(cell, route->column_rules)
		apply_column_rule(schema, lfirst(cell));
	route->sink->mode = route_mode(route, source_schema->nkeys > 0);
	return schema;
}

/* A read from no bookmark brings every row, and so every letter that is still due. */
static void
open_letters(Delivery *delivery, const RowSchema *source_schema)
{
	Sink *sink = delivery->route->sink;
	int limit = delivery->route->table->max_dead_letters;

	delivery->only_retries = current_run.is_retry && sink->is_full && sink->mode == MODE_APPEND;
	if (limit == 0 && !delivery->state.has_letters)
		return;
	delivery->lettered = outlet_wanted_columns(delivery, source_schema);
	delivery->letters = letters_create(delivery->lettered, sink->target, limit);
	sink->letters = limit > 0 ? delivery->letters : NULL;
	if (bookmark_is_empty(&delivery->state.bookmark) && !delivery->only_retries)
		letters_start_over(delivery->letters, !sink->is_full || sink->mode == MODE_UPSERT ||
												  sink->mode == MODE_CHANGES);
	else if (delivery->state.has_letters && sink->part == NULL)
		letter_store_load(delivery->route, delivery->letters);
}

static void
save_letters(Delivery *delivery)
{
	LetterChanges changes = letters_finish(delivery->letters);

	delivery->rows -= changes.refused;
	delivery->dead_letters = changes.written;
	if (changes.json != NULL && (changes.written > 0 || delivery->state.has_letters))
		letter_store_save(delivery->route, changes.json, delivery->intent.text != NULL);
}

static void
report_letters(const Delivery *delivery)
{
	run_totals.dead_letters += delivery->dead_letters;
	ereport(WARNING,
			errmsg_plural("%lld row for \"%s\" became a dead letter",
						  "%lld rows for \"%s\" became dead letters", delivery->dead_letters,
						  (long long) delivery->dead_letters, delivery->route->sink->target),
			errhint("See rivet.dead_letters.  After a repair, call rivet_retry(%s).",
					quote_literal_cstr(delivery->route->table->job)));
}

Delivery *
delivery_open_at(Route *route, const RowSchema *source_schema, const RouteState *state)
{
	Delivery *delivery = palloc0(sizeof(Delivery));
	Sink *sink = route->sink;

	progress_set_phase(PHASE_OPENING);
	delivery->route = route;
	delivery->state = *state;
	delivery->schema = delivery_shape(route, source_schema);
	if (sink->mode == MODE_CHANGES)
		delivery->schema = changes_schema(delivery->schema);
	sink->is_full = route->table->source->spec->replication.type == REPLICATION_FULL;
	sink->resuming = !bookmark_is_empty(&delivery->state.bookmark) && !delivery->state.set_by_hand;
	sink->memo = delivery->state.memo;
	sink->ops->open(sink, delivery->schema);
	open_letters(delivery, source_schema);
	return delivery;
}

Delivery *
delivery_open(Route *route, const RowSchema *source_schema)
{
	RouteState state = bookmark_load(route);

	return delivery_open_at(route, source_schema, &state);
}

void
delivery_prepare(Delivery *delivery)
{
	Sink *sink = delivery->route->sink;

	delivery->intent.text = sink->ops->prepare(sink);
	if (delivery->intent.text != NULL)
		intent_store(delivery->route, &delivery->intent);
	else if (delivery->state.set_by_hand || delivery->state.redefined ||
			 !bookmark_equal(&delivery->state.bookmark, &delivery->intent.next))
		bookmark_store(delivery->route, &delivery->intent.next, false);

	if (delivery->letters != NULL)
		save_letters(delivery);
	if (!text_equal(sink->memo, delivery->state.memo))
		bookmark_store_memo(delivery->route);
}

void
delivery_end_transaction(const JobTable *table, List *deliveries)
{
	bool has_intent = false;
	ListCell *cell;

	foreach(cell, deliveries)
		has_intent |= ((Delivery *) lfirst(cell))->intent.text != NULL;
	if (table->is_listed && !has_intent)
		transaction_commit_lazily();
	else
		transaction_commit();
}

/* Returns why the commit failed for good, or NULL.  An unknown outcome keeps the intent. */
static ErrorData *
settle(const Route *route, const Intent *intent)
{
	ErrorData *failure = NULL;

	transaction_begin();
	if (route->sink->ops->commit(route->sink, intent->text, &failure))
	{
		bookmark_store(route, &intent->next, false);
		letter_store_settle(route);
	}
	intent_delete(route);
	delivery_end_transaction(route->table, NIL);
	return failure;
}

void
delivery_settle_earlier(const Route *route)
{
	Intent *intent;
	ErrorData *failure;

	if (route->sink->ops->commit == NULL)
		return;
	transaction_begin();
	intent = intent_load(route);
	transaction_commit();

	if (intent == NULL)
		return;
	progress_set_phase(PHASE_SETTLING);
	failure = settle(route, intent);
	transaction_flush();
	if (failure != NULL)
		ereport(NOTICE,
				errmsg("an earlier run's commit to \"%s\" failed, so its rows will be read again",
					   route->sink->target),
				errdetail("%s", failure->message));
}

void
delivery_commit(const Delivery *delivery)
{
	int64 landed_before = run_totals.rows_landed;
	ErrorData *failure =
		delivery->intent.text != NULL ? settle(delivery->route, &delivery->intent) : NULL;

	if (failure != NULL)
		ThrowErrorData(failure);
	run_totals.rows_written += delivery->rows;
	if (delivery->dead_letters > 0)
		report_letters(delivery);

	/* Only the service has seen the rows of a source's files.  Its sinks share one read. */
	if (delivery->route->sink->uris != NIL)
	{
		run_totals.rows_read = run_totals.rows_landed - landed_before;
		run_totals.rows_written += run_totals.rows_read;
	}
}
