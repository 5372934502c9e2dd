/*
 * change_feed.c
 *		The feed of a cdc job on Spanner.
 *
 * A round takes one snapshot, and reads the stream from the oldest bookmark up to that snapshot's
 * time.  Copies and looked-up values come from the same snapshot, so a bookmark is one timestamp,
 * and Spanner keeps nothing for us.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/finding.h"
#include "spanner/change_feed.h"
#include "spanner/record.h"

/* A backlog is read in windows.  Between them a round ends early, before its snapshot is old. */
#define WINDOW_USECS USECS_PER_HOUR
#define ROUND_MS (10 * 60 * 1000)

typedef struct ChangeFeed
{
	Feed base;
	const SourceSpec *spec;
	ChangeFeedJoin join;
	const SpannerReadOptions *options;
	MemoryContext context;
	SpannerClient *client; /* NULL before the first round */

	/* Of this round. */
	const ChangeStream *stream;
	List *tables; /* of Followed */
	TimestampTz start;
} ChangeFeed;

TimestampTz
change_feed_time(const Bookmark *bookmark)
{
	return record_time(wire_of(bookmark->value, strlen(bookmark->value)));
}

static void
attach(Feed *base, List *sources, List *bookmarks)
{
	ChangeFeed *feed = (ChangeFeed *) base;
	ListCell *cell;

	if (feed->client == NULL)
	{
		MemoryContext round = MemoryContextSwitchTo(feed->context);

		feed->client = spanner_client_create(feed->spec->server, feed->options);
		MemoryContextSwitchTo(round);
	}
	spanner_client_forget_snapshot(feed->client);
	feed->stream = change_stream_find(feed->client, feed->spec->replication.change_stream);
	feed->start = spanner_client_read_time(feed->client);
	foreach(cell, bookmarks)
		feed->start = Min(feed->start, change_feed_time(lfirst(cell)));

	feed->tables = NIL;
	foreach(cell, sources)
		feed->tables = lappend(
			feed->tables, feed->join(lfirst(cell), feed->stream, feed_table_memory_kb(sources)));
}

static bool
fill(Feed *base)
{
	ChangeFeed *feed = (ChangeFeed *) base;
	TimestampTz began = GetCurrentTimestamp();
	TimestampTz goal = spanner_client_read_time(feed->client);
	TimestampTz end = feed->start;
	int64 bytes = 0;
	ListCell *cell;

	while (end < goal && bytes < FEED_ROUND_BYTES &&
		   !TimestampDifferenceExceeds(began, GetCurrentTimestamp(), ROUND_MS))
	{
		TimestampTz start = end;

		end = Min(goal, start + WINDOW_USECS);
		bytes += change_stream_read(feed->stream, feed->tables, start, end);
	}
	foreach(cell, feed->tables)
	{
		((Followed *) lfirst(cell))->start = feed->start;
		((Followed *) lfirst(cell))->end = end;
	}
	return end < goal;
}

/* Reading one instant shows whether the stream still has it, and may be read. */
static void
check(Feed *base, List *bookmarks)
{
	ChangeFeed *feed = (ChangeFeed *) base;

	attach(base, NIL, bookmarks);
	change_stream_read(feed->stream, NIL, feed->start, feed->start + 1);
	finding_ok("settings", "Change stream \"%s\" has the changes that the job needs.",
			   feed->stream->name);
}

static const FeedOps change_feed_ops = {.attach = attach, .fill = fill, .check = check};

Feed *
change_feed_open(const SourceSpec *spec, const SpannerReadOptions *options, ChangeFeedJoin join)
{
	ChangeFeed *feed = palloc(sizeof(ChangeFeed));

	*feed = (ChangeFeed){{&change_feed_ops}, spec, join, options, CurrentMemoryContext};
	return &feed->base;
}
