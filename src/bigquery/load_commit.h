/*
 * load_commit.h
 *		Getting files into a table, exactly once and all at once.
 */
#ifndef RIVET_BIGQUERY_LOAD_COMMIT_H
#define RIVET_BIGQUERY_LOAD_COMMIT_H

#include "bigquery/job.h"
#include "bigquery/load_format.h"
#include "bigquery/partitions.h"

/* One run's load into one table. */
typedef struct Load
{
	/* Set by the caller, before it calls any function here. */
	BigQueryTable *table; /* open */
	LoadFormat format;
	bool replaces;			/* there may be old rows, which must go */
	Partitions *partitions; /* of the rows so far, or NULL */

	/* Set by the caller, before load_prepare(). */
	int64 rows;			/* that the files hold; -1 if unknown */
	List *uris;			/* of the files, in UTF-8; NIL for a direct upload, or if there are none */
	Upload *last_file;	/* the unfinished upload of the last of `uris`, or NULL */
	const char *litter; /* a pattern for the objects to delete afterwards, or NULL */

	BigQueryJob job;	 /* the only one that changes the table */
	const char *staging; /* the ID of the table that takes the files first, or NULL */
	Upload *direct;
	BigQueryJob direct_job;
} Load;

/* Starts the upload of the only file, straight to BigQuery.  `has_all_rows`: all are noted. */
extern Upload *load_start_direct_upload(Load *load, bool has_all_rows);

/* For SinkOps.prepare(): the intent.  No job has started yet. */
extern char *load_prepare(Load *load);

/* For SinkOps.commit().  `load` is NULL unless this process has just prepared the intent. */
extern bool load_commit(Load *load, BigQueryTable *table, const Sink *sink, const char *intent,
						ErrorData **failure);

#endif
