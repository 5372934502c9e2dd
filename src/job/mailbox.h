/*
 * mailbox.h
 *		The shared memory of the launcher, which exists only if the library is preloaded.
 */
#ifndef RIVET_MAILBOX_H
#define RIVET_MAILBOX_H

#include "port/atomics.h"

#include "job/worker.h"

#define MAILBOX_SIZE 64

typedef struct ChangedJob
{
	Oid database;
	char name[MAX_JOB_NAME_BYTES + 1];
} ChangedJob;

typedef struct Mail
{
	int count;
	bool overflowed; /* so any job may have changed */
	ChangedJob jobs[MAILBOX_SIZE];
} Mail;

/* While the library is being preloaded. */
extern void mailbox_request(void);

extern bool mailbox_exists(void);

/* Tells the launcher of the job when this transaction ends, whichever way. */
extern void mailbox_post_at_end(const char *job);

/* For the launcher, whose latch is set from then on when there is more. */
extern void mailbox_collect(Mail *mail);

/* The segment of job/timetable.h.  The second gives NULL if the launcher has none. */
extern void mailbox_set_timetable(dsm_segment *segment);
extern dsm_segment *mailbox_attach_timetable(void);

/* How many transactions continuous jobs have spent on nothing but their own records. */
extern pg_atomic_uint64 *mailbox_bookkeeping_count(void);

#endif
