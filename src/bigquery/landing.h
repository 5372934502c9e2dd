/*
 * landing.h
 *		The one job that changes a table, a load or a swap: its intent, and what follows it.
 *
 * Only the process that prepared an intent submits its job, and only once the intent is stored.  A
 * later process awaits that job or, if there is none, uses its id up.  Either then concludes.
 */
#ifndef RIVET_BIGQUERY_LANDING_H
#define RIVET_BIGQUERY_LANDING_H

#include "bigquery/job.h"
#include "bigquery/table.h"

/* Any job for an ensured table, under a new id.  `op` is its label. */
extern BigQueryJob landing_new_job(const BigQueryTable *table, const char *op);

/* The one that takes a staging table's rows to the table. */
extern BigQueryJob landing_new_swap(const BigQueryTable *table);

/* `rows` is -1 if unknown, and `staging` NULL for a load.  The caller may add keys of its own. */
extern char *landing_intent(const BigQueryTable *table, const BigQueryJob *job, int64 rows,
							const char *staging);
extern int64 landing_intended_rows(const char *intent);

/* Asks by a query.  -1 if BigQuery does not say. */
extern int64 landing_count_staged_rows(const BigQueryTable *table, const char *staging);

/* For a later process: how the intent's job ended.  Connects the table. */
extern JobOutcome landing_settle(BigQueryTable *table, const Sink *sink, const char *intent);

/* Drops the staging table and counts the rows.  Returns why the commit failed, or NULL. */
extern ErrorData *landing_conclude(const BigQueryTable *table, const Sink *sink, const char *intent,
								   int64 rows, JobOutcome outcome);

/* Takes a step whose failure is only a warning, since it must not stand in the run's way. */
typedef void (*CleanUpStep)(const BigQueryTable *table, const char *name);
extern void landing_clean_up(CleanUpStep step, const BigQueryTable *table, const char *name);

/*
 * Starts the names of what a sink leaves lying about.  It is the same in each run, so that one can
 * delete what an earlier one left; and unlike that of any job that can run at the same time.
 */
extern char *landing_litter_prefix(const Sink *sink);

#endif
