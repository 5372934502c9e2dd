/*
 * verify.c
 *		rivet_verify: whether each target of a job equals its source, and if not, why that may be.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "base/text.h"
#include "job/catalog.h"
#include "job/delivery.h"
#include "job/ranges.h"
#include "job/report.h"
#include "job/runner.h"
#include "job/tables.h"
#include "job/transaction.h"
#include "row/step.h"

PG_FUNCTION_INFO_V1(rivet_verify);
pg_noreturn extern PGDLLEXPORT void rivet_verify_main(Datum segment_handle);

typedef struct Verdict
{
	Route *route;
	const char *status;
	int64 rows[ENDS]; /* -1 if unknown */
	StringInfo detail;

	const Pairing *pairing;
	List *ranges;
} Verdict;

static void
note(Verdict *verdict, const char *sentence)
{
	if (sentence != NULL)
		appendStringInfo(verdict->detail, "%s%s", verdict->detail->len > 0 ? "  " : "", sentence);
}

static void
note_columns(Verdict *verdict, List *names, const char *before, const char *after)
{
	if (names != NIL)
		note(verdict, psprintf("%s column%s %s%s", before, list_length(names) > 1 ? "s" : "",
							   text_quote_list(names, "and"), after));
}

static void
note_history(Verdict *verdict)
{
	const Route *route = verdict->route;
	char **history = catalog_first(catalog_query(
		"SELECT (SELECT date_trunc('second', max(started_at)) FROM rivet.runs "
		"WHERE job = $1 AND status = 'succeeded'), (SELECT nullif(count(*), 0) "
		"FROM rivet.dead_letters WHERE job = $1 AND source_table = $2 AND target = $3)",
		route->table->job, route->table->name, route->sink->target));

	note(verdict, history[0] == NULL
					  ? "No run of the job is known to have succeeded."
					  : psprintf("The source may have changed since the last successful run, at "
								 "%s: run the job, and verify again.",
								 history[0]));
	if (history[1] != NULL)
		note(verdict, psprintf("Rows that are in rivet.dead_letters instead: %s.", history[1]));
}

/* What can make a difference though every run has done right. */
static void
note_causes(Verdict *verdict)
{
	const Route *route = verdict->route;
	const Replication *replication = &route->table->source->spec->replication;
	bool is_incremental = replication->type == REPLICATION_INCREMENTAL;
	RouteState state = bookmark_load(route);

	note_history(verdict);
	if (route->sink->mode == MODE_APPEND)
		note(verdict, "In mode \"append\" the target rightly keeps rows that the source has since "
					  "changed or deleted, and those that were sent again.");
	else if (is_incremental || (route->sink->mode == MODE_UPSERT && !route->sink->has_deletes))
		note(verdict, "This job does not delete from the target what the source has lost.");
	if (replication->initial_value != NULL)
		note(verdict,
			 "The source's rows count only past \"initial_value\", and all of the target's.");
	if (step_is_unfinished(&state.bookmark))
		note(verdict, "The backfill is not finished.");
	if (state.set_by_hand)
		note(verdict, "The bookmark was set by hand.");
}

static void
compare_content(Verdict *verdict, const Side *source, const Side *target, const RowSchema *schema)
{
	const Pairing *pairing = pairing_plan(source, target, schema, verdict->route->sink);
	KeyRange *all = ranges_compare_all(pairing);
	bool is_split = schema->nkeys == 0 && list_length(pairing->groups[END_SOURCE]) > 1;

	verdict->pairing = pairing;
	memcpy(verdict->rows, all->rows, sizeof(verdict->rows));
	verdict->status = all->differs || pairing->missing != NIL ? "differs"
					  : pairing->left_out != NIL || is_split  ? "partial"
															  : "match";
	note_columns(verdict, pairing->missing, "The target lacks", ".");
	note_columns(verdict, pairing->left_out, "The checksum leaves out",
				 ", whose values the two ends cannot write alike.");
	if (is_split)
		note(verdict,
			 "The columns were compared in several groups, which only a \"key\" ties together.");

	if (all->differs && pairing->key_names == NIL)
		note(verdict, "There is no key by which to name ranges.");
	else if (all->differs)
		verdict->ranges = ranges_narrow(pairing, all);
}

static void
compare_counts(Verdict *verdict, const Side *source, const Side *target)
{
	verdict->rows[END_SOURCE] = ranges_count(source);
	verdict->rows[END_TARGET] = target->engine == SIDE_COUNTED ? target->rows : -1;
	verdict->status =
		verdict->rows[END_SOURCE] == verdict->rows[END_TARGET] ? "partial" : "differs";
	note(verdict, target->engine == SIDE_MISSING ? "The target does not exist." : target->limit);
}

