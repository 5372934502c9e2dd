/*
 * drops.c
 *		What becomes of jobs when their owners, their servers or the extension go.
 *
 * PostgreSQL decides by the jobs' anchors, and these event triggers do the rest.  A run is stopped
 * at once, since it holds locks that the statement needs; that loses nothing if the statement is
 * rolled back.  Slots go only at the commit.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_foreign_server.h"
#include "commands/event_trigger.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "job/anchor.h"
#include "job/catalog.h"
#include "job/every.h"
#include "job/locks.h"
#include "job/pause.h"
#include "job/systems.h"

/* Where the extension stands in the catalogs. */
typedef struct Extension
{
	Oid owner;
	const char *schema;
	Oid schema_owner;
	bool has_servers;
} Extension;

PG_FUNCTION_INFO_V1(rivet_before_ddl);
PG_FUNCTION_INFO_V1(rivet_after_drop);

/* Stops any run of the job, and keeps the next from starting until the transaction ends. */
static void
seize(const Job *job)
{
	pid_t worker;

	every_hold_off(job);
	worker = worker_of_job(job->name);
	if (worker != 0)
		worker_stop(worker);
	lock_job(job->name, false);
}

static void
release(const Job *job)
{
	seize(job);
	if (pause_has_own_intent(job))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("job \"%s\" has a commit open in its target", job->name),
				errdetail("Only the job's own credentials can finish it."),
				errhint("First run: SELECT rivet_drop_job(%s);", quote_literal_cstr(job->name)));
	systems_release_feed(job->name);
}

static Extension
find_extension(void)
{
	char **row = catalog_first(catalog_query(
		"SELECT extowner, nspname, nspowner, (SELECT 1 FROM pg_foreign_server s "
		"  JOIN pg_depend ON classid = 'pg_foreign_data_wrapper'::regclass AND objid = s.srvfdw "
		"  WHERE refclassid = e.tableoid AND refobjid = e.oid LIMIT 1) "
		"FROM pg_extension e JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = $1",
		"rivet"));

	return (Extension){atooid(row[0]), row[1], atooid(row[2]), row[3] != NULL};
}

static bool
names(const DropStmt *drop, const char *name)
{
	return list_member(drop->objects, makeString(pstrdup(name)));
}

/* PostgreSQL refuses the statement for the superuser that initdb made. */
static bool
may_drop_owned(const DropOwnedStmt *drop, Oid owner)
{
	ListCell *cell;

	foreach(cell, drop->roles)
	{
		if (get_rolespec_oid(lfirst(cell), false) == owner)
			return owner != BOOTSTRAP_SUPERUSERID && has_privs_of_role(GetUserId(), owner);
	}
	return false;
}

static bool
owned_drops_extension(const DropOwnedStmt *drop)
{
	Extension rivet = find_extension();

	return may_drop_owned(drop, rivet.owner) ||
		   (drop->behavior == DROP_CASCADE && may_drop_owned(drop, rivet.schema_owner));
}

/* Runs are not to be stopped for a statement that lacks the right, or the CASCADE that it needs. */
static bool
drops_extension(const DropStmt *drop)
{
	Extension rivet;

	if (drop->removeType == OBJECT_SCHEMA && drop->behavior == DROP_CASCADE)
	{
		rivet = find_extension();
		return names(drop, rivet.schema) && has_privs_of_role(GetUserId(), rivet.schema_owner);
	}
	if (drop->removeType != OBJECT_EXTENSION || !names(drop, "rivet"))
		return false;
	rivet = find_extension();
	return has_privs_of_role(GetUserId(), rivet.owner) &&
		   (drop->behavior == DROP_CASCADE || !rivet.has_servers || list_length(drop->objects) > 1);
}

static List *
all_jobs(void)
{
	return catalog_column(catalog_execute("SELECT job FROM rivet.definitions", NULL, 0));
}

static void
release_all_jobs(void)
{
	ListCell *cell;

	catalog_execute("LOCK rivet.definitions IN SHARE MODE", NULL, 0);
	foreach(cell, all_jobs())
		release(job_load(lfirst(cell)));
}

/* Their runs hold locks on the tables that are to go. */
static void
seize_owned_jobs(const DropOwnedStmt *drop)
{
	ListCell *cell;

	foreach(cell, all_jobs())
	{
		Job *job = may_drop_owned(drop, anchor_owner(lfirst(cell))) ? job_load(lfirst(cell)) : NULL;

		if (job != NULL)
			seize(job);
	}
}

static void
follow_rename(const RenameStmt *rename)
{
	Oid server = get_foreign_server_oid(strVal(rename->object), false);
	ListCell *cell;

	if (!has_privs_of_role(GetUserId(), GetForeignServer(server)->owner))
		return;
	LockDatabaseObject(ForeignServerRelationId, server, 0, AccessExclusiveLock);
	anchor_link_restored();
	foreach(cell, anchor_jobs_of_server(server))
	{
		Job *job = job_load(lfirst(cell));

		/* A continuous run would go on looking for the old name. */
		every_hold_off(job);
		lock_job(job->name, false);
		anchor_rename_server(job, server, rename->newname);
	}
}

Datum
rivet_before_ddl(PG_FUNCTION_ARGS)
{
	const EventTriggerData *event = (EventTriggerData *) fcinfo->context;
	const Node *statement;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired as an event trigger");
	statement = event->parsetree;
	if (event->tag == CMDTAG_DROP_SERVER || event->tag == CMDTAG_DROP_OWNED)
		anchor_link_restored();

	if (IsA(statement, RenameStmt))
		follow_rename((const RenameStmt *) statement);
	else if ((IsA(statement, DropStmt) && drops_extension((const DropStmt *) statement)) ||
			 (IsA(statement, DropOwnedStmt) &&
			  owned_drops_extension((const DropOwnedStmt *) statement)))
		release_all_jobs();
	else if (IsA(statement, DropOwnedStmt))
		seize_owned_jobs((const DropOwnedStmt *) statement);
	PG_RETURN_VOID();
}

Datum
rivet_after_drop(PG_FUNCTION_ARGS)
{
	List *rows = catalog_query("SELECT address_names[2] FROM pg_event_trigger_dropped_objects() "
							   "WHERE object_type = 'function' AND schema_name = $1",
							   ANCHOR_SCHEMA);
	ListCell *cell;

	foreach(cell, catalog_column(rows))
	{
		Job *job = job_load(lfirst(cell));

		if (job == NULL)
			continue;
		release(job);
		job_delete(job);
	}
	PG_RETURN_VOID();
}
