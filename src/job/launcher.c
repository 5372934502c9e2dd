/*
 * launcher.c
 *		The worker that starts the jobs that have "every", in all databases.
 *
 * It is connected to none of them.  It sends a scout to each when it starts, and later only to one
 * whose jobs have changed.  In between it sleeps until a job is due or a worker ends.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "job/launcher.h"
#include "job/mailbox.h"
#include "job/scout.h"
#include "job/transaction.h"
#include "job/timetable.h"

#define LAUNCHER_NAME "rivet launcher"
#define RESTART_SECONDS 1
#define FIRST_RETRY USECS_PER_SEC
#define MAX_RETRY (2 * USECS_PER_MINUTE)

/* Nothing tells us when another's worker ends. */
#define SLOT_RETRY (USECS_PER_SEC / 4)

/* pg_database.datconnlimit after a DROP DATABASE that was cut off. */
#define HALF_DROPPED (-2)

typedef struct Backoff
{
	int64 delay; /* 0 unless the last attempt failed */
	TimestampTz until;
} Backoff;

typedef struct Entry
{
	ScheduledJob job;
	Backoff backoff;
	bool is_listed;	 /* by the last scout; if not, it stays only until its worker ends */
	bool is_changed; /* since its worker started, which may be why that ends */
	bool is_refused; /* the log says that there are too many continuous jobs */

	dsm_segment *segment; /* NULL unless it runs */
	BackgroundWorkerHandle *worker;
} Entry;

typedef struct Database
{
	Oid oid;
	List *entries;
	bool is_open;  /* it exists, takes connections and is no template */
	bool is_stale; /* its jobs do not start until a scout has been there */
	Backoff backoff;
} Database;

static List *databases;
static Scout scout;

/* For one turn of the loop. */
static TimestampTz now;
static TimestampTz wake_at;

/* The rest are for parallel queries, subscriptions and rivet_run(). */
static int
max_workers(void)
{
	return Max(max_worker_processes / 2, 1);
}

/* One worker is left for jobs with an interval, which would otherwise never get a turn. */
bool
launcher_admits_continuous(const char *job, int others, int elevel)
{
	if (others < max_workers() - 1)
		return true;
	ereport(elevel, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("no background worker is left for continuous job \"%s\"", job),
			errdetail("With max_worker_processes at %d, at most %d can run.", max_worker_processes,
					  max_workers() - 1),
			errhint("Put several tables in one job.  Or run this, and then restart the server:\n"
					"ALTER SYSTEM SET max_worker_processes = %d;",
					2 * (others + 2)));
	return false;
}

static void
back_off(Backoff *backoff, int64 limit)
{
	backoff->delay = Min(Max(2 * backoff->delay, FIRST_RETRY), limit);
	backoff->until = now + backoff->delay;
}

/* If not yet, we wake when it has. */
static bool
has_come(TimestampTz moment)
{
	if (moment > now)
		wake_at = Min(wake_at, moment);
	return moment <= now;
}

static Database *
database_of(Oid oid)
{
	Database *database;
	ListCell *cell;

	foreach(cell, databases)
	{
		if (((Database *) lfirst(cell))->oid == oid)
			return lfirst(cell);
	}
	database = palloc0(sizeof(Database));
	database->oid = oid;
	databases = lappend(databases, database);
	return database;
}

