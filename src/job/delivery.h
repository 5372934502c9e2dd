/*
 * delivery.h
 *		A route's part in a run: opening its sink, and committing its rows with its bookmark.
 *
 * The transaction in which a sink writes also stores either its new bookmark or its intent.  An
 * intent is then carried out and replaced by its bookmark in a transaction of its own.  So wherever
 * a run stops, the catalog holds a bookmark whose rows are durable, and perhaps an intent that the
 * next run can settle.
 */
#ifndef RIVET_DELIVERY_H
#define RIVET_DELIVERY_H

#include "job/bookmark.h"

typedef struct Delivery
{
	Route *route;
	RouteState state;  /* as the run found it */
	RowSchema *schema; /* the sink's own */

	/* NULL unless the job keeps dead letters, or has some from when it did. */
	Letters *letters;
	const RowSchema *lettered; /* the source's columns, in the types that the sink gets */
	bool only_retries;		   /* a retry must not append all rows of a full job again */

	/* Set by the read. */
	bool was_read;
	bool has_repeats; /* see read_may_repeat() */
	Intent intent;	  /* its text is set when the sink has prepared */
	int64 rows;
	int64 dead_letters;
} Delivery;

/* The source's columns with the sink's "columns" applied.  Sets the sink's mode. */
extern RowSchema *delivery_shape(Route *route, const RowSchema *source_schema);

/* In the transaction of the read. */
extern Delivery *delivery_open(Route *route, const RowSchema *source_schema);
extern Delivery *delivery_open_at(Route *route, const RowSchema *source_schema,
								  const RouteState *state);
extern void delivery_prepare(Delivery *delivery);

/* Commits it: lazily if the job has many tables, unless a sink is about to act on its intent. */
extern void delivery_end_transaction(const JobTable *table, List *deliveries);

/* After it. */
extern void delivery_commit(const Delivery *delivery);

/* Outside a transaction: finishes or discards the commit that an earlier run left open. */
extern void delivery_settle_earlier(const Route *route);

#endif
