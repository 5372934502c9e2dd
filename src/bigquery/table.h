/*
 * table.h
 *		The table that a sink writes to, by whichever method.
 *
 * In MODE_CHANGES that is the log, "<table_id>__changes", and "<table_id>" is a view of it.
 */
#ifndef RIVET_BIGQUERY_TABLE_H
#define RIVET_BIGQUERY_TABLE_H

#include "bigquery/client.h"
#include "bigquery/layout.h"
#include "row/sink.h"

#define BIGQUERY_ROW_REMEDY                                                                        \
	"Correct the value, leave the row out with the source's \"where\", or write to a table that "  \
	"can hold it."

typedef struct BigQueryTable
{
	/* From the definition, in the server's encoding. */
	Server *server;
	const char *project;
	const char *dataset;
	const char *given_id;
	const BigQueryLayout *layout;
	bool marks_deletes;

	/* Of the table that takes the rows: bigquery_table_open() turns them to a log's. */
	const char *id;
	const char *name; /* "project.dataset.id" */

	/* From bigquery_table_open(). */
	const Sink *sink;
	BigQueryClient *client;
	const char *path;	 /* for bigquery_request() */
	RowPlan *plan;		 /* of the rows that are sent */
	struct Merge *merge; /* only in MODE_UPSERT */

	/*
	 * Its REST resource, with "schema", "timePartitioning", "rangePartitioning" and "clustering".
	 * While the table is missing, the one that will create it.
	 */
	json_t *resource;
	bool is_new;			   /* it was missing, so this run creates it */
	bool has_rows;			   /* when it was opened, counting streamed ones */
	const char *creation_time; /* tells it from another of its name; NULL while it is missing */

	const json_t *found; /* the resource as it was opened, or NULL */

	/* What bigquery_table_ensure() has to do, and when it last changed the columns. */
	MemoryContext context;
	bool is_ensured;
	List *alterations;
	struct BigQueryView *view;
	int64 altered_at;
} BigQueryTable;

extern BigQueryTable *bigquery_table_define(Server *server, Config *config);

/* Sets `client`, for a commit() that runs without open().  Uses no network. */
extern void bigquery_table_connect(BigQueryTable *table);

/* The first step of bigquery_table_open().  Returns the columns, or NULL if it is missing. */
extern LogicalType *bigquery_table_look_up(BigQueryTable *table, const Sink *sink);

/*
 * Plans the columns for the table as it will be.  Changes nothing in BigQuery.  Sets the sink's
 * target_is_new, and updates its memo as row/evolve.h says.
 */
extern void bigquery_table_open(BigQueryTable *table, Sink *sink, RowSchema *schema);

/*
 * Creates or alters the table, its dataset and its view, as far as needed.  Call it before rows are
 * sent, and in prepare() even if there were none, but as late as possible: a run that fails on its
 * first rows then leaves no table whose types stand in the way of the remedy.
 */
extern void bigquery_table_ensure(BigQueryTable *table);

/*
 * For SinkOps.split().  A part that opens the table plans for it as the leader found it, without a
 * network, and never ensures it: do that first if parts send rows by themselves.
 */
extern void bigquery_table_split(const BigQueryTable *table, StringInfo note);

/* Whether this run changed the columns so lately that streaming may not know of it yet. */
extern bool bigquery_table_is_settling(const BigQueryTable *table);

/* Where its jobs run, after bigquery_table_ensure(); NULL if nothing says. */
extern const char *bigquery_table_location(const BigQueryTable *table);

/* For bigquery_request(): the path of a table in the same dataset. */
extern char *bigquery_table_path(const BigQueryTable *table, const char *id);

/* Its "tableReference", and its name in a statement. */
extern json_t *bigquery_table_reference(const BigQueryTable *table, const char *id);
extern char *bigquery_table_sql(const BigQueryTable *table, const char *id);

/* The keys that make a load or query job write to it, with a "writeDisposition". */
extern json_t *bigquery_table_destination(const BigQueryTable *table, const char *id,
										  const char *disposition);

/* Creates a table or view in the same dataset.  Returns false if its name is taken. */
extern bool bigquery_table_create(const BigQueryTable *table, const json_t *resource,
								  const char *name);

extern bool bigquery_dataset_exists(const BigQueryTable *table);

/* The resource of a table or view in the same dataset, or NULL if there is none. */
extern json_t *bigquery_table_fetch(const BigQueryTable *table, const char *id);

/* After bigquery_table_ensure(): the "fields" of the table that the rows are sent to. */
extern json_t *bigquery_table_sent_fields(const BigQueryTable *table);

/* The column that it is partitioned by, in UTF-8, or NULL. */
extern const char *bigquery_table_partition_field(const BigQueryTable *table);

/* A random ID for a staging table. */
extern char *bigquery_staging_id(void);

/*
 * Ensures the table, and creates an empty one beside it with its sent fields, which expires by
 * itself after a week.  That one has no partitions, so no limit on them holds for it.  It is
 * clustered by the table's partition column, so that reading a range of that is cheap.
 */
extern void bigquery_staging_create(BigQueryTable *table, const char *id);

/* Needs only bigquery_table_connect().  A missing table is no failure, and a refusal a warning. */
extern void bigquery_staging_drop(const BigQueryTable *table, const char *id);

/* Drops the dataset's tables whose IDs start with `prefix`, which is ASCII. */
extern void bigquery_staging_sweep(const BigQueryTable *table, const char *prefix);

#endif
