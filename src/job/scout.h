/*
 * scout.h
 *		The short-lived worker that reads a database's schedule for the launcher.
 */
#ifndef RIVET_SCOUT_H
#define RIVET_SCOUT_H

#include "job/every.h"

typedef struct Scout
{
	Oid database;
	List *jobs;		  /* of ScheduledJob, for the caller to free */
	bool is_complete; /* `jobs` has them all */

	dsm_segment *segment; /* NULL unless it is out */
	shm_mq_handle *queue;
	BackgroundWorkerHandle *worker;
} Scout;

/* False if no worker is free. */
extern bool scout_send(Scout *scout, Oid database);

/* Takes what has come, without waiting.  True once the worker has gone. */
extern bool scout_has_returned(Scout *scout);

extern PGDLLEXPORT void rivet_scout_main(Datum segment_handle);

#endif
