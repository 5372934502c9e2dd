/*
 * process.c
 *		What rivet's background workers have in common: how they start, talk and wait.
 */
#include "postgres.h"

#include <signal.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "common/pg_prng.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/sinval.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "base/text.h"
#include "job/idle_snapshot.h"
#include "job/lock_wait.h"
#include "job/locks.h"
#include "job/transaction.h"
#include "job/worker.h"
#include "base/wait.h"

#define STOP_POLL_MS 5
#define QUEUE_BYTES 16384
#define REUSED_MEMORY (2 * 1024 * 1024)

char *
worker_new_run_id(void)
{
	pg_time_t now = timestamptz_to_time_t(GetCurrentTimestamp());
	char moment[sizeof("20000101-000000")];

	pg_strftime(moment, sizeof(moment), "%Y%m%d-%H%M%S", pg_gmtime(&now));
	return psprintf("%s-%08x", moment, pg_prng_uint32(&pg_global_prng_state));
}

static shm_mq *
queue_in(dsm_segment *segment)
{
	return (shm_mq *) ((char *) dsm_segment_address(segment) + MAXALIGN(sizeof(WorkerShared)));
}

dsm_segment *
worker_create_segment(WorkerTask task, Oid database, Oid owner, const char *job, const char *run_id)
{
	dsm_segment *segment = dsm_create(MAXALIGN(sizeof(WorkerShared)) + QUEUE_BYTES, 0);
	WorkerShared *shared = dsm_segment_address(segment);

	*shared = (WorkerShared){.database = database, .owner = owner, .task = task};
	strlcpy(shared->job, job, sizeof(shared->job));
	strlcpy(shared->run_id, run_id, sizeof(shared->run_id));
	shm_mq_create(queue_in(segment), QUEUE_BYTES);
	return segment;
}

static const char *
type_for(WorkerTask task)
{
	if (task == WORKER_SCOUT)
		return "rivet scout";
	if (task == WORKER_REPORT)
		return WORKER_TYPE_REPORT;
	if (task == WORKER_CONTINUOUS)
		return WORKER_TYPE_CONTINUOUS;
	return task == WORKER_INTERVAL ? WORKER_TYPE_INTERVAL : WORKER_TYPE;
}

static const char *
main_for(const WorkerShared *shared)
{
	if (shared->task == WORKER_REPORT)
		return shared->report.entry;
	return shared->task == WORKER_SCOUT ? "rivet_scout_main" : "rivet_worker_main";
}

bool
worker_register(dsm_segment *segment, BackgroundWorkerHandle **handle)
{
	const WorkerShared *shared = dsm_segment_address(segment);
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "rivet",
		.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment)),
		.bgw_notify_pid = MyProcPid,
	};

	strlcpy(worker.bgw_function_name, main_for(shared), BGW_MAXLEN);
	strlcpy(worker.bgw_type, type_for(shared->task), BGW_MAXLEN);
	snprintf(worker.bgw_name, BGW_MAXLEN, "%s %s", type_for(shared->task), shared->job);
	return RegisterDynamicBackgroundWorker(&worker, handle);
}

static bool
has_type(pid_t pid, const char *type)
{
	return pid != 0 && text_equal(GetBackgroundWorkerTypeByPid(pid), type);
}

bool
worker_is_continuous(pid_t pid)
{
	return has_type(pid, WORKER_TYPE_CONTINUOUS);
}

bool
worker_is_launched(pid_t pid)
{
	return has_type(pid, WORKER_TYPE_INTERVAL) || worker_is_continuous(pid);
}

bool
worker_is_run(pid_t pid)
{
	return has_type(pid, WORKER_TYPE) || worker_is_launched(pid);
}

pid_t
worker_of_job(const char *job)
{
	pid_t holder = lock_job_holder(job);

	return worker_is_run(holder) ? holder : 0;
}

void
worker_stop(pid_t pid)
{
	kill(pid, SIGTERM);
	while (worker_is_run(pid))
		worker_sleep(STOP_POLL_MS);
}

shm_mq_handle *
worker_listen(dsm_segment *segment)
{
	shm_mq_set_receiver(queue_in(segment), MyProc);
	return shm_mq_attach(queue_in(segment), segment, NULL);
}

shm_mq_handle *
worker_speak(dsm_segment *segment)
{
	shm_mq_set_sender(queue_in(segment), MyProc);
	return shm_mq_attach(queue_in(segment), segment, NULL);
}

void
worker_take_signals(void)
{
	pqsignal(SIGTERM, die);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	BackgroundWorkerUnblockSignals();
}

/* Otherwise the kernel takes back, and clears again, the memory for each large value or request. */
static void
keep_freed_memory(void)
{
#ifdef __GLIBC__
	mallopt(M_MMAP_THRESHOLD, REUSED_MEMORY);
	mallopt(M_TRIM_THRESHOLD, 2 * REUSED_MEMORY);
#endif
}

dsm_segment *
worker_attach(Datum segment_handle)
{
	dsm_segment *segment;

	worker_take_signals();
	keep_freed_memory();
	MemoryContextSwitchTo(TopMemoryContext);
	segment = dsm_attach(DatumGetUInt32(segment_handle));
	if (segment == NULL)
		proc_exit(0); /* whoever started us has gone */
	return segment;
}

void
worker_pin_settings(void)
{
	static const char *const settings[][2] = {
		{"application_name", "rivet"},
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
	lock_wait_limit();
}

static void
sleep_for(WaitReason reason, long milliseconds)
{
	WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
			  wait_event(reason));
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

void
worker_sleep(long milliseconds)
{
	idle_snapshot_withdraw();
	sleep_for(WAIT_FOR_WORKER, milliseconds);
}

void
worker_idle(long milliseconds)
{
	MemoryContext caller = CurrentMemoryContext;

	sleep_for(WAIT_FOR_WORK, milliseconds);
	if (catchupInterruptPending)
		ProcessCatchupInterrupt();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
	MemoryContextSwitchTo(caller);
}
