/*
 * horizon.h
 *		The cursor value that no transaction still to commit can undercut.
 *
 * The greatest value that a snapshot saw becomes the horizon once the writers around that snapshot
 * have all ended, since whoever began later drew a value at least as great.  Until then it is the
 * candidate.  There is one candidate at a time, or a busy table would never get a horizon.
 */
#ifndef RIVET_POSTGRES_HORIZON_H
#define RIVET_POSTGRES_HORIZON_H

#include "postgres/moment.h"
#include "row/cursor_value.h"

typedef struct Horizon
{
	const CursorType *type;
	CursorValue value; /* NULL while there is none */
	CursorValue candidate;
	const char *writers; /* that the candidate waits for */
} Horizon;

extern Horizon horizon_load(const CursorType *type, const char *state);
extern char *horizon_save(const Horizon *horizon, const char *state);

/* Promotes the candidate, if the moment is past its writers. */
extern void horizon_advance(Horizon *horizon, const Moment *moment);

/* Offers the greatest value that the moment's snapshot saw. */
extern void horizon_propose(Horizon *horizon, const Moment *moment, CursorValue greatest);

#endif
