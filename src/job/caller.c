/*
 * caller.c
 *		Starting a worker for a job, and waiting for it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "libpq/pqformat.h"
#include "libpq/pqmq.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/text.h"
#include "job/caller.h"
#include "job/locks.h"
#include "job/watch.h"

#define SLOT_TIMEOUT_MS 30000
#define SLOT_POLL_MS 10
#define STOP_TIMEOUT_MS 5000

typedef struct Call
{
	const Job *job;
	dsm_segment *segment;
	shm_mq_handle *queue;
	BackgroundWorkerHandle *worker;
	ErrorData *error; /* the first that the worker sent */
	RowReceiver receive_row;
	void *receiver_argument;
	TimestampTz told_at; /* of its progress */
} Call;

void
caller_check_owner_can_connect(const Job *job)
{
	HeapTuple tuple = SearchSysCache1(AUTHOID, ObjectIdGetDatum(job->owner));
	Form_pg_authid role;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the owner of job \"%s\" no longer exists", job->name),
				errhint("Drop the job, and create it again as another role."));
	role = (Form_pg_authid) GETSTRUCT(tuple);
	if (!role->rolcanlogin)
		ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("the owner of job \"%s\" is not permitted to log in", job->name),
				errdetail("A run connects as the job's owner.  It needs no password."),
				errhint("Use: ALTER ROLE %s LOGIN;", quote_identifier(NameStr(role->rolname))));
	ReleaseSysCache(tuple);
}

void
caller_check_not_standby(const Job *job)
{
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("cannot run job \"%s\" on a standby", job->name),
				errdetail("A run stores its bookmark and history in this database."),
				errhint("Run it on the primary."));
}

void
caller_report_uncommitted(const Job *job)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("job \"%s\" has changes that are not committed yet", job->name),
			errdetail("A run is a separate process, and sees only what is committed."),
			errhint("Commit first.  Statements sent in one string share a transaction."));
}

static void
check_worker_can_start(const Job *job)
{
	caller_check_not_standby(job);
	if (lock_job_is_held(job->name))
		caller_report_uncommitted(job);
	caller_check_owner_can_connect(job);
}

/* Runs end by themselves, so a slot that one holds is worth waiting for. */
static bool
other_runs_hold_slots(void)
{
	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		pid_t pid = ProcGlobal->allProcs[i].pid;
		const char *type = pid != 0 && pid != MyProcPid ? GetBackgroundWorkerTypeByPid(pid) : NULL;

		if (text_equal(type, WORKER_TYPE) || text_equal(type, WORKER_TYPE_REPORT))
			return true;
	}
	return false;
}

/* A worker that only settles or reports has no progress to tell of. */
static void
sleep_and_tell(Call *call, long milliseconds)
{
	if (((WorkerShared *) dsm_segment_address(call->segment))->task == WORKER_RUN)
		milliseconds = watch_tell_progress(call->job->name, &call->told_at, milliseconds);
	worker_sleep(milliseconds);
}

static void
register_worker(Call *call)
{
	TimestampTz hopeless_since = GetCurrentTimestamp();

	while (!worker_register(call->segment, &call->worker))
	{
		if (other_runs_hold_slots())
			hopeless_since = GetCurrentTimestamp();
		if (TimestampDifferenceExceeds(hopeless_since, GetCurrentTimestamp(), SLOT_TIMEOUT_MS))
			ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("no background worker is free to run job \"%s\"", call->job->name),
					errdetail("None came free within %d seconds.", SLOT_TIMEOUT_MS / 1000),
					errhint("Raise max_worker_processes, which is %d.%s", max_worker_processes,
							MyBgworkerEntry != NULL
								? "  With cron.use_background_workers each run "
								  "takes two, so keep cron.max_running_jobs low."
								: ""));
		sleep_and_tell(call, SLOT_POLL_MS);
	}
}

static void
relay_message(Call *call, void *data, Size size)
{
	StringInfoData message = {.data = data, .len = (int) size};
	int type = pq_getmsgbyte(&message);
	ErrorData report;

	if (type == WORKER_ROW_MESSAGE && call->receive_row != NULL)
		call->receive_row(&message, call->receiver_argument);
	if (type != 'E' && type != 'N')
		return;
	pq_parse_errornotice(&message, &report);
	if (report.elevel < ERROR)
		ThrowErrorData(&report);
	else if (call->error == NULL)
	{
		/* Raised only when the worker has gone, so that the job is free by then. */
		call->error = palloc(sizeof(ErrorData));
		*call->error = report;
		call->error->elevel = ERROR;
	}
}

