/*
 * overlap.h
 *		Letting the tables of a job wait for their sinks together.
 *
 * A table whose sinks can all send_off() ends the transaction of its read with nothing stored, and
 * is pending while the next tables are read.  Then the pending tables prepare and commit, each in
 * transactions of its own, as any table does.  So no bookmark moves sooner than it would have, and
 * a run that stops in between has only sent rows that the next one sends again.
 */
#ifndef RIVET_OVERLAP_H
#define RIVET_OVERLAP_H

#include "job/delivery.h"

/* One table's part in a round. */
typedef struct Turn
{
	JobTable *table;
	ErrorData *error; /* or NULL */
	int64 rows_written;

	/* While it is pending. */
	List *deliveries;
	MemoryContext context; /* holds them and their sinks */
} Turn;

/* In place of delivery_prepare().  Returns false, and has done nothing, unless all of them can. */
extern bool overlap_send_off(List *deliveries);

/* Whether these turns, in order, may stay as they are while that table is read. */
extern bool overlap_may_go_on(List *turns, JobTable *next);

/* Finishes those that are pending.  A failure becomes the turn's error. */
extern void overlap_finish(List *turns);

#endif
