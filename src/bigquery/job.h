/*
 * job.h
 *		BigQuery's jobs: load, copy and query, each under an id that the caller chose.
 *
 * At most one job ever runs under an id.  So a caller that stores the id before it submits can
 * always learn what happened.  Whatever returns a JobOutcome raises an error if that is unknown.
 */
#ifndef RIVET_BIGQUERY_JOB_H
#define RIVET_BIGQUERY_JOB_H

#include "bigquery/client.h"
#include "bigquery/upload.h"

/* Use a designated initializer.  Texts are in the server's encoding. */
typedef struct BigQueryJob
{
	const BigQueryClient *client;
	const char *id;
	const char *location; /* the dataset's */
	const char *target;	  /* for messages: "acme.shop.orders" */
	json_t *labels;		  /* from bigquery_job_labels() */

	/* Nothing was ever sent under this id, so a refusal is final without a second look. */
	bool is_new;
} BigQueryJob;

typedef struct JobOutcome
{
	/* NULL if the job succeeded.  Otherwise it changed nothing and never will: ThrowErrorData(). */
	ErrorData *failure;
	bool transient; /* the same job may succeed under a new id */
	int64 rows;		/* loaded, copied or changed by DML; -1 if BigQuery does not say */
} JobOutcome;

/* "rivet_" and 32 random hex digits; so it also suits a table's or an object's name. */
extern char *bigquery_job_new_id(void);

/* `op` is the step: "load".  Any text is made a valid label. */
extern json_t *bigquery_job_labels(const char *job_name, const char *op, const char *table_id);

/* Submits {"load": ...}, {"copy": ...} or {"query": ...} and waits.  Safe to repeat. */
extern JobOutcome bigquery_job_run(const BigQueryJob *job, const json_t *configuration);

/* For the reply to a job that was not accepted. */
extern void bigquery_job_raise_refusal(const HttpReply *reply, const char *target);

/* The configuration that runs a GoogleSQL statement, given in UTF-8. */
extern json_t *bigquery_job_statement(const char *sql);

/*
 * A load job whose one file is uploaded straight to BigQuery.  The job does not exist before the
 * second call, which sends the last bytes, waits for the job and frees the upload.
 */
extern Upload *bigquery_job_start_upload(const BigQueryJob *job, const json_t *configuration);
extern JobOutcome bigquery_job_finish_upload(const BigQueryJob *job, Upload *upload);

/*
 * For an id that may or may not have been submitted.  Waits for its job if there is one, and
 * otherwise uses the id up, so that none can start later; that is a transient failure.
 */
extern JobOutcome bigquery_job_settle(const BigQueryJob *job);

/*
 * Runs a query that changes nothing, under ids of its own, and raises an error if it fails.
 * Returns its few rows, each a List of UTF-8 strings, with NULL for NULL.
 */
extern List *bigquery_job_query(const BigQueryJob *job, const char *sql);

#endif
