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

extern void caller_check_owner_can_connect(const Job *job);

#endif