static Entry *
find_entry(const Database *database, const char *name)
{
	ListCell *cell;

	foreach(cell, database->entries)
	{
		if (strcmp(((Entry *) lfirst(cell))->job.name, name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

/* Sets `is_open` of the one database; or, given InvalidOid, of all, which become stale. */
static void
look_up_databases(Oid only)
{
	MemoryContext caller;
	Relation catalog;
	TableScanDesc scan;
	HeapTuple tuple;

	transaction_begin();
	caller = MemoryContextSwitchTo(CurTransactionContext);
	catalog = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(catalog, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database row = (Form_pg_database) GETSTRUCT(tuple);
		Database *database;

		if (OidIsValid(only) && row->oid != only)
			continue;
		MemoryContextSwitchTo(caller);
		database = database_of(row->oid);
		MemoryContextSwitchTo(CurTransactionContext);
		database->is_stale = true;
		database->is_open =
			row->datallowconn && !row->datistemplate && row->datconnlimit != HALF_DROPPED;
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	MemoryContextSwitchTo(caller);
	transaction_commit_locally();
}

/* A retry that is owed comes at once, and the next delay is the first again. */
static void
note_change(Entry *entry)
{
	entry->is_changed = true;
	entry->backoff = (Backoff){.delay = Min(entry->backoff.delay, 1)};
}

static void
read_mail(void)
{
	Mail mail;

	mailbox_collect(&mail);
	if (mail.overflowed)
		look_up_databases(InvalidOid);
	for (int i = 0; i < mail.count; i++)
	{
		Database *database = database_of(mail.jobs[i].database);
		Entry *entry = find_entry(database, mail.jobs[i].name);

		database->is_stale = true;
		database->backoff = (Backoff){0};
		if (entry != NULL)
			note_change(entry);
	}
}

static void
take_schedule(Database *database, List *jobs)
{
	ListCell *cell;

	foreach(cell, database->entries)
		((Entry *) lfirst(cell))->is_listed = false;
	foreach(cell, jobs)
	{
		ScheduledJob *job = lfirst(cell);
		Entry *entry = find_entry(database, job->name);

		if (entry == NULL)
		{
			entry = palloc0(sizeof(Entry));
			database->entries = lappend(database->entries, entry);
		}

		/* The scout may have come in the middle of a run. */
		if (entry->job.created_at == job->created_at)
			job->last_start = entry->job.last_start;
		entry->job = *job;
		entry->is_listed = true;
	}
}

static void
receive_scout(void)
{
	Database *database;

	if (scout.segment == NULL || !scout_has_returned(&scout))
		return;
	database = database_of(scout.database);
	if (scout.is_complete)
	{
		take_schedule(database, scout.jobs);
		database->backoff = (Backoff){0};
	}
	else
	{
		database->is_stale = true;
		back_off(&database->backoff, MAX_RETRY);
	}
	list_free_deep(scout.jobs);
}

/* A database that had jobs and is closed for a while is looked up again, until it opens or goes. */
static void
visit(Database *database)
{
	database->is_open = database->is_stale = false;
	look_up_databases(database->oid);
	if (database->is_open && scout_send(&scout, database->oid))
		database->is_stale = false;
	else if (database->is_open)
		has_come(now + SLOT_RETRY);
	else if (database->is_stale && database->entries != NIL)
	{
		back_off(&database->backoff, MAX_RETRY);
		has_come(database->backoff.until);
	}
	else
	{
		database->is_stale = false;
		take_schedule(database, NIL);
	}
}

static void
release_worker(Entry *entry)
{
	dsm_detach(entry->segment);
	entry->segment = NULL;
}

static void
reap(Database *database, Entry *entry)
{
	const WorkerShared *run = dsm_segment_address(entry->segment);
	pid_t pid;

	if (GetBackgroundWorkerPid(entry->worker, &pid) != BGWH_STOPPED)
		return;

	/* Its job, its owner or its database may have gone without a word. */
	database->is_stale |= !run->has_begun;
	if (run->succeeded || (run->task == WORKER_CONTINUOUS && run->duration > MAX_RETRY))
		entry->backoff = (Backoff){0};
	if (!run->succeeded)
		back_off(&entry->backoff,
				 run->task == WORKER_INTERVAL ? Min(entry->job.every, MAX_RETRY) : MAX_RETRY);
	if (entry->is_changed)
		note_change(entry);
	pfree(entry->worker);
	release_worker(entry);
}

static TimestampTz
due_at(const Entry *entry)
{
	if (entry->backoff.delay != 0)
		return entry->backoff.until;
	return entry->job.every == EVERY_CONTINUOUS || entry->job.last_start == 0
			   ? 0
			   : entry->job.last_start + entry->job.every;
}

static bool
launch(const Database *database, Entry *entry)
{
	WorkerTask task = entry->job.every == EVERY_CONTINUOUS ? WORKER_CONTINUOUS : WORKER_INTERVAL;
	char *run_id = worker_new_run_id();

	entry->segment =
		worker_create_segment(task, database->oid, entry->job.owner, entry->job.name, run_id);
	pfree(run_id);
	if (!worker_register(entry->segment, &entry->worker))
	{
		release_worker(entry);
		has_come(now + SLOT_RETRY);
		return false;
	}
	entry->job.last_start = now;
	entry->is_changed = entry->is_refused = false;
	return true;
}

typedef struct Census
{
	int running;
	int continuous;
} Census;

/* Deals with the workers that have ended and the jobs that have gone, and counts the rest. */
static void
tidy(Database *database, Census *census)
{
	ListCell *cell;

	foreach(cell, database->entries)
	{
		Entry *entry = lfirst(cell);

		if (entry->segment != NULL)
			reap(database, entry);
		if (entry->segment != NULL)
		{
			census->running++;
			census->continuous += entry->job.every == EVERY_CONTINUOUS;
		}
		else if (!entry->is_listed)
		{
			database->entries = foreach_delete_current(database->entries, cell);
			pfree(entry);
		}
	}
}

static bool
may_start(Entry *entry, const Census *census)
{
	if (entry->segment != NULL || !entry->is_listed || !has_come(due_at(entry)))
		return false;
	if (entry->job.every == EVERY_CONTINUOUS)
		entry->is_refused = !launcher_admits_continuous(entry->job.name, census->continuous,
														entry->is_refused ? DEBUG1 : WARNING);
	return entry->job.every != EVERY_CONTINUOUS || !entry->is_refused;
}

/* The one that has waited longest goes first, so that none starves. */
static bool
launch_next(Census *census)
{
	const Database *home = NULL;
	Entry *next = NULL;
	ListCell *outer;
	ListCell *inner;

	foreach(outer, databases)
	{
		const Database *database = lfirst(outer);

		if (database->is_stale || (scout.segment != NULL && scout.database == database->oid))
			continue;
		foreach(inner, database->entries)
		{
			if (may_start(lfirst(inner), census) &&
				(next == NULL || due_at(lfirst(inner)) < due_at(next)))
			{
				home = database;
				next = lfirst(inner);
			}
		}
	}
	if (next == NULL || census->running >= max_workers() || !launch(home, next))
		return false;
	census->running++;
	census->continuous += next->job.every == EVERY_CONTINUOUS;
	return true;
}

/* A continuous run that is under way has no next. */
static void
publish_timetable(void)
{
	List *appointments = NIL;
	ListCell *outer;
	ListCell *inner;

	foreach(outer, databases)
	{
		const Database *database = lfirst(outer);

		foreach(inner, database->entries)
		{
			const Entry *entry = lfirst(inner);
			Appointment *next;

			if (!entry->is_listed ||
				(entry->segment != NULL && entry->job.every == EVERY_CONTINUOUS))
				continue;
			next = palloc(sizeof(Appointment));
			*next = (Appointment){database->oid, entry->job.owner};
			strlcpy(next->job, entry->job.name, sizeof(next->job));
			next->due_at = entry->segment != NULL ? entry->job.last_start + entry->job.every
												  : Max(due_at(entry), now);
			appointments = lappend(appointments, next);
		}
	}
	timetable_publish(appointments);
	list_free_deep(appointments);
}

static void
take_turn(void)
{
	Census census = {0};
	ListCell *cell;

	now = GetCurrentTimestamp();
	wake_at = now + USECS_PER_HOUR;
	read_mail();
	receive_scout();
	foreach(cell, databases)
	{
		Database *database = lfirst(cell);

		tidy(database, &census);
		if (database->is_stale && scout.segment == NULL && has_come(database->backoff.until))
			visit(database);
	}
	while (launch_next(&census))
		continue;
	publish_timetable();
}

/* The next launcher would not know of them. */
static void
stop_workers(int code, Datum unused)
{
	ListCell *outer;
	ListCell *inner;

	foreach(outer, databases)
	{
		foreach(inner, ((Database *) lfirst(outer))->entries)
		{
			if (((Entry *) lfirst(inner))->segment != NULL)
				TerminateBackgroundWorker(((Entry *) lfirst(inner))->worker);
		}
	}
}

void
rivet_launcher_main(Datum unused)
{
	worker_take_signals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	MemoryContextSwitchTo(TopMemoryContext);
	before_shmem_exit(stop_workers, 0);

	look_up_databases(InvalidOid);
	for (;;)
	{
		take_turn();
		worker_idle(TimestampDifferenceMilliseconds(GetCurrentTimestamp(), wake_at));
	}
}

/* On a standby it starts with the promotion. */
void
launcher_register(void)
{
	BackgroundWorker worker = {
		.bgw_name = LAUNCHER_NAME,
		.bgw_type = LAUNCHER_NAME,
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = RESTART_SECONDS,
		.bgw_library_name = "rivet",
		.bgw_function_name = "rivet_launcher_main",
	};

	mailbox_request();
	RegisterBackgroundWorker(&worker);
}
