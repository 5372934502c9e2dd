/*
 * fanout.h
 *		One read of a source, handed row by row to the sinks that stand at one bookmark.
 */
#ifndef RIVET_FANOUT_H
#define RIVET_FANOUT_H

#include "job/bookmark.h"

/* A route's part in a run. */
typedef struct Delivery
{
	Route *route;
	RouteState state;  /* as the run found it */
	RowSchema *schema; /* the sink's own */

	/* Set by fanout_read(). */
	bool was_read;
	Intent intent; /* its text is set when the sink has prepared */
	int64 rows;
} Delivery;

/* The source has been described, and the sinks are open. */
extern void fanout_read(Source *source, List *deliveries);

#endif
