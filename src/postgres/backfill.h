/*
 * backfill.h
 *		Copying local heaps in steps, each with a snapshot of its own.
 *
 * The first step's snapshot decides what the copy holds.  A later step goes on at the next block,
 * and yields only the row versions that the first snapshot saw.  Those stay in their blocks unless
 * the heap is rewritten, so none is missed or repeated.  A version that has been replaced since is
 * left out, and its successor is among the changes that the caller sends after the first snapshot.
 */
#ifndef RIVET_POSTGRES_BACKFILL_H
#define RIVET_POSTGRES_BACKFILL_H

#include "postgres/leaves.h"
#include "postgres/selection.h"

typedef struct Backfill
{
	const Selection *selection;
	const Leaves *leaves;
	Snapshot snapshot;
	const char *condition; /* or NULL */
	Sieve sieve;

	/* Nothing else will bring a row whose xmin only looks new, since xids have come round. */
	bool tells_ancient_rows;

	/* Set by backfill_resume(): the first snapshot, and where to go on. */
	Visibility *first;
	Leaf leaf;
	BlockNumber block;

	/* Set by backfill_step(). */
	bool has_more;
	double share;
} Backfill;

/* Whether a bookmark's state has blocks left to copy. */
extern bool backfill_is_due(const char *state);

/* Returns a sentence if rows that earlier steps have sent must go again; else NULL. */
extern char *backfill_resume(Backfill *backfill, const char *state, Visibility *first);

/* Begins the copy, unless it was resumed, and reads until it or the request's step ends. */
extern void backfill_step(Backfill *backfill);

extern char *backfill_save(const Backfill *backfill, const char *state);

/* Keeps the table from being rewritten between this run's steps; or, for InvalidOid, lets go. */
extern void backfill_hold(Oid relid);

#endif
