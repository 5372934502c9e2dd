/*
 * swap.h
 *		Moving a staging table's rows into their target, all at once.
 */
#ifndef RIVET_BIGQUERY_SWAP_H
#define RIVET_BIGQUERY_SWAP_H

#include "bigquery/partitions.h"

/* For open(): refuses a target whose rows the run would remove, if they are not this job's. */
extern void bigquery_swap_check_target(BigQueryTable *table, const Sink *sink);

/* For prepare(), after bigquery_table_ensure(): notes that the rows are this job's. */
extern void bigquery_swap_remember_target(const BigQueryTable *table, Sink *sink);

/* The error for rows that went missing in BigQuery.  `detail` says what became of the others. */
extern ErrorData *bigquery_count_failure(const char *target, int64 sent, int64 landed,
										 const char *detail);

/* Raises an error unless all rows that were `sent` have `landed` in the staging table. */
extern void bigquery_swap_check_count(const BigQueryTable *table, int64 sent, int64 landed);

/*
 * The configuration of one job that adds or merges the staged rows into the table, or puts them in
 * place of its own.  The table keeps its schema and policies.  `partitions` may be NULL.
 */
extern json_t *bigquery_swap_job(const BigQueryTable *table, const char *staging, bool replace,
								 const Partitions *partitions);

#endif
