/*
 * table.h
 *		The table that a sink writes to, by whichever method.
 */
#ifndef RIVET_BIGQUERY_TABLE_H
#define RIVET_BIGQUERY_TABLE_H

#include "bigquery/client.h"
#include "bigquery/layout.h"
#include "row/sink.h"

typedef struct BigQueryTable
{
	/* From the definition, in the server's encoding. */
	Server *server;
	const char *project;
	const char *dataset;
	const char *id;
	const char *name; /* "project.dataset.id" */
	const BigQueryLayout *layout;

	/* From bigquery_table_open(). */
	BigQueryClient *client;
	const char *path; /* for bigquery_request() */
	RowPlan *plan;
	json_t *to_create; /* its resource, while the table is missing */
} BigQueryTable;

extern BigQueryTable *bigquery_table_define(Server *server, Config *config);

/* Plans the columns for the table as it is, or as it will be.  Changes nothing in BigQuery. */
extern void bigquery_table_open(BigQueryTable *table, const Sink *sink, RowSchema *schema);

/*
 * Creates the table and its dataset, if missing.  Call it as late as possible: a run that fails on
 * its first rows then leaves no table whose types stand in the way of the remedy.
 */
extern void bigquery_table_ensure(BigQueryTable *table);

#endif
