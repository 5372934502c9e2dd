/*
 * mailbox.c
 *		The shared memory of the launcher, which exists only if the library is preloaded.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/memutils.h"

#include "job/mailbox.h"

#define MAILBOX_NAME "rivet launcher"

typedef struct Mailbox
{
	pg_atomic_uint64 bookkeeping_count;
	LWLock *lock; /* for the rest */
	Latch *launcher;
	Mail mail;
	dsm_handle timetable;
} Mailbox;

static Mailbox *mailbox;
static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

/* Names of jobs, in TopTransactionContext. */
static List *unposted;

static void
request_memory(void)
{
	if (next_request_hook != NULL)
		next_request_hook();
	RequestAddinShmemSpace(sizeof(Mailbox));
	RequestNamedLWLockTranche(MAILBOX_NAME, 1);
}

static void
attach_memory(void)
{
	bool found;

	if (next_startup_hook != NULL)
		next_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	mailbox = ShmemInitStruct(MAILBOX_NAME, sizeof(Mailbox), &found);
	if (!found)
	{
		*mailbox = (Mailbox){.lock = &GetNamedLWLockTranche(MAILBOX_NAME)->lock};
		pg_atomic_init_u64(&mailbox->bookkeeping_count, 0);
	}
	LWLockRelease(AddinShmemInitLock);
}

void
mailbox_request(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_memory;
}

bool
mailbox_exists(void)
{
	return mailbox != NULL;
}

static void
post(const char *name)
{
	Mail *mail = &mailbox->mail;

	LWLockAcquire(mailbox->lock, LW_EXCLUSIVE);
	if (mail->count == MAILBOX_SIZE)
		mail->overflowed = true;
	else
	{
		ChangedJob *job = &mail->jobs[mail->count++];

		job->database = MyDatabaseId;
		strlcpy(job->name, name, sizeof(job->name));
	}
	if (mailbox->launcher != NULL)
		SetLatch(mailbox->launcher);
	LWLockRelease(mailbox->lock);
}

static void
at_transaction_end(XactEvent event, void *unused)
{
	ListCell *cell;

	if (event == XACT_EVENT_PRE_PREPARE && unposted != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot prepare a transaction that has used a job with \"every\""),
				errhint("Commit it directly."));
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT)
		return;
	foreach(cell, unposted)
		post(lfirst(cell));
	unposted = NIL;
}

void
mailbox_post_at_end(const char *job)
{
	static bool registered;
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	if (!registered)
		RegisterXactCallback(at_transaction_end, NULL);
	registered = true;
	unposted = lappend(unposted, pstrdup(job));
	MemoryContextSwitchTo(caller);
}

void
mailbox_collect(Mail *mail)
{
	LWLockAcquire(mailbox->lock, LW_EXCLUSIVE);
	mailbox->launcher = MyLatch;
	*mail = mailbox->mail;
	mailbox->mail.count = 0;
	mailbox->mail.overflowed = false;
	LWLockRelease(mailbox->lock);
}

void
mailbox_set_timetable(dsm_segment *segment)
{
	LWLockAcquire(mailbox->lock, LW_EXCLUSIVE);
	mailbox->timetable = dsm_segment_handle(segment);
	LWLockRelease(mailbox->lock);
}

dsm_segment *
mailbox_attach_timetable(void)
{
	dsm_segment *segment;

	LWLockAcquire(mailbox->lock, LW_SHARED);
	segment = mailbox->timetable != DSM_HANDLE_INVALID ? dsm_attach(mailbox->timetable) : NULL;
	LWLockRelease(mailbox->lock);
	return segment;
}

pg_atomic_uint64 *
mailbox_bookkeeping_count(void)
{
	return &mailbox->bookkeeping_count;
}
