/*
 * slot.c
 *		A cdc job's replication slot.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "replication/slot.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"
#include "utils/snapmgr.h"
#include "utils/varlena.h"

#include "base/compat.h"
#include "base/text.h"
#include "postgres/slot.h"

typedef struct PendingDrop
{
	const char *slot;
	SubTransactionId subtransaction;
} PendingDrop;

/* In TopTransactionContext. */
static List *pending_drops;

char *
lsn_format(XLogRecPtr lsn)
{
	return DatumGetCString(DirectFunctionCall1(pg_lsn_out, LSNGetDatum(lsn)));
}

XLogRecPtr
lsn_parse(const char *text)
{
	return DatumGetLSN(DirectFunctionCall1(pg_lsn_in, CStringGetDatum(text)));
}

/* Slots are shared by all databases, and their names have few characters to choose from. */
char *
slot_name(const char *job)
{
	return psprintf("rivet_%u_%s", MyDatabaseId,
					TextDatumGetCString(DirectFunctionCall1(md5_text, CStringGetTextDatum(job))));
}

/* The statement that adds us to the plugins allowed, or NULL if there is no need. */
static char *
allow_plugin_statement(void)
{
	const char *allowed = GetConfigOption("output_plugin_libraries", true, false);
	StringInfoData statement;
	List *plugins = NIL;
	ListCell *cell;

	if (allowed == NULL)
		return NULL;
	SplitGUCList(pstrdup(allowed), ',', &plugins);
	if (text_is_among(SLOT_PLUGIN, plugins))
		return NULL;
	initStringInfo(&statement);
	appendStringInfoString(&statement, "ALTER SYSTEM SET output_plugin_libraries = ");
	foreach(cell, plugins)
		appendStringInfo(&statement, "%s, ", quote_literal_cstr(lfirst(cell)));
	return psprintf("%s'" SLOT_PLUGIN "';\n", statement.data);
}

void
slot_check_settings(bool allow_unbounded_wal)
{
	const char *plugin = allow_plugin_statement();
	bool unbounded = max_slot_wal_keep_size_mb < 0 && !allow_unbounded_wal;
	bool needs_restart = wal_level < WAL_LEVEL_LOGICAL || max_replication_slots == 0;

	if (!has_rolreplication(GetUserId()) && !superuser())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to use a replication slot"),
				errhint("A superuser can allow it with: ALTER ROLE %s REPLICATION;",
						quote_identifier(GetUserNameFromId(GetUserId(), false))));
	if (plugin == NULL && !unbounded && !needs_restart)
		return;

	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("the server is not set up for \"cdc\" replication"),
		unbounded ? errdetail("Without a limit, the slot of a job that stops can fill the disk.  "
							  "To accept that, add \"allow_unbounded_wal\": true to "
							  "\"replication\".")
				  : 0,
		errhint("Run these, and then %s:\n%s%s%s%s",
				needs_restart ? "restart the server" : "pg_reload_conf()",
				wal_level < WAL_LEVEL_LOGICAL ? "ALTER SYSTEM SET wal_level = logical;\n" : "",
				max_replication_slots == 0 ? "ALTER SYSTEM SET max_replication_slots = 10;\n" : "",
				plugin != NULL ? plugin : "",
				unbounded ? "ALTER SYSTEM SET max_slot_wal_keep_size = '20GB';\n" : ""));
}

/* The statement's one value, given the slot's name as $1; invalid if it has no row. */
static XLogRecPtr
ask_for_lsn(const char *sql, const char *job)
{
	Oid type = TEXTOID;
	Datum name = CStringGetTextDatum(slot_name(job));
	Datum lsn = (Datum) 0;
	bool isnull = true;
	XLogRecPtr result;

	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_connect();
	SPI_execute_with_args(sql, 1, &type, &name, NULL, false, 1);
	if (SPI_processed > 0)
		lsn = SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &isnull);
	result = isnull ? InvalidXLogRecPtr : DatumGetLSN(lsn);
	SPI_finish();
	PopActiveSnapshot();
	return result;
}

XLogRecPtr
slot_create(const char *job)
{
	slot_drop(job);
	return ask_for_lsn("SELECT lsn FROM pg_catalog.pg_create_logical_replication_slot("
					   "$1::pg_catalog.name, '" SLOT_PLUGIN "')",
					   job);
}

