/*
 * outcome.c
 *		How a run ended, as rivet_run() and rivet_wait() return it.
 *
 * Any session may wait for a run, so it goes by the history and by who holds the job's lock.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/text.h"
#include "job/caller.h"
#include "job/catalog.h"
#include "job/history.h"
#include "job/outcome.h"
#include "job/pause.h"
#include "job/watch.h"

/* The job's lock may pass to another run, so the row is read again now and then. */
#define RECHECK_MS 1000

typedef struct RunRecord
{
	const char *number;
	const char *run_id;
	const char *status;
	RunTotals totals;
	int64 duration;
	const char *sqlstate;
	char *error;
	bool is_latest;
} RunRecord;

static Datum
outcome_row(FunctionCallInfo fcinfo, const char *run_id, const char *status,
			const RunTotals *totals, int64 microseconds)
{
	Interval duration = {.time = microseconds};
	Datum values[] = {
		run_id != NULL ? CStringGetTextDatum(run_id) : (Datum) 0,
		CStringGetTextDatum(status),
		Int64GetDatum(totals->rows_read),
		Int64GetDatum(totals->rows_written),
		Int64GetDatum(totals->bytes),
		IntervalPGetDatum(&duration),
	};
	bool nulls[lengthof(values)] = {run_id == NULL};
	TupleDesc desc;

	get_call_result_type(fcinfo, NULL, &desc);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(desc), values, nulls));
}

Datum
outcome_succeeded(FunctionCallInfo fcinfo, const char *run_id, const RunTotals *totals,
				  int64 duration)
{
	return outcome_row(fcinfo, run_id, "succeeded", totals, duration);
}

Datum
outcome_skipped(FunctionCallInfo fcinfo, const char *run_id)
{
	return outcome_row(fcinfo, run_id, "skipped", &(RunTotals){0}, 0);
}

/* The latest that has this label and number, either of which may be NULL. */
static RunRecord *
find_run(const Job *job, const char *run_id, const char *number)
{
	char **row = catalog_first(catalog_query(
		"SELECT number, run_id, status, rows_read, rows_written, bytes, "
		"  coalesce(extract(epoch FROM duration) * 1000000, 0)::bigint, sqlstate, error, "
		"  number = (SELECT max(number) FROM rivet.history WHERE job = $1) "
		"FROM rivet.history WHERE job = $1 AND (run_id = $2 OR $2 IS NULL) "
		"  AND (number = $3::bigint OR $3 IS NULL) ORDER BY number DESC LIMIT 1",
		job->name, run_id, number));
	RunRecord *run;

	if (row == NULL)
		return NULL;
	run = palloc(sizeof(RunRecord));
	*run = (RunRecord){
		.number = row[0],
		.run_id = row[1],
		.status = row[2],
		.totals.rows_read = strtoi64(row[3], NULL, 10),
		.totals.rows_written = strtoi64(row[4], NULL, 10),
		.totals.bytes = strtoi64(row[5], NULL, 10),
		.duration = strtoi64(row[6], NULL, 10),
		.sqlstate = row[7],
		.error = row[8],
		.is_latest = text_equal(row[9], "t"),
	};
	return run;
}

static bool
is_running(const RunRecord *run)
{
	return run != NULL && text_equal(run->status, "running");
}

pg_noreturn static void
report_no_run(const Job *job, const char *run_id)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			run_id != NULL ? errmsg("job \"%s\" has no run \"%s\"", job->name, run_id)
						   : errmsg("job \"%s\" has no run to wait for", job->name),
			errhint("rivet_start() starts one, and rivet.runs lists the latest.  "
					"A time limit is given as timeout => '1 minute'."));
}

pg_noreturn static void
report_still_running(const Job *job)
{
	ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
			errmsg("job \"%s\" is still running", job->name),
			errdetail("The wait has timed out, and the run goes on."),
			errhint("Wait again, or stop the run with rivet_cancel()."));
}

/* A worker writes its row before it lets go of the lock, so look at the lock first. */
static RunRecord *
await_end(const Job *job, const char *number, TimestampTz deadline)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "rivet wait", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	TimestampTz told_at = 0;

	for (;; MemoryContextReset(scratch))
	{
		pid_t worker = worker_of_job(job->name);
		RunRecord *run = find_run(job, NULL, number);
		TimestampTz now = GetCurrentTimestamp();
		long sleep_ms = worker != 0 ? watch_tell_progress(job->name, &told_at, RECHECK_MS) : 0;
		TimestampTz until = Min(deadline, TimestampTzPlusMilliseconds(now, sleep_ms));

		if (run == NULL)
			report_no_run(job, NULL);

		/* Even if the row is final, so that whatever the user does next finds the job free. */
		if (worker != 0 && run->is_latest)
			caller_await_exit(job, worker, until);
		if (worker == 0 || !is_running(run) || !run->is_latest)
		{
			MemoryContextSwitchTo(caller);
			return run;
		}
		if (now >= deadline)
			report_still_running(job);
		if (deadline == DT_NOEND && worker_is_continuous(worker))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the run of job \"%s\" is continuous, and does not end", job->name),
					errhint("To wait until all that is committed has arrived, use rivet_run()."));
	}
}

Datum
outcome_await(FunctionCallInfo fcinfo, const Job *job, const char *run_id, TimestampTz deadline)
{
	RunRecord *run;

	caller_check_not_standby(job);
	run = find_run(job, run_id, NULL);

	/* A skipped run leaves no row, and an earlier one must not pass for it. */
	if ((run == NULL || (run_id == NULL && !is_running(run))) && pause_of(job->name) != PAUSE_NONE)
		return outcome_skipped(fcinfo, run_id);
	if (run == NULL)
		report_no_run(job, run_id);

	run = await_end(job, run->number, deadline);
	if (is_running(run))
		ereport(ERROR, errcode(ERRCODE_CRASH_SHUTDOWN), errmsg(HISTORY_CRASH_MESSAGE),
				errhint("Run it again.  The server's log has the cause."));
	if (run->error != NULL)
		history_raise(run->sqlstate, run->error);
	return outcome_succeeded(fcinfo, run->run_id, &run->totals, run->duration);
}
