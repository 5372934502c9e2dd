/*
 * caller.h
 *		Starting a worker for a job, and waiting for it.
 */
#ifndef RIVET_CALLER_H
#define RIVET_CALLER_H

#include "datatype/timestamp.h"

#include "base/compat.h"
#include "job/job.h"
#include "job/worker.h"

/*
 * Relays the worker's notices, and returns what it shared or raises its error.  If the caller is
 * cancelled, so is the worker.
 */
extern WorkerShared caller_run_worker(const Job *job, WorkerTask task, const char *run_id);

/* The same for job/report.h.  Each row is received in a memory context that is then reset. */
typedef void (*RowReceiver)(StringInfo message, void *argument);

extern void caller_run_report(const Job *job, const ReportRequest *request, RowReceiver receive,
							  void *argument);

/* Returns as soon as the run is under way, and from then on leaves it alone. */
extern WorkerShared caller_start_run(const Job *job, const char *run_id);

/*
 * For a run that anyone may have started.  Returns whether its worker has gone by the deadline, or
 * raises an error if it then waits for this transaction.
 */
extern bool caller_await_exit(const Job *job, pid_t worker, TimestampTz deadline);

pg_noreturn extern void caller_report_uncommitted(const Job *job);
extern void caller_check_not_standby(const Job *job);
extern void caller_check_owner_can_connect(const Job *job);

#endif