static void
check_for_deadlock(const Job *job, pid_t worker)
{
	if (lock_worker_waits_for_us(worker))
		ereport(ERROR, errcode(ERRCODE_T_R_DEADLOCK_DETECTED),
				errmsg("job \"%s\" waits for a lock that this transaction holds", job->name),
				errdetail("A run is a separate process, so neither could go on."),
				errhint("Commit before calling rivet_run() or rivet_wait()."));
}

static void
relay_until_exit(Call *call, pid_t worker)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "rivet relay", ALLOCSET_SMALL_SIZES);
	TimestampTz checked_at = GetCurrentTimestamp();
	shm_mq_result result;
	void *data;
	Size size;

	while ((result = shm_mq_receive(call->queue, &size, &data, true)) != SHM_MQ_DETACHED)
	{
		MemoryContextSwitchTo(scratch);
		if (result == SHM_MQ_SUCCESS)
			relay_message(call, data, size);
		else
			sleep_and_tell(call, DeadlockTimeout);

		if (TimestampDifferenceExceeds(checked_at, GetCurrentTimestamp(), DeadlockTimeout))
		{
			check_for_deadlock(call->job, worker);
			checked_at = GetCurrentTimestamp();
		}
		MemoryContextSwitchTo(caller);
		if (call->error == NULL)
			MemoryContextReset(scratch);
	}
}

static void
await_worker(Call *call)
{
	pid_t worker = 0;

	shm_mq_set_handle(call->queue, call->worker);
	WaitForBackgroundWorkerStartup(call->worker, &worker);
	lock_begin_waiting_for(worker);
	relay_until_exit(call, worker);
	lock_end_waiting_for(worker);
}

/* Waits a little for the worker to go, so that whatever the user does next finds the job free. */
static void
stop_worker(int code, Datum argument)
{
	Call *call = (Call *) DatumGetPointer(argument);
	pid_t pid;

	TerminateBackgroundWorker(call->worker);
	shm_mq_detach(call->queue);

	HOLD_INTERRUPTS();
	for (int waited = 0; waited < STOP_TIMEOUT_MS; waited += SLOT_POLL_MS)
	{
		if (GetBackgroundWorkerPid(call->worker, &pid) == BGWH_STOPPED)
			break;
		pg_usleep(SLOT_POLL_MS * 1000L);
	}
	RESUME_INTERRUPTS();
}

static Call *
new_call(const Job *job, WorkerTask task, const char *run_id)
{
	Call *call = palloc0(sizeof(Call));

	check_worker_can_start(job);
	call->job = job;
	call->segment = worker_create_segment(task, MyDatabaseId, job->owner, job->name, run_id);
	call->queue = worker_listen(call->segment);
	return call;
}

static WorkerShared
make_call(Call *call)
{
	const WorkerShared *shared = dsm_segment_address(call->segment);
	WorkerShared result;

	register_worker(call);

	PG_ENSURE_ERROR_CLEANUP(stop_worker, PointerGetDatum(call));
	await_worker(call);
	PG_END_ENSURE_ERROR_CLEANUP(stop_worker, PointerGetDatum(call));

	result = *shared;
	dsm_detach(call->segment);
	if (result.succeeded || result.skipped)
		return result;
	if (result.detaches && result.has_begun && call->error == NULL)
		return result;
	if (result.cancelled)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED), errmsg(WORKER_CANCELLED));
	if (call->error != NULL)
		ThrowErrorData(call->error);
	ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR),
			errmsg("the worker for job \"%s\" ended without a result", call->job->name),
			errhint("The server's log has the cause."));
}

WorkerShared
caller_run_worker(const Job *job, WorkerTask task, const char *run_id)
{
	return make_call(new_call(job, task, run_id));
}

void
caller_run_report(const Job *job, const ReportRequest *request, RowReceiver receive, void *argument)
{
	Call *call = new_call(job, WORKER_REPORT, "");

	((WorkerShared *) dsm_segment_address(call->segment))->report = *request;
	call->receive_row = receive;
	call->receiver_argument = argument;
	make_call(call);
}

WorkerShared
caller_start_run(const Job *job, const char *run_id)
{
	Call *call = new_call(job, WORKER_RUN, run_id);

	((WorkerShared *) dsm_segment_address(call->segment))->detaches = true;
	return make_call(call);
}

/* Only the process that started a worker is told of its end, so any other must ask. */
bool
caller_await_exit(const Job *job, pid_t worker, TimestampTz deadline)
{
	lock_begin_waiting_for(worker);
	while (worker_is_run(worker) && GetCurrentTimestamp() < deadline)
		worker_sleep(SLOT_POLL_MS);
	check_for_deadlock(job, worker);
	lock_end_waiting_for(worker);
	return !worker_is_run(worker);
}
