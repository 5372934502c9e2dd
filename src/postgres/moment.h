/*
 * moment.h
 *		A snapshot, and the transactions around it that may yet commit rows with lesser cursors.
 */
#ifndef RIVET_POSTGRES_MOMENT_H
#define RIVET_POSTGRES_MOMENT_H

#include "datatype/timestamp.h"
#include "utils/snapshot.h"

/* A list of writers is text, so that a bookmark can keep it; "" is none. */
typedef struct Moment
{
	Snapshot snapshot; /* registered until moment_end() */
	const char *writers_before;
	const char *writers_after;

	/* Nobody was writing when the snapshot was taken. */
	bool quiet;

	/* No transaction that the snapshot misses began before this, unless it is prepared. */
	TimestampTz oldest_start;
	bool has_prepared;
} Moment;

extern Moment *moment_take(void);
extern void moment_end(Moment *moment);

/* Whether the moment's snapshot sees all that the writers of an earlier one committed. */
extern bool moment_is_past(const Moment *moment, const char *writers);

/* Gives the moment's writers a short while to end. */
extern void moment_await_writers(const Moment *moment);

#endif
