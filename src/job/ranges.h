/*
 * ranges.h
 *		Comparing the checksums of two sides, and narrowing a difference down to ranges of the key.
 */
#ifndef RIVET_RANGES_H
#define RIVET_RANGES_H

#include "job/pairing.h"

typedef struct KeyRange
{
	List *from;	   /* its first key, or NIL if it has no lower limit */
	List *before;  /* the first key past it, or NIL */
	bool is_nulls; /* instead, it has the rows with a NULL in their key */
	int64 rows[ENDS];
	bool differs;
} KeyRange;

extern int64 ranges_count(const Side *side);

/* Reads each side once. */
extern KeyRange *ranges_compare_all(const Pairing *pairing);

/* The parts of `all` that differ, in order.  Reads each side a few times more. */
extern List *ranges_narrow(const Pairing *pairing, KeyRange *all);

/* As users write it: 5, or (eu, 2024-01-31).  NULL for NIL. */
extern char *ranges_describe_key(const Pairing *pairing, List *key);

#endif
