/*
 * wal_feed.c
 *		The feed of a cdc job on this database: logical decoding, in the run's own process.
 *
 * The bookmarks say where to go on, and the slot only keeps the WAL: it is confirmed after they
 * have committed, and a crash may move it back.  Decoding stays inside a transaction, since
 * outside one PostgreSQL would stop counting this process's snapshots when it vacuums.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlogutils.h"
#include "miscadmin.h"
#include "replication/decode.h"
#include "replication/logical.h"
#include "replication/slot.h"
#include "storage/lmgr.h"
#include "storage/standby.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/finding.h"
#include "postgres/plugin.h"
#include "postgres/slot.h"
#include "postgres/wal_feed.h"

/* Past this, a large transaction goes to files.  The default alone would be all that we may use. */
#define DECODING_MEMORY "16MB"

typedef struct WalFeed
{
	Feed base;
	const char *job;
	bool allow_unbounded_wal;
	WalFeedJoin join;

	MemoryContext context;
	MemoryContextCallback on_reset;
	LogicalDecodingContext *decoder; /* NULL before the first fill */
	XLogRecPtr position;			 /* all commits before it have been taken in */
	XLogRecPtr goal;				 /* while a fill has stopped short of it */

	List *tables; /* of Captured, in this round */
} WalFeed;

static XLogRecPtr
oldest_of(List *bookmarks)
{
	XLogRecPtr oldest = PG_UINT64_MAX;
	ListCell *cell;

	foreach(cell, bookmarks)
		oldest = Min(oldest, lsn_parse(((Bookmark *) lfirst(cell))->value));
	return oldest;
}

static void
release_slot(void *unused)
{
	plugin_use_intake(NULL);
	if (MyReplicationSlot != NULL)
		ReplicationSlotRelease();
}

/* The slot comes before the tables' locks, since making it waits for every writer. */
static void
attach(Feed *base, List *sources, List *bookmarks)
{
	WalFeed *feed = (WalFeed *) base;
	int memory_kb = feed_table_memory_kb(sources);
	ListCell *cell;

	if (XLogRecPtrIsInvalid(feed->position))
	{
		slot_check_settings(feed->allow_unbounded_wal);
		plugin_use_intake(plugin_create_intake(NIL));
		feed->position = bookmarks != NIL ? oldest_of(bookmarks) : slot_create(feed->job);
		slot_check_reaches(feed->job, feed->position);
	}

	feed->tables = NIL;
	foreach(cell, sources)
		feed->tables = lappend(feed->tables, feed->join(lfirst(cell), memory_kb));
}

static void
start_decoder(WalFeed *feed)
{
	MemoryContext caller = MemoryContextSwitchTo(feed->context);

	SetConfigOption("logical_decoding_work_mem", DECODING_MEMORY, PGC_USERSET,
					PGC_S_DYNAMIC_DEFAULT);
	compat_acquire_slot(slot_name(feed->job));
	feed->decoder = CreateDecodingContext(feed->position, NIL, false,
										  XL_ROUTINE(.page_read = read_local_xlog_page,
													 .segment_open = wal_segment_open,
													 .segment_close = wal_segment_close),
										  NULL, NULL, NULL);
	XLogBeginRead(feed->decoder->reader, MyReplicationSlot->data.restart_lsn);
	MemoryContextSwitchTo(caller);
}

static void
decode(WalFeed *feed, const Intake *intake)
{
	XLogReaderState *reader = feed->decoder->reader;
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;

	/* The caches must mix no entries from the past with those from the present. */
	InvalidateSystemCaches();
	while (reader->EndRecPtr < feed->goal && intake->bytes < FEED_ROUND_BYTES)
	{
		char *problem = NULL;

		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(feed->decoder->context);
		if (XLogReadRecord(reader, &problem) != NULL)
			LogicalDecodingProcessRecord(feed->decoder, reader);
		else if (problem != NULL)
			ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
					errmsg("could not read WAL: %s", problem));
	}
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
	InvalidateSystemCaches();
	feed->position = Max(feed->position, reader->EndRecPtr);
}

static bool
fill(Feed *base)
{
	WalFeed *feed = (WalFeed *) base;
	Intake *intake = plugin_create_intake(feed->tables);
	XLogRecPtr start = feed->position;
	Snapshot now = GetTransactionSnapshot();
	ListCell *cell;

	intake->before = visibility_load(visibility_save(now), now);
	plugin_use_intake(intake);
	if (feed->decoder == NULL)
		start_decoder(feed);

	/* That record lets the slot free its WAL, and flushing it flushes asynchronous commits. */
	if (feed->goal <= feed->position)
	{
		feed->goal = LogStandbySnapshot();
		XLogFlush(feed->goal);
	}
	decode(feed, intake);

	/* A commit is in the WAL before it shows, and for long if it waits for a standby. */
	foreach(cell, intake->recent)
		XactLockTableWait(lfirst_oid(cell), NULL, NULL, XLTW_None);
	foreach(cell, feed->tables)
	{
		((Captured *) lfirst(cell))->start = start;
		((Captured *) lfirst(cell))->end = feed->position;
	}
	return feed->position < feed->goal;
}

/* A job whose first copy failed keeps no WAL. */
static void
confirm(Feed *base, List *bookmarks)
{
	WalFeed *feed = (WalFeed *) base;

	if (bookmarks == NIL)
	{
		release_slot(NULL);
		slot_drop(feed->job);
		feed->decoder = NULL;
		feed->position = feed->goal = InvalidXLogRecPtr;
	}
	else if (feed->decoder != NULL)
	{
		LogicalConfirmReceivedLocation(oldest_of(bookmarks));
		ReplicationSlotMarkDirty();
		ReplicationSlotSave();
	}
}

/* A run that has the slot may have confirmed it past these bookmarks. */
static void
check(Feed *base, List *bookmarks)
{
	WalFeed *feed = (WalFeed *) base;

	slot_check_settings(feed->allow_unbounded_wal);
	if (bookmarks == NIL)
		slot_check_may_create(feed->job);
	else if (!slot_is_in_use(feed->job))
		slot_check_reaches(feed->job, oldest_of(bookmarks));
	finding_ok("settings", "The server is set up for \"cdc\", and replication slot %s %s.",
			   slot_name(feed->job),
			   bookmarks == NIL ? "can be created" : "has the changes that the job needs");
}

static const FeedOps wal_feed_ops = {
	.attach = attach, .fill = fill, .confirm = confirm, .check = check};

Feed *
wal_feed_open(const char *job, bool allow_unbounded_wal, WalFeedJoin join)
{
	WalFeed *feed = palloc(sizeof(WalFeed));

	*feed = (WalFeed){{&wal_feed_ops},		job,		   allow_unbounded_wal, join,
					  CurrentMemoryContext, {release_slot}};
	MemoryContextRegisterResetCallback(feed->context, &feed->on_reset);
	return &feed->base;
}
