/*
 * every.c
 *		A job's "every": what it says, and changing a job that the launcher runs.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/timestamp.h"
#include "utils/varlena.h"

#include "base/text.h"
#include "job/caller.h"
#include "job/catalog.h"
#include "job/every.h"
#include "job/launcher.h"
#include "job/locks.h"
#include "job/mailbox.h"

#define CRON_FIELDS 5
#define DIGITS "0123456789"
#define EVERY_HINT "Give \"continuous\", or an interval such as \"30s\" or \"1 hour\"."

/* "0 3 * * *", "0 3 1 1 0" or "@daily", but not the interval "@ 1 day". */
static bool
is_cron(const char *text)
{
	int fields = 1;

	if (strchr(text, '*') != NULL || (text[0] == '@' && isalpha((unsigned char) text[1])))
		return true;
	for (const char *at = text; *at != '\0'; at++)
		fields += at[0] == ' ' && at[1] != ' ';
	return fields >= CRON_FIELDS && text[strspn(text, DIGITS " ,-/")] == '\0';
}

int64
every_read(Config *options)
{
	const char *text = config_scalar(options, "every");
	int64 every;

	if (text == NULL)
		return 0;
	text = text_trim(text);
	if (pg_strcasecmp(text, "continuous") == 0)
		return EVERY_CONTINUOUS;
	if (is_cron(text))
		config_reject(options, "every", "It is a cron expression.",
					  "Give an interval such as \"5 minutes\".  For times of day, leave it out and "
					  "call rivet_run() from pg_cron.");
	if (strpbrk(text, DIGITS) == NULL)
		config_reject(options, "every", psprintf("\"%s\" is not an interval.", text), EVERY_HINT);

	every = config_duration(options, "every", 0);
	if (every < USECS_PER_SEC)
		config_reject(options, "every", "It is less than a second.", EVERY_HINT);
	return every;
}

int64
every_of(const Job *job)
{
	return every_read(config_parse(job->options, "options"));
}

static TimestampTz
moment(const char *unix_microseconds)
{
	return unix_microseconds != NULL ? strtoi64(unix_microseconds, NULL, 10) + SetEpochTimestamp()
									 : 0;
}

List *
every_list_jobs(void)
{
	List *rows = catalog_query(
		"SELECT job, owner::oid, options, (extract(epoch FROM created_at) * 1000000)::bigint, "
		"  (SELECT (extract(epoch FROM started_at) * 1000000)::bigint FROM "
		"    (SELECT * FROM rivet.runs r WHERE r.job = j.job ORDER BY number DESC LIMIT 1) last "
		"   WHERE status = 'succeeded') "
		"FROM rivet.jobs j WHERE strpos(lower(options::text), $1) > 0 "
		"  AND NOT paused ORDER BY created_at, job",
		"every");
	List *jobs = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		ScheduledJob *job = palloc0(sizeof(ScheduledJob));

		strlcpy(job->name, row[0], sizeof(job->name));
		job->owner = atooid(row[1]);
		job->every = every_of(&(Job){.options = row[2]});
		job->created_at = moment(row[3]);
		job->last_start = moment(row[4]);
		if (job->every != 0)
			jobs = lappend(jobs, job);
	}
	return jobs;
}

/* The libraries that are preloaded now must stay. */
pg_noreturn static void
report_no_launcher(void)
{
	StringInfoData others;
	List *libraries = NIL;
	ListCell *cell;

	initStringInfo(&others);
	SplitDirectoriesString(pstrdup(shared_preload_libraries_string), ',', &libraries);
	foreach(cell, superuser() ? libraries : NIL)
		appendStringInfo(&others, "%s, ", quote_literal_cstr(lfirst(cell)));
	if (libraries != NIL && !superuser())
		appendStringInfoString(&others, "<the present libraries>, ");

	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("\"options.every\" needs rivet in shared_preload_libraries"),
			errdetail("The launcher that starts such jobs is itself started with the server."),
			errhint("Run this, and then restart the server:\n"
					"ALTER SYSTEM SET shared_preload_libraries = %s'rivet';",
					others.data));
}

/* Of other databases, only those that are running can be counted. */
static int
count_other_continuous_jobs(const Job *job)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, every_list_jobs())
	{
		const ScheduledJob *other = lfirst(cell);

		count += other->every == EVERY_CONTINUOUS && strcmp(other->name, job->name) != 0;
	}
	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		const PGPROC *process = &ProcGlobal->allProcs[i];

		count += process->databaseId != MyDatabaseId && worker_is_continuous(process->pid);
	}
	return count;
}

void
every_check_can_run(const Job *job)
{
	if (job->every == 0)
		return;
	if (!mailbox_exists())
		report_no_launcher();
	caller_check_owner_can_connect(job);
	if (job->every == EVERY_CONTINUOUS)
		launcher_admits_continuous(job->name, count_other_continuous_jobs(job), ERROR);
}

static bool
is_scheduled(const Job *job)
{
	return mailbox_exists() && every_of(job) != 0;
}

void
every_announce(const Job *job)
{
	if (is_scheduled(job))
		mailbox_post_at_end(job->name);
}

void
every_hold_off(const Job *job)
{
	pid_t worker;

	if (!is_scheduled(job))
		return;
	mailbox_post_at_end(job->name);
	lock_bar_launches(job->name);

	worker = lock_job_holder(job->name);
	if (worker_is_launched(worker))
		worker_stop(worker);
}
