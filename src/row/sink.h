/*
 * sink.h
 *		What a system implements so that jobs can write to it.
 *
 * A run calls open(), write() for each row, and prepare(), in one transaction and as the job's
 * owner.  What follows depends on prepare()'s result:
 *
 * NULL: the rows are durable already, or will be with this transaction.  The bookmark moves in it.
 *
 * An intent: the rows are staged, and the intent is text from which commit() can make them
 * visible, in this process or in any later one.  The runner stores it durably, calls commit() in a
 * new transaction, and moves the bookmark only if that returns true.
 *
 * There is no abort: tie what needs releasing to the memory context that is current in open(),
 * which lasts until commit() has returned.
 */
#ifndef RIVET_SINK_H
#define RIVET_SINK_H

#include "row/crew.h"
#include "row/letters.h"
#include "row/source.h"

typedef enum SinkMode
{
	MODE_REPLACE,
	MODE_UPSERT,
	MODE_CHANGES,
	MODE_APPEND,
} SinkMode;

#define MODE_BIT(mode) (1 << (mode))

typedef struct Sink Sink;

/* A service's limit on the runs of one day that have rows. */
typedef struct SinkQuota
{
	const char *name;
	int per_target;
	int in_all;
	const char *alternative; /* in a remedy, after "or" */
} SinkQuota;

typedef struct SinkPart
{
	int number;		 /* from 1 */
	StringInfo note; /* from split() */
	Outbox *outbox;
} SinkPart;

typedef struct SinkOps
{
	const char *name;	 /* in messages: "a PostgreSQL sink" */
	int modes;			 /* the MODE_BITs that it supports */
	SinkMode keyed_mode; /* the default for an incremental job with a key */

	bool loads_uris; /* it takes a source that has `uris`, in MODE_REPLACE and MODE_APPEND */

	/* Optional: refuses a "type" in the sink's "columns" that no run could use. */
	void (*check_type)(const char *type, const char *column);

	/*
	 * Finds or creates the target, and plans each column.  The schema is this sink's own, and
	 * open() may change it through row_request_type().  In MODE_UPSERT and MODE_CHANGES it has a
	 * key, and in the latter it starts with the columns of row/changes.h.
	 */
	void (*open)(Sink *sink, RowSchema *schema);

	/*
	 * Runs in a memory context that is reset after each row.  If row_is_rejected() by its end,
	 * which it may be from the start, nothing of the row may reach the target.
	 */
	void (*write)(Sink *sink, const Row *row);

	/* Optional: the source has finished a page. */
	void (*end_page)(Sink *sink);

	/* Only for a sink whose rows show before it commits: waits until those so far are durable. */
	void (*flush)(Sink *sink);

	/*
	 * Optional: there are no more rows, so starts to make them durable, without waiting for that.
	 * prepare() then comes in a later transaction, after other tables have been read.
	 */
	void (*send_off)(Sink *sink);

	char *(*prepare)(Sink *sink);

	/*
	 * Needed only if prepare() returns intents.  Must be safe to repeat, and to call without
	 * open().  Returns false if the rows are not visible and never will be, with the reason in
	 * *failure; raises an error if the outcome is unknown.
	 */
	bool (*commit)(Sink *sink, const char *intent, ErrorData **failure);

	/* With send_off() and commit(): does what it can of the latter without waiting, before it. */
	void (*start_commit)(Sink *sink, const char *intent);

	/*
	 * Optional: for a read that workers share; see row/crew.h.  Between two rows the leader calls
	 * split().  Each worker then calls open() with `part` set, which must change nothing, and
	 * write(); and end_part() in place of prepare().  All have ended when the leader calls join()
	 * with each one's report, so its own prepare() and commit() cover the rows of all.
	 */
	void (*split)(Sink *sink, StringInfo note);
	void (*end_part)(Sink *sink, StringInfo report);
	void (*join)(Sink *sink, StringInfo report); /* optional */

	/* Optional, in the leader and between rows: a part has sent something through its outbox. */
	void (*take)(Sink *sink, Parcel *parcel);

	/* Optional: this process has read its share, and should do now what work its rows still need.
	 */
	void (*drain)(Sink *sink);

	/* In place of open(): the target as it is; see row/side.h.  Changes nothing. */
	Side *(*inspect)(Sink *sink);

	/*
	 * For rivet_check(); see base/finding.h.  check_access() is optional, needs no open(), and
	 * returns false if the server cannot be used.  explain() follows an open() with `is_dry`, and
	 * reports the columns, the DDL and the rights.
	 */
	bool (*check_access)(Sink *sink);
	void (*explain)(Sink *sink);
	const SinkQuota *quota; /* or NULL */
} SinkOps;

/* The first member of each system's own struct. */
struct Sink
{
	/* Set by the system's SinkDefine. */
	const SinkOps *ops;
	const char *target; /* names it to users and keys its bookmark: "acme.shop.orders" */

	/* Set by the runner before open(). */
	const char *job;
	SinkMode mode;
	bool mode_is_spelled; /* the definition names it; with `has_deletes`, it says "replace" */
	bool has_deletes;	  /* the source is cdc, so that in MODE_UPSERT each row has its `op` */
	bool is_full;		  /* each run sends all rows */
	bool is_dry;   /* no rows follow, so open() must change nothing; a run may be under way */
	bool resuming; /* earlier runs delivered rows that this one will not send again */

	const SinkPart *part; /* NULL but in a parallel worker */

	/* The source's, or NIL.  They stand in for write(); their rows count as run_totals.rows_landed.
	 */
	List *uris;

	/* Set by the runner after open(), if the job keeps dead letters; else NULL. */
	Letters *letters;

	/* Set by open() in MODE_CHANGES if there is no log yet, which then needs no "truncate". */
	bool target_is_new;

	/* Set by open() in a cdc job that is not `resuming`, if the target has no rows. */
	bool target_is_empty;

	/* The sink's own note about its target, stored with the rows and kept by a reset; or NULL. */
	const char *memo;
};

/*
 * Reads the system's own keys, and refuses what it cannot do.  Called when a job is created and
 * at each run; uses no network.  `server` is NULL for this database.
 */
typedef Sink *(*SinkDefine)(Server *server, Config *config);

extern const char *const sink_mode_names[];

/* Call before creating a missing target: refuses if it would lack the rows of earlier runs. */
extern void sink_check_may_create(const Sink *sink);

/* Call before emptying a target that has rows and that this job did not create. */
extern void sink_check_may_empty(const Sink *sink);

/* Call in its place if that target is empty. */
extern void sink_warn_fills_once(const Sink *sink);

#endif
