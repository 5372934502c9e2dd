/*
 * caller.h
 *		Starting a worker for a job, and waiting for it.
 */
#ifndef RIVET_CALLER_H
#define RIVET_CALLER_H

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

extern void caller_check_owner_can_connect(const Job *job);

#endif