void
slot_check_reaches(const char *job, XLogRecPtr needed)
{
	XLogRecPtr confirmed = ask_for_lsn(
		"SELECT confirmed_flush_lsn FROM pg_catalog.pg_replication_slots "
		"WHERE slot_name OPERATOR(pg_catalog.=) $1 AND wal_status OPERATOR(pg_catalog.<>) 'lost' "
		"AND plugin OPERATOR(pg_catalog.=) '" SLOT_PLUGIN "'",
		job);

	if (XLogRecPtrIsInvalid(confirmed) || confirmed > needed)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("replication slot \"%s\" no longer has the changes that job \"%s\" needs",
					   slot_name(job), job),
				errdetail("It was dropped, moved on or made anew; or the job fell behind by more "
						  "than max_slot_wal_keep_size; or this is a standby that was promoted, or "
						  "a restored copy."),
				errhint("Copy the tables again after: SELECT rivet_reset(%s);",
						quote_literal_cstr(job)));
}

static bool
slot_exists(const char *name)
{
	return SearchNamedReplicationSlot(name, true) != NULL;
}

void
slot_warn_keeps_wal(const char *job)
{
	if (slot_exists(slot_name(job)))
		ereport(WARNING,
				errmsg("the replication slot of job \"%s\" keeps WAL while it is paused", job),
				max_slot_wal_keep_size_mb < 0
					? errdetail("Nothing limits that, so it can fill the disk.")
					: errdetail("Past max_slot_wal_keep_size the slot is lost, and the tables must "
								"be copied again."),
				errhint("For a long pause, give up the slot now: SELECT rivet_reset(%s);",
						quote_literal_cstr(job)));
}

void
slot_check_may_create(const char *job)
{
	for (int i = 0; i < max_replication_slots; i++)
	{
		if (!ReplicationSlotCtl->replication_slots[i].in_use)
			return;
	}
	if (!slot_exists(slot_name(job)))
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("all replication slots are in use"),
				errhint("Drop one.  Or run this, and then restart the server:\n"
						"ALTER SYSTEM SET max_replication_slots = %d;",
						2 * max_replication_slots));
}

bool
slot_is_in_use(const char *job)
{
	const ReplicationSlot *slot = SearchNamedReplicationSlot(slot_name(job), true);

	return slot != NULL && slot->active_pid != 0;
}

void
slot_drop(const char *job)
{
	if (slot_exists(slot_name(job)))
		ReplicationSlotDrop(slot_name(job), true);
}

/* After the commit an error would be a PANIC.  The only likely one is a slot in use. */
static void
drop_if_idle(const char *name)
{
	ReplicationSlot *slot = SearchNamedReplicationSlot(name, true);

	if (slot != NULL && slot->active_pid == 0 && MyReplicationSlot == NULL)
		ReplicationSlotDrop(name, true);
	else if (slot != NULL)
		ereport(WARNING, errmsg("replication slot \"%s\" is in use, and was not dropped", name),
				errhint("Drop it with pg_drop_replication_slot()."));
}

static void
at_transaction_end(XactEvent event, void *unused)
{
	ListCell *cell;

	if (event == XACT_EVENT_PRE_PREPARE && pending_drops != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot prepare a transaction that drops a job's replication slot"),
				errhint("Commit it directly."));
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT)
		return;
	foreach(cell, event == XACT_EVENT_COMMIT ? pending_drops : NIL)
		drop_if_idle(((PendingDrop *) lfirst(cell))->slot);
	pending_drops = NIL;
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
					  void *unused)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && pending_drops != NIL &&
		   ((PendingDrop *) llast(pending_drops))->subtransaction >= id)
		pending_drops = list_delete_last(pending_drops);
}

void
slot_drop_at_commit(const char *job)
{
	static bool registered;
	MemoryContext caller;
	PendingDrop *drop;

	if (!slot_exists(slot_name(job)))
		return;
	if (!registered)
	{
		RegisterXactCallback(at_transaction_end, NULL);
		RegisterSubXactCallback(at_subtransaction_end, NULL);
		registered = true;
	}
	caller = MemoryContextSwitchTo(TopTransactionContext);
	drop = palloc(sizeof(PendingDrop));
	*drop = (PendingDrop){slot_name(job), GetCurrentSubTransactionId()};
	pending_drops = lappend(pending_drops, drop);
	MemoryContextSwitchTo(caller);
}
