/*
 * pause.c
 *		Whether a job may run in this database.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/attempt.h"
#include "job/bookmark.h"
#include "job/catalog.h"
#include "job/pause.h"
#include "job/systems.h"
#include "job/tables.h"

#define THIS_HOME catalog_int((int64) GetSystemIdentifier()), catalog_int(MyDatabaseId)

/* Not by rivet.pauses, which each run's new process would take longer to plan. */
Pause
pause_of(const char *job)
{
	char **row =
		catalog_first(catalog_query("SELECT paused_at FROM rivet.homes WHERE job = $1 "
									"AND system_identifier = $2::bigint AND database = $3::oid",
									job, THIS_HOME));

	if (row == NULL)
		return PAUSE_RESTORED;
	return row[0] != NULL ? PAUSE_BY_HAND : PAUSE_NONE;
}

bool
pause_has_own_intent(const Job *job)
{
	return intent_exists(job) && pause_of(job->name) != PAUSE_RESTORED;
}

bool
pause_announce_skip(const char *job)
{
	Pause pause = pause_of(job);

	if (pause != PAUSE_NONE)
		ereport(NOTICE, errmsg("job \"%s\" is paused, so this run is skipped", job),
				pause == PAUSE_RESTORED ? errdetail("It was restored or copied from another "
													"database, and may write to the same targets.")
										: 0,
				errhint("To let it run: SELECT rivet_resume(%s);", quote_literal_cstr(job)));
	return pause != PAUSE_NONE;
}

static void
warn_of_retention(void *argument)
{
	Job *job = argument;

	job_define(job);
	if (job_is_cdc(job) && job->model->spec->server != NULL)
		ereport(
			WARNING,
			errmsg("the change stream of job \"%s\" keeps changes only for its retention period",
				   job->name),
			errdetail("After a longer pause the tables must be copied again."));
}

void
pause_impose(Job *job)
{
	catalog_query("UPDATE rivet.homes SET paused_at = now() WHERE job = $1 AND paused_at IS NULL",
				  job->name);
	systems_warn_feed_unread(job->name);

	/* Pausing must work even if the definition no longer does. */
	attempt_call(warn_of_retention, job);
}

/* A table of this database was dumped together with its bookmark, so only those agree for sure. */
static bool
has_outside_target(const Job *job)
{
	ListCell *table;
	ListCell *route;

	foreach(table, tables_known(job))
	{
		foreach(route, ((JobTable *) lfirst(table))->routes)
		{
			if (!((Route *) lfirst(route))->is_local)
				return true;
		}
	}
	return false;
}

void
pause_adopt(Job *job)
{
	const char *name = quote_literal_cstr(job->name);

	/* A slot of its name here was another job's, and has nothing to do with these bookmarks. */
	systems_release_feed(job->name);
	if (!bookmark_exists(job))
		return;

	job_define(job);
	if (job_is_cdc(job) && job->model->spec->server == NULL)
		ereport(WARNING, errmsg("job \"%s\" needs a reset before it can run", job->name),
				errdetail("A replication slot is not restored with its database."),
				errhint("Copy the tables again after: SELECT rivet_reset(%s);", name));
	else if (has_outside_target(job))
		ereport(
			WARNING, errmsg("job \"%s\" goes on from the bookmarks that were restored", job->name),
			errdetail(
				"If the original has run since, its targets have rows that would be sent again."),
			errhint(
				"In that case, empty them and copy everything again after: SELECT rivet_reset(%s);",
				name));
}

void
pause_lift(const char *job)
{
	catalog_query("INSERT INTO rivet.homes VALUES ($1, $2::bigint, $3::oid) ON CONFLICT (job) "
				  "DO UPDATE SET system_identifier = excluded.system_identifier, "
				  "database = excluded.database, paused_at = NULL",
				  job, THIS_HOME);
}
