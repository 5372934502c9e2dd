/*
 * standing.h
 *		The rows of rivet.standings: how each table of a job fared when it was last tried.
 */
#ifndef RIVET_STANDING_H
#define RIVET_STANDING_H

#include "job/job.h"

/* These are the job's tables now, a list of JobTable, and they are about to be tried in turn. */
extern void standing_begin_round(List *tables);

/* Both are for the table whose turn it is.  The second ends that; `error` is NULL for a success. */
extern void standing_note_secondary_failure(const char *target, const ErrorData *error);
extern void standing_end_table(const ErrorData *error);

/* Stores the latest round's, after history_end() has stored the run's counts. */
extern void standing_store(const char *job, int64 number);

#endif
