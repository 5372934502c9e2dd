/*
 * check.h
 *		What rivet_check() finds about a BigQuery sink, by whichever method.
 */
#ifndef RIVET_BIGQUERY_CHECK_H
#define RIVET_BIGQUERY_CHECK_H

#include "bigquery/table.h"

/* For SinkOps.check_access. */
extern bool bigquery_check_access(BigQueryTable *table);

/* After that has passed, for a sink that runs jobs. */
extern bool bigquery_check_jobs(const BigQueryTable *table);

/* For SinkOps.explain.  Only a sink that `runs_jobs` can learn whether it may create a table. */
extern void bigquery_explain(const BigQueryTable *table, bool runs_jobs, bool has_staging_table);

#endif
