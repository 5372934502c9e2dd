/*
 * lock_wait.c
 *		The deadline on a worker's waits for locks and for other transactions.
 *
 * lock_timeout ends both.  By the time of its error the process has left the lock's queue, so the
 * lock is noted when the timeout's signal arrives.
 */
#include "postgres.h"

#include <signal.h>

#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "job/lock_wait.h"

#define DEFAULT_LOCK_TIMEOUT "10min"

static LOCKTAG awaited_tag;
static volatile sig_atomic_t awaited_mode = NoLock;

static void
on_cancel(SIGNAL_ARGS)
{
	const LOCK *lock = MyProc != NULL ? MyProc->waitLock : NULL;

	if (lock != NULL)
	{
		awaited_tag = lock->tag;
		awaited_mode = MyProc->waitLockMode;
	}
	StatementCancelHandler(postgres_signal_arg);
}

/* The processes that hold the lock in a mode that conflicts; if none, those queued for one. */
static List *
find_blockers(LOCKMODE mode)
{
	LOCKMASK conflicts = GetLockTagsMethodTable(&awaited_tag)->conflictTab[mode];
	LockData *locks = GetLockStatusData();
	List *holders = NIL;
	List *waiters = NIL;

	for (int i = 0; i < locks->nelements; i++)
	{
		const LockInstanceData *lock = &locks->locks[i];

		if (lock->pid == MyProcPid || memcmp(&lock->locktag, &awaited_tag, sizeof(LOCKTAG)) != 0)
			continue;
		if (lock->holdMask & conflicts)
			holders = list_append_unique_int(holders, lock->pid);
		else if (LOCKBIT_ON(lock->waitLockMode) & conflicts)
			waiters = list_append_unique_int(waiters, lock->pid);
	}
	return holders != NIL ? holders : waiters;
}

static void
name_blockers(void *unused)
{
	LOCKMODE mode = awaited_mode;
	StringInfoData text;
	ListCell *cell;

	if (mode == NoLock || geterrcode() != ERRCODE_LOCK_NOT_AVAILABLE)
		return;
	awaited_mode = NoLock;

	initStringInfo(&text);
	if (awaited_tag.locktag_type == LOCKTAG_RELATION)
		appendStringInfo(&text, "a lock on \"%s\"", get_rel_name(awaited_tag.locktag_field2));
	else
		DescribeLockTag(&text, &awaited_tag);
	foreach(cell, find_blockers(mode))
	{
		appendStringInfoString(&text, foreach_current_index(cell) == 0 ? ", blocked by " : ", ");
		if (lfirst_int(cell) != 0)
			appendStringInfo(&text, "process %d", lfirst_int(cell));
		else
			appendStringInfoString(&text, "a prepared transaction");
	}
	errdetail("The run waited for %s.", text.data);
	errhint("End what blocks it (see pg_stat_activity and pg_prepared_xacts), or raise "
			"lock_timeout for the job's owner with ALTER ROLE.");
}

void
lock_wait_limit(void)
{
	static ErrorContextCallback context = {.callback = name_blockers};

	SetConfigOption("lock_timeout", DEFAULT_LOCK_TIMEOUT, PGC_USERSET, PGC_S_DYNAMIC_DEFAULT);
	pqsignal(SIGINT, on_cancel);
	error_context_stack = &context;
}
