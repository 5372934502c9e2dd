/*
 * progress.h
 *		What a run is doing now, where every session can read it.
 */
#ifndef RIVET_PROGRESS_H
#define RIVET_PROGRESS_H

#include "datatype/timestamp.h"

#include "job/worker.h"

#define MAX_SHOWN_TABLE_BYTES 255

typedef enum Phase
{
	PHASE_STARTING,
	PHASE_SETTLING,
	PHASE_CAPTURING,
	PHASE_OPENING,
	PHASE_READING,
	PHASE_FINISHING,
	PHASE_COMMITTING,
	PHASE_IDLE,
} Phase;

typedef struct Progress
{
	pid_t pid;
	Oid owner;
	char job[MAX_JOB_NAME_BYTES + 1];
	char run_id[MAX_RUN_ID_BYTES + 1];
	int64 number;
	TimestampTz started_at;

	Phase phase;
	char table[MAX_SHOWN_TABLE_BYTES + 1]; /* or empty */
	int tables_done;
	int tables;
	TimestampTz read_began_at;
	int64 rows_before_read;
	double share;			  /* of the table's backfill, that earlier steps have read; or 0 */
	TimestampTz caught_up_at; /* or 0 */

	RunTotals totals;
} Progress;

/* For the worker, before its row in rivet.runs commits: a run that none can see has crashed. */
extern void progress_publish(const WorkerShared *run, int64 number, TimestampTz started_at);

/* These also set the text in pg_stat_activity.  `table` is NULL between tables. */
extern void progress_set_table(const char *table, int done, int total);
extern void progress_set_phase(Phase phase);

extern void progress_set_share(double share);

/* For a continuous run: all that has committed by now is delivered. */
extern void progress_note_caught_up(void);

extern const char *progress_phase_name(Phase phase);

/* A copy of the Progress of each run in this database. */
extern List *progress_list(void);

/* The same for one job; NULL if it is not running. */
extern Progress *progress_of(const char *job);

#endif
