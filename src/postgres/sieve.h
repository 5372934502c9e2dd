/*
 * sieve.h
 *		What stands between a scan and the run: which of its rows go out, and what is noted of them.
 *
 * It is all that a parallel worker needs to know of a read.
 */
#ifndef RIVET_POSTGRES_SIEVE_H
#define RIVET_POSTGRES_SIEVE_H

#include "postgres/leaves.h"
#include "row/crew.h"
#include "row/cursor_value.h"
#include "row/source.h"

typedef struct Sieve
{
	ReadRequest *request;
	Row row; /* its number is the last that is used up */

	/*
	 * Each may be NULL.  If any is not, the statement yields xmin and tableoid from place `origin`
	 * on, and with `asks_place` ctid too.
	 */
	const Leaves *leaves;	 /* leaves out other heaps */
	const Visibility *since; /* leaves out what this saw, in leaves that are LEAF_SAME */
	const Visibility *until; /* leaves out what this missed */
	const Visibility *first; /* likewise, but with `asks_place` not if it is frozen */
	int origin;
	bool asks_place;

	/* With `since`: the statement without the condition that visibility_may_be_new() adds. */
	const char *plain_sql;

	/* NULL without a cursor column. */
	CursorValue *greatest;
	const CursorType *type;
	int column;
	MemoryContext context; /* of `greatest` */

	Crew *crew;		  /* while this process leads workers */
	const Leaf *leaf; /* of the last row */
} Sieve;

/* A ScanCallback. */
extern void sieve_pass(Datum *values, bool *isnull, void *sieve);

/* For workers: the leader's sieve, and what each has noted. */
extern void sieve_pack(const Sieve *sieve, StringInfo task);
extern Sieve *sieve_unpack(ReadRequest *request, StringInfo task);
extern void sieve_report(const Sieve *sieve, StringInfo report);
extern void sieve_join(const Sieve *sieve, StringInfo report);

#endif
