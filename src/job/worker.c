/*
 * worker.c
 *		The background worker that serves one run.
 *
 * It connects as the job's owner and never becomes anyone else, except inside catalog_query().
 * A run ends in one of three ways, and each leaves its mark in rivet.runs: it returns; it raises
 * an error; or the process is told to exit, by its caller, an administrator or a shutdown.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/extension.h"
#include "libpq/pqmq.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "job/capture.h"
#include "job/every.h"
#include "job/history.h"
#include "job/locks.h"
#include "job/pacer.h"
#include "job/pause.h"
#include "job/runner.h"
#include "job/transaction.h"
#include "job/worker.h"
#include "job/progress.h"

/* How often a continuous run brings its row in rivet.runs up to date. */
#define PROGRESS_MS 1000

static WorkerShared *shared;
static shm_mq_handle *caller_queue;
static TimestampTz started_at;

/* The run's number while rivet.runs shows it as running, else 0. */
static int64 open_run;

/* Everything that the run allocates, so that deleting it releases what sources and sinks hold. */
static MemoryContext run_context;

static volatile sig_atomic_t timed_out;
static volatile sig_atomic_t cancel_requested;

static void
record_end(const char *status, const ErrorData *error)
{
	int64 number = open_run;

	shared->totals = run_totals;
	shared->duration = GetCurrentTimestamp() - started_at;
	if (number == 0)
		return;
	open_run = 0;

	/* While exiting we cannot be interrupted, so we must not wait.  The run then counts as crashed.
	 */
	transaction_begin();
	if (!proc_exit_inprogress || history_is_writable())
		history_end(shared->job, number, status, shared->duration, error);
	transaction_commit_locally();
}

static void
abandon_run(const char *status, const ErrorData *error)
{
	disable_all_timeouts(false);
	QueryCancelPending = false;
	error_context_stack = NULL;
	MemoryContextSwitchTo(TopMemoryContext);
	transaction_abort();
	MemoryContextReset(run_context);
	record_end(status, error);
}

static void
on_worker_exit(int code, Datum unused)
{
	ErrorData error = {
		.sqlerrcode = ERRCODE_ADMIN_SHUTDOWN,
		.message = "the run was stopped by its caller, an administrator or a shutdown",
	};

	shared->cancelled = cancel_requested;
	if (shared->cancelled)
		error = (ErrorData){.sqlerrcode = ERRCODE_QUERY_CANCELED, .message = WORKER_CANCELLED};
	if (open_run != 0 && PostmasterIsAlive())
		abandon_run("cancelled", &error);
}

/* Not a query cancel, which a trigger can catch and a wait for a standby swallows. */
static void
on_cancel(SIGNAL_ARGS)
{
	cancel_requested = true;
	die(postgres_signal_arg);
}

static void
on_timeout(void)
{
	timed_out = true;
	kill(MyProcPid, SIGINT);
}

static bool
is_launched(void)
{
	return shared->task == WORKER_INTERVAL || shared->task == WORKER_CONTINUOUS;
}

/* The launcher may be behind the times.  If so, it looks again when we have gone. */
static void
claim_job_or_exit(void)
{
	Job *job = NULL;
	int64 every;

	if (OidIsValid(get_extension_oid("rivet", true)) && lock_job_for_launch(shared->job))
		job = job_find(shared->job);
	every = job != NULL ? every_of(job) : 0;
	if (every == 0 || (every == EVERY_CONTINUOUS) != (shared->task == WORKER_CONTINUOUS))
		proc_exit(0);
}

static Job *
begin_run(void)
{
	Job *job;
	int64 number = 0;

	transaction_begin();
	if (is_launched())
		claim_job_or_exit();
	else
		lock_job(shared->job, true);
	job = job_require(shared->job);
	job_check_runs_as_owner(job->name);
	if (shared->task == WORKER_RUN || shared->task == WORKER_RETRY || is_launched())
	{
		shared->skipped = pause_of(job->name) != PAUSE_NONE;
		if (shared->skipped)
			proc_exit(0);
		number = history_begin(job->name, shared->run_id);
		progress_publish(shared, number, started_at);
	}
	transaction_commit_locally();
	open_run = number;
	shared->has_begun = true;

	transaction_begin();
	transaction_pin_setting("search_path", job->search_path);
	job_define(job);
	transaction_commit();
	return job;
}

