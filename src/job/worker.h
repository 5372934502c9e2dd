/*
 * worker.h
 *		The background worker that serves one run, and what it shares with its caller.
 */
#ifndef RIVET_WORKER_H
#define RIVET_WORKER_H

#include "storage/shm_mq.h"

#include "row/row.h"

#define WORKER_TYPE "rivet run"
#define MAX_JOB_NAME_BYTES (NAMEDATALEN - 1)
#define MAX_RUN_ID_BYTES 127
#define WORKER_QUEUE_BYTES 16384

typedef enum WorkerTask
{
	WORKER_RUN,
	WORKER_SETTLE,	/* only settle open intents, and leave no history */
	WORKER_DISCARD, /* the same, for a caller that then deletes or sets the bookmarks */
} WorkerTask;

/* The start of the run's shared memory segment.  A queue of notices and errors follows it. */
typedef struct WorkerShared
{
	Oid database;
	Oid owner;
	WorkerTask task;
	char job[MAX_JOB_NAME_BYTES + 1];
	char run_id[MAX_RUN_ID_BYTES + 1];

	/* The caller reads these once the worker has left the queue. */
	bool succeeded;
	RunTotals totals;
	int64 duration; /* microseconds */
} WorkerShared;

static inline shm_mq *
worker_queue(WorkerShared *shared)
{
	return (shm_mq *) ((char *) shared + MAXALIGN(sizeof(WorkerShared)));
}

extern PGDLLEXPORT void rivet_worker_main(Datum segment_handle);

#endif
