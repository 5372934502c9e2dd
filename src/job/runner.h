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

/* The job's tables as they are now, for one round of reads.  Moves current_run.epoch on. */
extern List *runner_list_tables(const Job *job);

extern void runner_warn_no_tables(const Job *job);

/*
 * A table that fails stops no other.  The error is raised after the last.  A backfill
 * runs to its end; but that of a cdc job takes one step, and sets current_run.is_copying.
 */
extern void runner_run_tables(List *tables);

/* The source's columns, checked, and with the job's key. */
extern RowSchema *runner_describe(Source *source);

#endif
