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
#include "job/history.h"
#include "job/locks.h"
#include "job/runner.h"
#include "job/transaction.h"
#include "job/worker.h"

static WorkerShared *shared;
static TimestampTz started_at;

/* The run's number while rivet.runs shows it as running, else 0. */
static int64 open_run;

/* Everything that the run allocates, so that deleting it releases what sources and sinks hold. */
static MemoryContext run_context;

static volatile sig_atomic_t timed_out;

/* Whatever the owner's own settings say, runs need these. */
static void
pin_settings(void)
{
	static const char *const settings[][2] = {
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
		{"row_security", "on"},
		{"jit", "off"},
		{"DateStyle", "ISO"},
		{"IntervalStyle", "iso_8601"},
		{"extra_float_digits", "1"},
		{"bytea_output", "hex"},
	};

	for (size_t i = 0; i < lengthof(settings); i++)
		transaction_pin_setting(settings[i][0], settings[i][1]);
}

static void
record_end(const char *status, const ErrorData *error)
{
	int64 number = open_run;

	shared->totals = run_totals;
	shared->duration = GetCurrentTimestamp() - started_at;
	if (number == 0)
		return;
	open_run = 0;

	/* While exiting we cannot be interrupted, so we must not wait.  The next run marks the row. */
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

	if (open_run != 0 && PostmasterIsAlive())
		abandon_run("cancelled", &error);
}

static void
on_timeout(void)
{
	timed_out = true;
	kill(MyProcPid, SIGINT);
}

static Job *
begin_run(void)
{
	Job *job;
	int64 number = 0;

	transaction_begin();
	lock_job(shared->job, true);
	job = job_require(shared->job);
	if (job->owner != GetUserId())
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("job \"%s\" changed its owner while the run was starting", job->name),
				errhint("Run it again."));
	if (shared->task == WORKER_RUN)
		number = history_begin(job->name, shared->run_id);
	transaction_commit_locally();
	open_run = number;

	transaction_begin();
	transaction_pin_setting("search_path", job->search_path);
	job_define(job);
	transaction_commit();
	return job;
}

static void
serve(void)
{
	Job *job = begin_run();

	if (job->timeout > 0)
		enable_timeout_at(RegisterTimeout(USER_TIMEOUT, on_timeout), started_at + job->timeout);

	current_run.discards_bookmarks = shared->task == WORKER_DISCARD;
	if (shared->task != WORKER_RUN)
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

static void
attach_to_caller(dsm_handle handle)
{
	dsm_segment *segment = dsm_attach(handle);

	if (segment == NULL)
		proc_exit(0); /* the caller has gone */
	shared = dsm_segment_address(segment);
	shm_mq_set_sender(worker_queue(shared), MyProc);
	pq_redirect_to_shm_mq(segment, shm_mq_attach(worker_queue(shared), segment, NULL));
}

void
rivet_worker_main(Datum segment_handle)
{
	ErrorData *volatile error = NULL;

	started_at = GetCurrentTimestamp();
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	MemoryContextSwitchTo(TopMemoryContext);
	attach_to_caller(DatumGetUInt32(segment_handle));
	BackgroundWorkerInitializeConnectionByOid(shared->database, shared->owner, 0);
	before_shmem_exit(on_worker_exit, 0);

	run_context = AllocSetContextCreate(TopMemoryContext, "rivet run", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(run_context);
	pin_settings();
	transaction_pin_setting("application_name", "rivet");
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