static void
record_progress(void)
{
	MemoryContext scratch =
		AllocSetContextCreate(run_context, "rivet progress", ALLOCSET_SMALL_SIZES);

	MemoryContextSwitchTo(scratch);
	transaction_begin();
	history_end(shared->job, open_run, "running", GetCurrentTimestamp() - started_at, NULL);
	transaction_commit_locally();
	MemoryContextSwitchTo(run_context);
	MemoryContextDelete(scratch);
	pgstat_report_stat(true);
}

/* Here the timeout is for each round.  The run's row is written at most once in PROGRESS_MS. */
pg_noreturn static void
follow(Job *job, TimeoutId timeout)
{
	Feed *feed = capture_open(job);
	Pacer *pacer = pacer_create(job);
	TimestampTz recorded_at = 0;

	for (;;)
	{
		history_begin_round();
		pacer_begin_round(pacer);
		if (job->timeout > 0)
			enable_timeout_at(timeout, GetCurrentTimestamp() + job->timeout);
		capture_catch_up(job, feed);
		disable_timeout(timeout, false);
		pacer_end_round(pacer, history_has_secondary_failure());

		if (!TimestampDifferenceExceeds(recorded_at, GetCurrentTimestamp(), PROGRESS_MS) &&
			pacer_wait(pacer, PROGRESS_MS))
			continue;
		record_progress();
		recorded_at = GetCurrentTimestamp();
		while (!pacer_wait(pacer, PROGRESS_MS))
			continue;
	}
}

/* From here on, messages go only to the server's log. */
static void
leave_caller(void)
{
	whereToSendOutput = DestNone;
	shm_mq_detach(caller_queue);
}

static void
serve(void)
{
	Job *job = begin_run();
	TimeoutId timeout = RegisterTimeout(USER_TIMEOUT, on_timeout);

	if (shared->detaches)
		leave_caller();
	if (shared->task == WORKER_CONTINUOUS)
		follow(job, timeout);
	if (job->timeout > 0)
		enable_timeout_at(timeout, started_at + job->timeout);

	current_run.is_retry = shared->task == WORKER_RETRY;
	current_run.discards_bookmarks = shared->task == WORKER_DISCARD;
	if (shared->task == WORKER_SETTLE || shared->task == WORKER_DISCARD)
		runner_settle(job);
	else if (job_is_cdc(job))
		capture_catch_up(job, capture_open(job));
	else
		runner_run_tables(runner_list_tables(job));
	MemoryContextSwitchTo(TopMemoryContext);
	MemoryContextReset(run_context);

	/* The rows are in, so a stop that comes now is too late. */
	disable_all_timeouts(false);
	HOLD_CANCEL_INTERRUPTS();
	record_end("succeeded", NULL);
	shared->succeeded = true;
}

static void
fail(ErrorData *error)
{
	bool cancelled = error->sqlerrcode == ERRCODE_QUERY_CANCELED;

	if (cancelled && timed_out)
	{
		error->message = psprintf("job \"%s\" ran past its timeout", shared->job);
		error->hint = pstrdup("Raise \"timeout\" in the job's options, or leave it out.");
		cancelled = false;
	}
	abandon_run(cancelled ? "cancelled" : "failed", error);
}

void
rivet_worker_main(Datum segment_handle)
{
	dsm_segment *segment = worker_attach(segment_handle);
	ErrorData *volatile error = NULL;

	started_at = GetCurrentTimestamp();
	shared = dsm_segment_address(segment);
	pqsignal(WORKER_CANCEL_SIGNAL, on_cancel);
	if (!is_launched())
	{
		caller_queue = worker_speak(segment);
		pq_redirect_to_shm_mq(segment, caller_queue);
	}
	BackgroundWorkerInitializeConnectionByOid(shared->database, shared->owner, 0);
	before_shmem_exit(on_worker_exit, 0);

	run_context = AllocSetContextCreate(TopMemoryContext, "rivet run", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(run_context);
	worker_pin_settings();
	SetCurrentStatementStartTimestamp();
	pgstat_report_activity(STATE_RUNNING,
						   psprintf("rivet job %s", quote_literal_cstr(shared->job)));

	PG_TRY();
	{
		serve();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(TopMemoryContext);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();

	if (error != NULL)
	{
		fail(error);
		ReThrowError(error);
	}
	proc_exit(0);
}
