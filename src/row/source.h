/*
 * source.h
 *		What a system implements so that jobs can read from it.
 *
 * A run calls describe() and then read(), in one transaction and as the job's owner, and may do
 * so again in another.
 * It calls read() again if sinks stand at different bookmarks.  Tie what needs releasing after an
 * error to the memory context that is current in describe() or read().
 */
#ifndef RIVET_SOURCE_H
#define RIVET_SOURCE_H

#include "datatype/timestamp.h"

#include "base/config.h"
#include "base/server.h"
#include "row/row.h"

typedef enum ReplicationType
{
	REPLICATION_FULL,
	REPLICATION_INCREMENTAL,
	REPLICATION_CDC,
} ReplicationType;

/* Texts are as the user wrote them, or NULL: their meaning waits for the column's type. */
typedef struct Replication
{
	ReplicationType type;
	const char *column;
	const char *initial_value;
	const char *lookback;

	/* For REPLICATION_CDC. */
	const char *change_stream;
	bool allow_unbounded_wal;
} Replication;

/* The keys that every source has. */
typedef struct SourceSpec
{
	Server *server;	   /* NULL for this database */
	const char *table; /* exactly one of these three is set */
	const char *query; /* without a final semicolon, but it may end in a comment */
	List *uris;		   /* of files that the sinks load by themselves, so that there is no read() */
	List *select;	   /* of names; NIL for all columns */
	const char *where;
	List *key; /* of names; NIL for the primary key */
	Replication replication;
} SourceSpec;

/* How far a sink has got.  Both are NULL before the first run. */
typedef struct Bookmark
{
	const char *value; /* what users see and may set */
	const char *state; /* whatever else the source needs to go on */
} Bookmark;

/* For row/step.h.  A limit of 0 is none. */
typedef struct Step
{
	TimestampTz ends_at;
	int64 ends_at_row; /* of run_totals.rows_read */
	bool ended_early;
} Step;

typedef struct ReadRequest ReadRequest;

struct ReadRequest
{
	/*
	 * The values to yield.  It starts with describe()'s columns, in order.  Only a column that has
	 * `other_types` can differ in type, and can appear again at the end, for sinks that disagree.
	 */
	const RowSchema *schema;

	Bookmark from;
	Bookmark next; /* starts as `from`; read() moves it */

	/* Where other sinks have just ended, or NULL.  Ending there too lets them share the next read.
	 */
	const Bookmark *until;

	bool appends; /* some sink would show a repeated row twice */
	bool has_repeats;

	Step step;
	bool replaces_rows; /* some sink has rows, and would show a truncate only with its commit */

	/* A value that cannot be converted goes in the row's `flaws`, and is no error. */
	bool takes_flaws;

	/* Orders the rows of a cdc source before their positions do; see row/feed.h. */
	int64 epoch;

	/* The rows are changes, which no rate limit holds up; see row/feed.h. */
	bool is_streaming;

	/* From look_up() in a cdc source: no change so far is past it, and all later ones are. */
	uint64 position;

	struct Crew *crew; /* see row/crew.h; or NULL */

	/* Build each row's values in here: emit() resets it. */
	MemoryContext row_context;

	/* Both check for interrupts.  A source that reads in pages marks the end of each. */
	void (*emit)(ReadRequest *request, Row *row);
	void (*end_page)(ReadRequest *request);
};

/* Ask before yielding rows that an earlier run has yielded, or that every run will. */
static inline bool
read_may_repeat(ReadRequest *request)
{
	request->has_repeats = true;
	return !request->appends;
}

typedef struct Source Source;
typedef struct Feed Feed;
typedef struct Side Side;

typedef struct TableName
{
	const char *schema; /* NULL if there is none */
	const char *table;
} TableName;

typedef struct SourceOps
{
	/* The selected columns and, if they include all of it, the table's primary key. */
	RowSchema *(*describe)(Source *source);

	/* Yields the rows past request->from, all from one snapshot; or see row/step.h. */
	void (*read)(Source *source, ReadRequest *request);

	/*
	 * After read(), if that was called: yields the rows that have these keys, and perhaps others,
	 * whatever the bookmark.  A key is an array of texts or NULLs.  If the request `appends`, it
	 * yields no version of a row that a read from request->next would.
	 */
	void (*look_up)(Source *source, ReadRequest *request, List *keys);

	/* Optional, in a worker and after describe(): its share of a read; see row/crew.h. */
	void (*read_part)(Source *source, ReadRequest *request, StringInfo task, StringInfo report);

	/* Optional: there will be no more reads, and the transaction is about to commit. */
	void (*finish)(Source *source);

	/* For "tables": what a name means, without a network; and the names of all tables there are. */
	TableName (*parse_name)(const char *spelling);
	List *(*list_tables)(Source *source);

	/* For REPLICATION_CDC: see row/feed.h.  Uses no network. */
	Feed *(*open_feed)(Source *source, const char *job);

	/* Optional, after describe(): if read() would yield nothing, only moves the bookmark as it
	 * would. */
	bool (*skip)(Source *source, Bookmark *bookmark);

	/* Optional, before describe(): whether a read is sure to take only a moment.  Never waits. */
	bool (*is_small)(Source *source);

	/* After describe(): the rows that a first run would yield; see row/side.h. */
	Side *(*inspect)(Source *source);

	/*
	 * Optional, for rivet_check(); see base/finding.h.  check_access() returns false if the server
	 * cannot be used.  rehearse() follows describe(), and goes as far as read() without any row.
	 */
	bool (*check_access)(Source *source);
	void (*rehearse)(Source *source, ReadRequest *request);
} SourceOps;

/* The first member of each system's own struct. */
struct Source
{
	const SourceOps *ops;
	const SourceSpec *spec;
};

/*
 * Reads the system's own keys, and refuses what it cannot do.  Called when a job is created and
 * at each run; uses no network, and does not need the table to exist yet.
 */
typedef Source *(*SourceDefine)(const SourceSpec *spec, Config *config);

#endif
