/*
 * runner.h
 *		Moving a job's rows, and committing them together with its bookmarks.
 *
 * Call these in a worker that holds the job's lock, outside a transaction.
 */
#ifndef RIVET_RUNNER_H
#define RIVET_RUNNER_H

#include "job/job.h"

/* Finishes or discards the commits that earlier runs left open. */
extern void runner_settle(Job *job);

extern void runner_run(Job *job);

#endif
