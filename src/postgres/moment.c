/*
 * moment.c
 *		A snapshot, and the transactions around it that may yet commit rows with lesser cursors.
 *
 * A transaction can hold a value from a sequence before it has an xid, so writers are known by
 * their locks: nextval() and every write take RowExclusiveLock first, and keep it until after the
 * commit is visible.  A transaction that has only read can still write later, but then it draws a
 * greater number, and its now() is bounded by its start.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_class.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/latch.h"
#include "storage/lock.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "postgres/moment.h"
#include "base/wait.h"

#define AWAIT_MS 1000
#define POLL_MS 20

/* A restart takes a prepared transaction's virtual xid, so it may be any writer that we knew. */
#define RECOVERED_WRITER " recovered "

static bool
is_write_lock(const LockInstanceData *lock)
{
	Oid relid = lock->locktag.locktag_field2;

	/* VACUUM takes this lock on indexes, and ANALYZE on catalogs. */
	return lock->locktag.locktag_type == LOCKTAG_RELATION &&
		   lock->locktag.locktag_field1 == MyDatabaseId && lock->pid != MyProcPid &&
		   (lock->holdMask & LOCKBIT_ON(RowExclusiveLock)) != 0 && relid >= FirstNormalObjectId &&
		   get_rel_relkind(relid) != RELKIND_INDEX;
}

/* Virtual xids, each with a space on both sides. */
static char *
list_writers(bool *has_prepared)
{
	LockData *locks = GetLockStatusData();
	StringInfoData writers;

	initStringInfo(&writers);
	for (int i = 0; i < locks->nelements; i++)
	{
		const LockInstanceData *lock = &locks->locks[i];
		int process = compat_lock_holder_process(lock);
		const char *writer;

		if (!is_write_lock(lock))
			continue;
		*has_prepared |= lock->pid == 0;
		writer = process == INVALID_PROC_NUMBER
					 ? RECOVERED_WRITER
					 : psprintf(" %d/%u ", process, compat_lock_holder_xid(lock));
		if (strstr(writers.data, writer) == NULL)
			appendStringInfoString(&writers, writer);
	}
	pfree(locks->locks);
	return writers.data;
}

/* Our caller counts too: it may go on to write. */
static TimestampTz
oldest_transaction_start(void)
{
	TimestampTz oldest = GetCurrentTimestamp();

	pgstat_clear_backend_activity_snapshot();
	for (int i = 1; i <= pgstat_fetch_stat_numbackends(); i++)
	{
		const PgBackendStatus *backend = &pgstat_get_local_beentry_by_index(i)->backendStatus;

		if (backend->st_databaseid == MyDatabaseId && backend->st_procpid != MyProcPid &&
			backend->st_backendType != B_AUTOVAC_WORKER && backend->st_xact_start_timestamp != 0)
			oldest = Min(oldest, backend->st_xact_start_timestamp);
	}
	pgstat_clear_backend_activity_snapshot();
	return oldest;
}

static uint64
transactions_ended(void)
{
	uint64 count;

	LWLockAcquire(ProcArrayLock, LW_SHARED);
	count = TransamVariables->xactCompletionCount;
	LWLockRelease(ProcArrayLock);
	return count;
}

Moment *
moment_take(void)
{
	Moment *moment = palloc0(sizeof(Moment));
	uint64 ended;

	moment->oldest_start = oldest_transaction_start();
	moment->writers_before = list_writers(&moment->has_prepared);

	ended = transactions_ended();
	moment->snapshot = RegisterSnapshot(GetTransactionSnapshot());
	moment->writers_after = list_writers(&moment->has_prepared);

	/* A writer that the snapshot misses may have ended before it could be listed. */
	moment->quiet = moment->writers_after[0] == '\0' && transactions_ended() == ended;
	return moment;
}

void
moment_end(Moment *moment)
{
	UnregisterSnapshot(moment->snapshot);
}

static bool
share_a_writer(const char *earlier, const char *now)
{
	if (earlier[0] != '\0' && strstr(now, RECOVERED_WRITER) != NULL)
		return true;
	while (earlier[0] != '\0')
	{
		size_t length = strcspn(earlier + 1, " ") + 2;

		if (strstr(now, pnstrdup(earlier, length)) != NULL)
			return true;
		earlier += strnlen(earlier, length);
	}
	return false;
}

bool
moment_is_past(const Moment *moment, const char *writers)
{
	return !share_a_writer(writers, moment->writers_before);
}

void
moment_await_writers(const Moment *moment)
{
	bool has_prepared = false;

	for (int waited = 0;
		 waited < AWAIT_MS && share_a_writer(moment->writers_after, list_writers(&has_prepared));
		 waited += POLL_MS)
	{
		WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, POLL_MS,
				  wait_event(WAIT_FOR_WRITERS));
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}
