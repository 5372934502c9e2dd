/*
 * functions.c
 *		The SQL functions that define, run and steer jobs.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/builtins.h"

#include "base/text.h"
#include "job/anchor.h"
#include "job/arguments.h"
#include "job/bookmark.h"
#include "job/caller.h"
#include "job/every.h"
#include "job/letter_store.h"
#include "job/locks.h"
#include "job/pause.h"
#include "job/replace.h"
#include "job/systems.h"
#include "job/tables.h"
#include "row/cursor.h"

PG_FUNCTION_INFO_V1(rivet_create_job);
PG_FUNCTION_INFO_V1(rivet_drop_job);
PG_FUNCTION_INFO_V1(rivet_reset);
PG_FUNCTION_INFO_V1(rivet_discard_letters);
PG_FUNCTION_INFO_V1(rivet_set_bookmark);

/* The job, locked until the transaction ends, and with no commit of its own left open. */
static Job *
take_job(const char *name, const char *function, WorkerTask task)
{
	Job *job = job_require(name);

	PreventCommandIfReadOnly(function);
	every_hold_off(job);
	if (pause_has_own_intent(job))
		caller_run_worker(job, task, "");

	lock_job(name, false);
	job = job_require(name);
	if (pause_has_own_intent(job))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("a run of job \"%s\" has just left a commit open", name),
				errhint("Try again."));
	return job;
}

static bool
same_definition(const Job *a, const Job *b)
{
	return text_equal(a->source, b->source) && text_equal(a->sink, b->sink) &&
		   text_equal(a->options, b->options);
}

Datum
rivet_create_job(PG_FUNCTION_ARGS)
{
	Job job = {
		.name = argument_label(argument_text(fcinfo, 0, "name"), "job name", MAX_JOB_NAME_BYTES),
		.owner = GetUserId(),
		.source = argument_json(fcinfo, 1, "source"),
		.sink = argument_json(fcinfo, 2, "sink"),
		.options = PG_ARGISNULL(3) ? "{}" : argument_json(fcinfo, 3, "options"),
		.search_path = pstrdup(namespace_search_path),
	};
	bool replace = !PG_ARGISNULL(4) && PG_GETARG_BOOL(4);
	Job *stored;

	job_define(&job);
	anchor_spell_servers(&job);
	if (job_find(job.name) == NULL)
	{
		every_hold_off(&job);
		lock_job(job.name, false);
	}
	stored = job_find(job.name);

	every_check_can_run(&job);
	every_announce(&job);
	if (stored != NULL && same_definition(stored, &job))
		PG_RETURN_VOID();
	if (stored != NULL && !replace)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("job \"%s\" already exists with another definition", job.name),
				errhint("To change it, add replace => true."));
	if (stored != NULL)
		replace_carry_bookmarks(take_job(job.name, "rivet_create_job()", WORKER_SETTLE), &job);
	if (stored != NULL && (!job_is_cdc(&job) || job.model->spec->server != NULL))
		systems_release_feed(job.name);
	job_store(&job);
	if (stored == NULL)
		pause_lift(job.name);
	PG_RETURN_VOID();
}

Datum
rivet_drop_job(PG_FUNCTION_ARGS)
{
	Job *job = take_job(argument_text(fcinfo, 0, "name"), "rivet_drop_job()", WORKER_DISCARD);

	job_delete(job);
	systems_release_feed(job->name);
	PG_RETURN_VOID();
}

/* The job's tables, or only the one named. */
static List *
chosen_tables(Job *job, const char *name)
{
	job_define(job);
	if (name != NULL)
		return list_make1(tables_find(job, name));
	if (tables_have_patterns(job))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("job \"%s\" has a cursor for each table that its patterns match", job->name),
				errhint("Name one, with source_table => '...'."));
	return tables_known(job);
}

Datum
rivet_reset(PG_FUNCTION_ARGS)
{
	Job *job = take_job(argument_text(fcinfo, 0, "name"), "rivet_reset()", WORKER_DISCARD);
	char *table = argument_optional_text(fcinfo, 1);

	/* Resetting a whole job must work even if its definition no longer does. */
	if (table != NULL)
		job_define(job);
	bookmark_delete(job->name, table != NULL ? tables_find(job, table)->name : NULL);
	if (!bookmark_exists(job))
		systems_release_feed(job->name);
	PG_RETURN_VOID();
}

Datum
rivet_discard_letters(PG_FUNCTION_ARGS)
{
	Job *job = take_job(argument_text(fcinfo, 0, "name"), "rivet_discard_letters()", WORKER_SETTLE);
	char *table = argument_optional_text(fcinfo, 1);
	char *key = PG_ARGISNULL(2) ? NULL : argument_json(fcinfo, 2, "key");

	if (key != NULL && key[0] != '{')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"key\" is not a JSON object"),
				errhint("Write it as rivet.dead_letters does, such as {\"id\": \"5\"}."));
	if (table != NULL)
		job_define(job);
	PG_RETURN_INT64(
		letter_store_discard(job->name, table != NULL ? tables_find(job, table)->name : NULL, key));
}

static void
set_bookmarks(const JobTable *table, const char *value)
{
	ListCell *cell;

	if (table->error != NULL)
		ReThrowError(table->error);
	if (table->source->spec->replication.column == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("job \"%s\" has no cursor to move", table->job),
				table->is_listed ? errdetail("Table \"%s\" has none.", table->name) : 0,
				errhint("Only an incremental job with a \"column\" has one."));

	foreach(cell, table->routes)
	{
		Bookmark bookmark = bookmark_load(lfirst(cell)).bookmark;

		cursor_move_by_hand(table->source->spec, &bookmark, value);
		bookmark_store(lfirst(cell), &bookmark, true);
		intent_delete(lfirst(cell));
	}
}

Datum
rivet_set_bookmark(PG_FUNCTION_ARGS)
{
	char *value = argument_text(fcinfo, 1, "value");
	Job *job = take_job(argument_text(fcinfo, 0, "name"), "rivet_set_bookmark()", WORKER_DISCARD);
	ListCell *cell;

	foreach(cell, chosen_tables(job, argument_optional_text(fcinfo, 2)))
		set_bookmarks(lfirst(cell), value);
	PG_RETURN_VOID();
}
