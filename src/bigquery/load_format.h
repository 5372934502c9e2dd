/*
 * load_format.h
 *		The kind of file, and of job, that lands a table's columns in their own types.
 */
#ifndef RIVET_BIGQUERY_LOAD_FORMAT_H
#define RIVET_BIGQUERY_LOAD_FORMAT_H

#include "bigquery/table.h"

typedef enum LoadFormat
{
	LOAD_PARQUET,
	LOAD_PARQUET_BY_STATEMENT, /* LOAD DATA, which reads only from a bucket */
	LOAD_JSON_LINES,
} LoadFormat;

extern LoadFormat load_format_choose(const RowPlan *plan, bool has_bucket);

/*
 * The configuration of a job that adds files to table `id`, which is the open table or its staging
 * table.  `uris` is NIL for a direct upload.
 */
extern json_t *load_format_job(LoadFormat format, const BigQueryTable *table, const char *id,
							   List *uris);

/* Cuts a list of URIs into lists that each fit one job. */
extern List *load_format_group(LoadFormat format, List *uris);

#endif