static void
compare(Verdict *verdict)
{
	Route *route = verdict->route;
	Source *source = route->table->source;
	RowSchema *schema = delivery_shape(route, runner_describe(source));
	const Side *target;
	const Side *side;
	bool is_local;

	route->sink->memo = bookmark_load(route).memo;
	target = route->sink->ops->inspect(route->sink);
	if (target->engine == SIDE_CLOSED)
	{
		note(verdict, target->limit);
		return;
	}

	/* Both ends are locked by now, so the snapshot is newer than any rewrite of them. */
	side = source->ops->inspect(source);
	is_local = side->engine == SIDE_LOCAL || target->engine == SIDE_LOCAL;
	if (is_local)
		PushActiveSnapshot(GetTransactionSnapshot());
	if (target->engine == SIDE_COUNTED || target->engine == SIDE_MISSING)
		compare_counts(verdict, side, target);
	else
		compare_content(verdict, side, target, schema);
	if (is_local)
		PopActiveSnapshot();

	if (strcmp(verdict->status, "differs") == 0)
		note_causes(verdict);
}

static char *
count_text(int64 count)
{
	return count >= 0 ? catalog_int(count) : NULL;
}

static char *
range_detail(const Pairing *pairing, const KeyRange *range)
{
	int64 surplus = range->rows[END_TARGET] - range->rows[END_SOURCE];
	LogicalKind kind = ((Term *) linitial(pairing->keys[END_SOURCE]))->plan->type->kind;

	return psprintf("%s %s%s: %s.", range->is_nulls ? "Rows with NULL in" : "By",
					text_quote_list(pairing->key_names, "and"),
					range->is_nulls || checksum_key_is_whole(kind) ? "" : ", in byte order",
					surplus == 0  ? "the values differ"
					: surplus > 0 ? "the target has more rows"
								  : "the target has fewer rows");
}

static void
verify_route(void *argument)
{
	Route *route = argument;
	Verdict verdict = {route, "unchecked", {-1, -1}, makeStringInfo()};
	ListCell *cell;

	transaction_begin();
	if (route->table->source->ops->inspect != NULL)
		compare(&verdict);
	else
		note(&verdict, "The source is files that only BigQuery reads.");

	report_row(route->table->name, route->sink->target, verdict.status,
			   count_text(verdict.rows[END_SOURCE]), count_text(verdict.rows[END_TARGET]), NULL,
			   NULL, verdict.detail->len > 0 ? verdict.detail->data : NULL);
	foreach(cell, verdict.ranges)
	{
		const KeyRange *range = lfirst(cell);

		report_row(route->table->name, route->sink->target, "range",
				   count_text(range->rows[END_SOURCE]), count_text(range->rows[END_TARGET]),
				   ranges_describe_key(verdict.pairing, range->from),
				   ranges_describe_key(verdict.pairing, range->before),
				   range_detail(verdict.pairing, range));
	}
	transaction_commit();
}

static void
report_failure(const JobTable *table, const char *target, const ErrorData *error)
{
	Verdict verdict = {.detail = makeStringInfo()};

	note(&verdict, psprintf("%s.", error->message));
	note(&verdict, error->detail);
	note(&verdict, error->hint);
	report_row(table->name, target, "failed", NULL, NULL, NULL, NULL, verdict.detail->data);
}

static void
verify_table(const JobTable *table)
{
	ListCell *cell;

	if (table->error != NULL)
	{
		report_failure(table, NULL, table->error);
		return;
	}
	foreach(cell, table->routes)
	{
		Route *route = lfirst(cell);
		ErrorData *error = transaction_try(verify_route, route);

		if (error != NULL)
			report_failure(table, route->sink->target, error);
	}
}

static void
verify_job(Job *job, const char *source_table)
{
	List *tables;
	List *gone;
	ListCell *cell;

	transaction_begin();
	job_define(job);
	tables = source_table != NULL ? list_make1(tables_find(job, source_table))
								  : tables_current(job, &gone);
	transaction_commit();

	if (tables == NIL)
		report_row(NULL, NULL, "unchecked", NULL, NULL, NULL, NULL, "No table matches \"tables\".");
	foreach(cell, tables)
		verify_table(lfirst(cell));
}

void
rivet_verify_main(Datum segment_handle)
{
	report_serve(segment_handle, "verify", verify_job);
}

Datum
rivet_verify(PG_FUNCTION_ARGS)
{
	return report_call(fcinfo, "rivet_verify_main",
					   PG_ARGISNULL(1) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(1)));
}
