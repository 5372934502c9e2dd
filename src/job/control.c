/*
 * control.c
 *		The SQL functions that start, await, stop and pause a job's runs.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "job/arguments.h"
#include "job/caller.h"
#include "job/every.h"
#include "job/outcome.h"
#include "job/pause.h"

#define CANCEL_TIMEOUT_MS 10000

PG_FUNCTION_INFO_V1(rivet_run);
PG_FUNCTION_INFO_V1(rivet_retry);
PG_FUNCTION_INFO_V1(rivet_start);
PG_FUNCTION_INFO_V1(rivet_wait);
PG_FUNCTION_INFO_V1(rivet_cancel);
PG_FUNCTION_INFO_V1(rivet_pause);
PG_FUNCTION_INFO_V1(rivet_resume);

static Job *
named_job(FunctionCallInfo fcinfo)
{
	return job_require(argument_text(fcinfo, 0, "name"));
}

static char *
label_for_run(FunctionCallInfo fcinfo)
{
	char *run_id = argument_optional_text(fcinfo, 1);

	return run_id != NULL ? argument_label(run_id, "run_id", MAX_RUN_ID_BYTES)
						  : worker_new_run_id();
}

/* Returns false if the job is paused.  The worker looks again, once it has the job's lock. */
static bool
run_unless_paused(const Job *job, WorkerTask task, const char *run_id, bool detach,
				  WorkerShared *run)
{
	if (pause_announce_skip(job->name))
		return false;
	every_announce(job);
	if (every_of(job) == EVERY_CONTINUOUS)
		every_hold_off(job);
	*run = detach ? caller_start_run(job, run_id) : caller_run_worker(job, task, run_id);
	if (run->skipped && !pause_announce_skip(job->name))
		caller_report_uncommitted(job);
	return !run->skipped;
}

static Datum
run_and_wait(FunctionCallInfo fcinfo, WorkerTask task)
{
	Job *job = named_job(fcinfo);
	char *run_id = label_for_run(fcinfo);
	WorkerShared run;

	if (!run_unless_paused(job, task, run_id, false, &run))
		return outcome_skipped(fcinfo, run_id);
	return outcome_succeeded(fcinfo, run_id, &run.totals, run.duration);
}

Datum
rivet_run(PG_FUNCTION_ARGS)
{
	return run_and_wait(fcinfo, WORKER_RUN);
}

Datum
rivet_retry(PG_FUNCTION_ARGS)
{
	return run_and_wait(fcinfo, WORKER_RETRY);
}

Datum
rivet_start(PG_FUNCTION_ARGS)
{
	Job *job = named_job(fcinfo);
	char *run_id = label_for_run(fcinfo);
	WorkerShared run;

	run_unless_paused(job, WORKER_RUN, run_id, true, &run);
	PG_RETURN_TEXT_P(cstring_to_text(run_id));
}

Datum
rivet_wait(PG_FUNCTION_ARGS)
{
	Job *job = named_job(fcinfo);
	TimestampTz deadline = DT_NOEND;

	if (!PG_ARGISNULL(2))
		deadline = DatumGetTimestampTz(
			DirectFunctionCall2(timestamptz_pl_interval, TimestampTzGetDatum(GetCurrentTimestamp()),
								PG_GETARG_DATUM(2)));
	return outcome_await(fcinfo, job, argument_optional_text(fcinfo, 1), deadline);
}

Datum
rivet_cancel(PG_FUNCTION_ARGS)
{
	Job *job = named_job(fcinfo);
	pid_t worker;

	caller_check_not_standby(job);
	worker = worker_of_job(job->name);
	if (worker == 0)
		PG_RETURN_BOOL(false);

	kill(worker, WORKER_CANCEL_SIGNAL);
	if (!caller_await_exit(job, worker,
						   TimestampTzPlusMilliseconds(GetCurrentTimestamp(), CANCEL_TIMEOUT_MS)))
		ereport(WARNING, errmsg("the run of job \"%s\" has not stopped yet", job->name),
				errhint("It is process %d in pg_stat_activity.", (int) worker));
	if (every_of(job) != 0 && pause_of(job->name) == PAUSE_NONE)
		ereport(NOTICE, errmsg("job \"%s\" has \"every\", and will start again", job->name),
				errhint("To keep it stopped, use rivet_pause()."));
	PG_RETURN_BOOL(true);
}

Datum
rivet_pause(PG_FUNCTION_ARGS)
{
	Job *job = named_job(fcinfo);

	PreventCommandIfReadOnly("rivet_pause()");
	every_hold_off(job);
	pause_impose(job);
	if (worker_of_job(job->name) != 0)
		ereport(NOTICE, errmsg("a run of job \"%s\" is under way, and goes on", job->name),
				errhint("To stop it, use rivet_cancel()."));
	PG_RETURN_VOID();
}

Datum
rivet_resume(PG_FUNCTION_ARGS)
{
	Job *job = named_job(fcinfo);
	Pause pause = pause_of(job->name);

	PreventCommandIfReadOnly("rivet_resume()");
	job->every = every_of(job);
	if (pause != PAUSE_NONE)
		every_check_can_run(job);
	if (pause == PAUSE_RESTORED)
		pause_adopt(job);
	pause_lift(job->name);
	every_announce(job);
	PG_RETURN_VOID();
}
