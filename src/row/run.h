/*
 * run.h
 *		The run that this process serves, and what it has done so far.
 */
#ifndef RIVET_RUN_H
#define RIVET_RUN_H

#include "nodes/pg_list.h"

typedef struct CurrentRun
{
	const char *id; /* the run_id; NULL while a reset, replace or drop settles an intent */
	int64 epoch;	/* its start, and greater than that of each earlier run of the job */
	List *remote_jobs;

	/* A reset, drop or rivet_set_bookmark() is settling: a commit past knowing may be given up. */
	bool discards_bookmarks;

	bool is_retry; /* it also sends the keys of dead letters */

	/* What the sinks of a continuous job ask for, from the start of this round to the next. */
	int64 min_cycle_ms;

	/* The same, for the steps of a backfill; see row/step.h. */
	int64 min_step_ms;

	/* This round of a cdc job leaves changes for the next. */
	bool is_behind;

	/* It has left a copy unfinished. */
	bool is_copying;

	/* Set by a source with its error: the read may succeed if it starts from the last commit. */
	bool asks_restart;

	int parallel; /* the job's option, for a source that opens streams; 0 if it has none */
} CurrentRun;

typedef struct RunTotals
{
	int64 rows_read;	  /* counted by the runner */
	int64 rows_written;	  /* counted by the runner */
	int64 rows_landed;	  /* as a service's own jobs report them */
	int64 bytes;		  /* of row data, exchanged with a service or written to files */
	int64 cut_timestamps; /* values that lost their nanoseconds */
	int64 nulled_values;  /* counted by row_reject_value() */
	int64 spare_faults;	  /* likewise, for spare columns */
	int64 rows_expected;  /* of the present read, if its source has an estimate; else 0 */
	int64 dead_letters;	  /* committed; counted by the runner */
} RunTotals;

extern CurrentRun current_run;

/* A run's worker keeps them in shared memory, where other sessions can watch them. */
extern RunTotals *run_totals_place;
#define run_totals (*run_totals_place)

extern void run_move_totals(RunTotals *place);

/* Puts the id of a job that a service ran for us in the run's record, once. */
extern void run_note_remote_job(const char *id);

/*
 * For a sink that has a quota or leaves files, when it opens: a continuous job is to come back no
 * sooner than this, nor a backfill to commit.  The second is for a quota that tables share, and
 * adds up over them.
 */
extern void run_pace(int seconds);
extern void run_pace_shared(int seconds);

/* For a backfill alone, at any time: this step too is to last so long. */
extern void run_pace_steps(int seconds);

#endif
