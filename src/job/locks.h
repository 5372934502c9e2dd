/*
 * locks.h
 *		The lock on a job, and deadlocks between a run and its caller.
 */
#ifndef RIVET_LOCKS_H
#define RIVET_LOCKS_H

#include "storage/dsm_impl.h"
#include "nodes/pg_list.h"

/*
 * Whoever runs or changes a job holds its lock: a worker until it exits, anyone else until the
 * transaction ends.  It is never waited for.
 */
extern void lock_job(const char *job, bool until_exit);
extern bool lock_job_is_held(const char *job);

/* The process that has the job's lock, or 0. */
extern pid_t lock_job_holder(const char *job);

/* From the first, and until its transaction ends, the second fails.  So it does if the job is in
 * use. */
extern void lock_bar_launches(const char *job);
extern bool lock_job_for_launch(const char *job);

/* Tells other callers' deadlock checks that this process waits for the worker, or no longer. */
extern void lock_begin_waiting_for(pid_t worker);
extern void lock_end_waiting_for(pid_t worker);

/* Until this process exits, the second lists the handle, as an OID, in this database. */
extern void lock_announce_progress(dsm_handle handle);
extern List *lock_list_progress(void);

/* The processes that keep this one from a lock; 0 stands for a prepared transaction. */
extern List *lock_blockers(pid_t pid);

/* Whether the worker waits, directly or through others, for this process. */
extern bool lock_worker_waits_for_us(pid_t worker);

#endif
