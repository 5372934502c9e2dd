/*
 * locks.c
 *		The lock on a job, and deadlocks between a run and its caller.
 *
 * Ours are advisory locks, which alone outlast an aborted transaction, with a last field that the
 * SQL functions never use.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"

#include "base/compat.h"
#include "job/locks.h"

typedef enum LockKind
{
	LOCK_JOB = 0x5201,
	LOCK_WAITING_FOR_WORKER,
	LOCK_LAUNCH,
	LOCK_PROGRESS,
} LockKind;

static LOCKTAG
lock_tag(LockKind kind, uint64 id)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, (uint32) (id >> 32), (uint32) id, kind);
	return tag;
}

static LOCKTAG
named_tag(LockKind kind, const char *job)
{
	return lock_tag(kind, hash_bytes_extended((const uint8 *) job, (int) strlen(job), 0));
}

void
lock_job(const char *job, bool until_exit)
{
	LOCKTAG tag = named_tag(LOCK_JOB, job);

	if (LockAcquire(&tag, ExclusiveLock, until_exit, true) == LOCKACQUIRE_NOT_AVAIL)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("job \"%s\" is in use", job),
				errdetail("It is running, or another transaction is changing it."),
				errhint("Try again when that has ended; rivet.runs shows the run."));
}

bool
lock_job_is_held(const char *job)
{
	LOCKTAG tag = named_tag(LOCK_JOB, job);

	return compat_lock_is_held(&tag, ExclusiveLock);
}

pid_t
lock_job_holder(const char *job)
{
	LOCKTAG tag = named_tag(LOCK_JOB, job);
	LockData *locks = GetLockStatusData();
	pid_t holder = 0;

	for (int i = 0; i < locks->nelements; i++)
	{
		if (memcmp(&locks->locks[i].locktag, &tag, sizeof(tag)) == 0 &&
			locks->locks[i].holdMask != 0)
			holder = locks->locks[i].pid;
	}
	pfree(locks->locks);
	pfree(locks);
	return holder;
}

void
lock_bar_launches(const char *job)
{
	LOCKTAG tag = named_tag(LOCK_LAUNCH, job);

	LockAcquire(&tag, ShareLock, false, false);
}

bool
lock_job_for_launch(const char *job)
{
	LOCKTAG launch = named_tag(LOCK_LAUNCH, job);
	LOCKTAG tag = named_tag(LOCK_JOB, job);

	return LockAcquire(&launch, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL &&
		   LockAcquire(&tag, ExclusiveLock, true, true) != LOCKACQUIRE_NOT_AVAIL;
}

void
lock_begin_waiting_for(pid_t worker)
{
	LOCKTAG tag = lock_tag(LOCK_WAITING_FOR_WORKER, worker);

	LockAcquire(&tag, ShareLock, false, false);
}

void
lock_end_waiting_for(pid_t worker)
{
	LOCKTAG tag = lock_tag(LOCK_WAITING_FOR_WORKER, worker);

	LockRelease(&tag, ShareLock, false);
}

void
lock_announce_progress(dsm_handle handle)
{
	LOCKTAG tag = lock_tag(LOCK_PROGRESS, handle);

	LockAcquire(&tag, ShareLock, true, false);
}

List *
lock_list_progress(void)
{
	LockData *locks = GetLockStatusData();
	List *handles = NIL;

	for (int i = 0; i < locks->nelements; i++)
	{
		const LOCKTAG *tag = &locks->locks[i].locktag;
		LOCKTAG wanted = lock_tag(LOCK_PROGRESS, tag->locktag_field3);

		if (memcmp(tag, &wanted, sizeof(wanted)) == 0)
			handles = lappend_oid(handles, tag->locktag_field3);
	}
	pfree(locks->locks);
	pfree(locks);
	return handles;
}

static List *
add_lock_blockers(List *pids, int pid)
{
	ArrayType *blockers =
		DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(pid)));
	const int32 *elements = (const int32 *) ARR_DATA_PTR(blockers);

	for (int i = 0; i < ArrayGetNItems(ARR_NDIM(blockers), ARR_DIMS(blockers)); i++)
		pids = list_append_unique_int(pids, elements[i]);
	return pids;
}

List *
lock_blockers(pid_t pid)
{
	return add_lock_blockers(NIL, pid);
}

static List *
add_awaited_worker(List *pids, int pid, const LockData *locks)
{
	for (int i = 0; i < locks->nelements; i++)
	{
		const LOCKTAG *tag = &locks->locks[i].locktag;

		if (locks->locks[i].pid == pid && tag->locktag_type == LOCKTAG_ADVISORY &&
			tag->locktag_field4 == LOCK_WAITING_FOR_WORKER)
			pids = list_append_unique_int(pids, (int) tag->locktag_field3);
	}
	return pids;
}

/* A caller waits on its latch, not on a lock, so PostgreSQL's own detector sees no cycle. */
bool
lock_worker_waits_for_us(pid_t worker)
{
	List *awaited = lock_blockers(worker);
	LockData *locks = awaited != NIL ? GetLockStatusData() : NULL;

	for (int i = 0; i < list_length(awaited); i++)
	{
		int pid = list_nth_int(awaited, i);

		if (pid == MyProcPid)
			return true;
		awaited = add_lock_blockers(awaited, pid);
		awaited = add_awaited_worker(awaited, pid, locks);
	}
	return false;
}
