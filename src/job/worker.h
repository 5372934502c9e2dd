/*
 * worker.h
 *		The background worker that serves one run, and what it shares with its caller.
 */
#ifndef RIVET_WORKER_H
#define RIVET_WORKER_H

#include "postmaster/bgworker.h"
#include "storage/shm_mq.h"

#include "row/row.h"

#define WORKER_TYPE "rivet run"
#define WORKER_TYPE_INTERVAL "rivet interval run"
#define WORKER_TYPE_CONTINUOUS "rivet continuous run"
#define WORKER_TYPE_REPORT "rivet report"
#define WORKER_ROW_MESSAGE 'D'
#define WORKER_CANCEL_SIGNAL SIGUSR2
#define WORKER_CANCELLED "the run was stopped by rivet_cancel()"
#define MAX_JOB_NAME_BYTES (NAMEDATALEN - 1)
#define MAX_RUN_ID_BYTES 127

typedef enum WorkerTask
{
	WORKER_RUN,
	WORKER_RETRY,	/* a run that also sends the keys of dead letters */
	WORKER_SETTLE,	/* only settle open intents, and leave no history */
	WORKER_DISCARD, /* the same, for a caller that then deletes or sets the bookmarks */
	WORKER_REPORT,	/* see job/report.h */

	/* Started by the launcher. */
	WORKER_INTERVAL,
	WORKER_CONTINUOUS,
	WORKER_SCOUT,
} WorkerTask;

typedef struct ReportRequest
{
	char entry[BGW_MAXLEN];
	bool has_argument;
	char argument[1024];
} ReportRequest;

/* The start of the run's shared memory segment.  A queue of notices and errors follows it. */
typedef struct WorkerShared
{
	Oid database;
	Oid owner;
	WorkerTask task;
	char job[MAX_JOB_NAME_BYTES + 1];
	char run_id[MAX_RUN_ID_BYTES + 1];
	ReportRequest report;
	bool detaches; /* it leaves the queue once the run is under way */

	/* The caller reads these once the worker has left the queue. */
	bool has_begun;
	bool succeeded;
	bool skipped;	/* the job is paused */
	bool cancelled; /* by WORKER_CANCEL_SIGNAL */
	RunTotals totals;
	int64 duration; /* microseconds */
} WorkerShared;

/* Sorts by time, and is a valid BigQuery label as it stands. */
extern char *worker_new_run_id(void);

/* For whoever starts a worker.  Registering fails if no slot is free. */
extern dsm_segment *worker_create_segment(WorkerTask task, Oid database, Oid owner, const char *job,
										  const char *run_id);
extern bool worker_register(dsm_segment *segment, BackgroundWorkerHandle **handle);
extern shm_mq_handle *worker_listen(dsm_segment *segment);

/* The process that is running the job, or 0. */
extern pid_t worker_of_job(const char *job);

/* Of any process, even one that has gone. */
extern bool worker_is_launched(pid_t pid);
extern bool worker_is_continuous(pid_t pid);
extern bool worker_is_run(pid_t pid);

/* Ends a run, and waits until its process has gone. */
extern void worker_stop(pid_t pid);

/* For the worker.  Attaching also takes the signals. */
extern void worker_take_signals(void);
extern dsm_segment *worker_attach(Datum segment_handle);
extern shm_mq_handle *worker_speak(dsm_segment *segment);

/* Overrides the settings of the role and the database that rivet depends on. */
extern void worker_pin_settings(void);

/* Both end early if the latch is set.  The second is for a long-lived worker between transactions.
 */
extern void worker_sleep(long milliseconds);
extern void worker_idle(long milliseconds);

extern PGDLLEXPORT void rivet_worker_main(Datum segment_handle);

#endif
