/*
 * feed.h
 *		The one stream of changes that serves all tables of a cdc job.
 *
 * A run goes in rounds.  In each, the feed takes in a stretch of the stream and sets each table's
 * changes aside; then the tables are read one by one, as any source is, and yield them.  So the
 * stream is read once, and only a few tables' sinks are open at a time.  Each call has a
 * transaction of its own.  Tie what needs releasing to the memory context in which the feed was
 * opened.
 */
#ifndef RIVET_FEED_H
#define RIVET_FEED_H

#include "utils/tuplestore.h"

#include "base/compat.h"
#include "row/source.h"

/* A round's changes wait in temporary files.  It ends at the first chance after they pass this. */
#define FEED_ROUND_BYTES (INT64CONST(1) << 30)

typedef struct FeedOps
{
	/*
	 * Begins a round, whose memory context is current.  The sources are newly defined, and
	 * `bookmarks` lists those that their primary sinks have; each is a pointer to a Bookmark.
	 */
	void (*attach)(Feed *feed, List *sources, List *bookmarks);

	/* Takes in the changes committed by now.  Returns true if it stopped early, for their size. */
	bool (*fill)(Feed *feed);

	/* Optional: nothing before these bookmarks is needed any more.  Called after a failure too. */
	void (*confirm)(Feed *feed, List *bookmarks);

	/* For rivet_check(), alone: whether the stream could be read from there.  Changes nothing. */
	void (*check)(Feed *feed, List *bookmarks);
} FeedOps;

/* The first member of each system's own struct. */
struct Feed
{
	const FeedOps *ops;
};

/*
 * A read either copies its table or goes on with its changes, and says which before its first row.
 * A copy begins with a truncate, and its rows have position 0 and `seq` from 1.  The next
 * bookmark's state must hold what read_begin_copy() adds to `state`.  One that ends early (see
 * row/step.h) goes on in the next round, after read_resume_stream().
 */
extern char *read_begin_copy(ReadRequest *request, const char *state);
extern void read_resume_stream(ReadRequest *request);

/* The rows that follow are a copy's again, in a read that has resumed the stream. */
extern void read_resume_copy(ReadRequest *request);

/* Tells the user why a table that has a bookmark is copied.  `reason` is a sentence. */
extern void read_note_new_copy(const SourceSpec *spec, const char *reason);

/* How much of each table's changes may stay in memory. */
extern int feed_table_memory_kb(List *sources);

/* Lasts as long as the current memory context, through commits. */
extern Tuplestorestate *feed_create_store(int memory_kb);

/* For a "where" that depends on more than its row. */
pg_noreturn extern void feed_refuse_condition(void);

#endif
