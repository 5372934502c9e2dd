/*
 * transaction.c
 *		A worker's transactions.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xloginsert.h"
#include "catalog/pg_control.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "job/transaction.h"

static bool has_lazy_commits;

static void
in_same_context(void (*step)(void))
{
	MemoryContext context = CurrentMemoryContext;

	step();
	MemoryContextSwitchTo(context);
}

void
transaction_begin(void)
{
	SetCurrentStatementStartTimestamp();
	in_same_context(StartTransactionCommand);
}

static void
commit_at(const char *level)
{
	set_config_option("synchronous_commit", level, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL,
					  true, 0, false);
	in_same_context(CommitTransactionCommand);
}

/* A target is told to commit on the strength of this one, so it must not be lost in a crash. */
void
transaction_commit(void)
{
	commit_at(synchronous_commit == SYNCHRONOUS_COMMIT_OFF
				  ? "local"
				  : pstrdup(GetConfigOption("synchronous_commit", false, false)));
}

void
transaction_commit_locally(void)
{
	commit_at("local");
}

void
transaction_commit_lazily(void)
{
	has_lazy_commits |= TransactionIdIsValid(GetTopTransactionIdIfAny());
	commit_at("off");
}

/* A commit waits for all WAL before it, but only if its transaction has an ID and has logged. */
void
transaction_flush(void)
{
	if (!has_lazy_commits)
		return;
	transaction_begin();
	GetTopTransactionId();
	XLogBeginInsert();
	XLogRegisterData((char *) &has_lazy_commits, sizeof(has_lazy_commits));
	XLogInsert(RM_XLOG_ID, XLOG_NOOP);
	transaction_commit();
	has_lazy_commits = false;
}

void
transaction_abort(void)
{
	in_same_context(AbortOutOfAnyTransaction);
}

ErrorData *
transaction_try(void (*call)(void *), void *argument)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context = AllocSetContextCreate(caller, "rivet attempt", ALLOCSET_DEFAULT_SIZES);
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		MemoryContextSwitchTo(context);
		call(argument);
	}
	PG_CATCH();
	{
		if (geterrcode() == ERRCODE_QUERY_CANCELED)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		transaction_abort();
	}
	PG_END_TRY();

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return error;
}

void
transaction_pin_setting(const char *name, const char *value)
{
	SetConfigOption(name, value, PGC_USERSET, PGC_S_SESSION);
}
