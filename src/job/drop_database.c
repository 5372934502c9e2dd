/*
 * drop_database.c
 *		Keeping the launcher's workers out of the way of DROP DATABASE.
 *
 * They are nobody's sessions, so like autovacuum they give way.  Even FORCE would not end one that
 * holds a replication slot.  If the database stays after all, the launcher starts them again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/syscache.h"

#include "job/drop_database.h"
#include "job/worker.h"

static ProcessUtility_hook_type next_hook;

static void
stop_launched_workers(const char *name)
{
	Oid database = get_database_oid(name, true);

	if (!OidIsValid(database) || database == MyDatabaseId ||
		!has_privs_of_role(GetUserId(), GetSysCacheOid1(DATABASEOID, Anum_pg_database_datdba,
														ObjectIdGetDatum(database))))
		return;

	/* The statement takes this lock next.  It keeps new workers from connecting. */
	LockSharedObject(DatabaseRelationId, database, 0, AccessExclusiveLock);
	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		const PGPROC *process = &ProcGlobal->allProcs[i];
		pid_t pid = process->pid;

		if (process->databaseId == database && worker_is_launched(pid))
			worker_stop(pid);
	}
}

static void
process_utility(PlannedStmt *statement, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *receiver, QueryCompletion *completion)
{
	if (IsA(statement->utilityStmt, DropdbStmt) && context == PROCESS_UTILITY_TOPLEVEL &&
		!IsTransactionBlock() && !XactReadOnly)
		stop_launched_workers(((DropdbStmt *) statement->utilityStmt)->dbname);
	(next_hook != NULL ? next_hook : standard_ProcessUtility)(
		statement, text, read_only_tree, context, params, environment, receiver, completion);
}

void
drop_database_install_hook(void)
{
	next_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
