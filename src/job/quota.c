/*
 * quota.c
 *		Whether a job's schedule fits the daily quotas of its sinks.
 */
#include "postgres.h"

#include "commands/extension.h"
#include "datatype/timestamp.h"

#include "base/finding.h"
#include "job/catalog.h"
#include "job/quota.h"

/* How many of `size` values a field such as "0,10-40/5" names.  pg_cron has checked its form. */
static int
count_field(char *field, int size)
{
	Bitmapset *values = NULL;

	while (field != NULL)
	{
		char *at = strsep(&field, ",");
		bool is_all = *at == '*';
		long first = is_all ? 0 : strtol(at, &at, 10);
		long last = is_all ? size - 1 : *at == '-' ? strtol(at + 1, &at, 10) : first;
		const char *slash = strchr(at, '/');
		long step = slash != NULL ? strtol(slash + 1, NULL, 10) : 1;

		for (long value = Max(first, 0); value <= last && value < size;
			 value += Min(Max(step, 1), size))
			values = bms_add_member(values, (int) value);
	}
	return bms_num_members(values);
}

/* On a day on which it runs at all.  The second field is NULL for "@daily" and the like. */
static int64
count_cron_runs(char *first, char *second)
{
	if (second == NULL)
		return pg_strcasecmp(first, "@hourly") == 0 ? HOURS_PER_DAY : 1;
	if (pg_strncasecmp(second, "second", strlen("second")) == 0)
		return SECS_PER_DAY / Max(strtol(first, NULL, 10), 1);
	return (int64) count_field(first, MINS_PER_HOUR) * count_field(second, HOURS_PER_DAY);
}

/* Whoever scheduled an entry, it uses the quota.  Only the number of its runs is shown. */
static List *
cron_entries(const Job *job)
{
	if (!OidIsValid(get_extension_oid("pg_cron", true)))
		return NIL;
	return catalog_query(
		"SELECT field[1], field[2] FROM cron.job, regexp_match(schedule, '(\\S+)\\s*(\\S+)?') "
		"field "
		"WHERE active AND database = current_database() AND command ~* 'rivet_(run|start)' "
		"AND strpos(command, '''' || replace($1, '''', '''''') || '''') > 0",
		job->name);
}

static int64
count_daily_runs(const Job *job)
{
	int64 runs = job->every > 0 ? (USECS_PER_DAY + job->every - 1) / job->every : 0;
	ListCell *cell;

	foreach(cell, cron_entries(job))
		runs += count_cron_runs(((char **) lfirst(cell))[0], ((char **) lfirst(cell))[1]);
	return runs;
}

void
quota_check(const Job *job, List *tables)
{
	int64 runs = count_daily_runs(job);
	const SinkQuota *quota = NULL;
	int targets = 0;
	int allowed;
	ListCell *table;
	ListCell *route;

	foreach(table, tables)
	{
		foreach(route, ((JobTable *) lfirst(table))->routes)
		{
			const SinkQuota *own = ((Route *) lfirst(route))->sink->ops->quota;

			targets += own != NULL;
			quota = own != NULL ? own : quota;
		}
	}
	allowed = quota != NULL ? Min(quota->per_target, quota->in_all / targets) : 0;
	if (quota != NULL && runs > allowed)
		finding_warn(
			"schedule",
			psprintf(
				"The job runs %lld times a day.  If each run has rows, %s is used up after %d.",
				(long long) runs, quota->name, allowed),
			psprintf("Leave at least %d seconds between runs, or %s.",
					 SECS_PER_DAY / Max(allowed, 1) + 1, quota->alternative));
	else if (runs > 0)
		finding_ok("schedule", "The job runs at most %lld time%s a day.", (long long) runs,
				   runs == 1 ? "" : "s");
}
