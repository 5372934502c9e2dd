/*
 * every.h
 *		A job's "every": what it says, and changing a job that the launcher runs.
 */
#ifndef RIVET_EVERY_H
#define RIVET_EVERY_H

#include "datatype/timestamp.h"

#include "job/job.h"
#include "job/worker.h"

/* What the launcher needs to know of a job. */
typedef struct ScheduledJob
{
	char name[MAX_JOB_NAME_BYTES + 1];
	Oid owner;
	int64 every;
	TimestampTz created_at;
	TimestampTz last_start; /* of its latest run if that succeeded, else 0 */
} ScheduledJob;

/* Microseconds, EVERY_CONTINUOUS, or 0 for a job that runs only when called. */
extern int64 every_read(Config *options);
extern int64 every_of(const Job *job);

/* This database's jobs that have "every"; a list of ScheduledJob. */
extern List *every_list_jobs(void);

/* For a job about to be stored: raises the error that says why the launcher could not run it. */
extern void every_check_can_run(const Job *job);

/* If the job has "every", the launcher reads it anew when this transaction ends. */
extern void every_announce(const Job *job);

/*
 * If the job has "every", stops the run that the launcher has started, and lets no other start
 * until this transaction ends.  The launcher then reads the job anew.
 */
extern void every_hold_off(const Job *job);

#endif
