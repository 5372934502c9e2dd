/*
 * insert_batch.h
 *		One insertAll request: its rows, and what BigQuery's reply leaves to do.
 */
#ifndef RIVET_BIGQUERY_INSERT_BATCH_H
#define RIVET_BIGQUERY_INSERT_BATCH_H

#include "lib/stringinfo.h"

#include "bigquery/table.h"

#define BATCH_OPENING "{\"rows\":["
#define BATCH_CLOSING "]}"

/* A row's entry in the body.  Each is followed by a comma, or the last by BATCH_CLOSING. */
typedef struct BatchRow
{
	int64 number; /* Row.number, or its ticket if the job keeps dead letters */
	int start;
	int length;
} BatchRow;

typedef struct Batch
{
	MemoryContext context; /* of the call in flight */
	StringInfoData body;
	StringInfoData rows; /* of BatchRow */
	int footprint;		 /* the most of `body` that has been used, and so is resident */

	bool busy;		/* its rows are complete, and not yet all stored */
	HttpCall *call; /* NULL while a busy batch waits for `due` */
	int64 due;
	Retry retry;
} Batch;

static inline int
batch_row_count(const Batch *batch)
{
	return (int) (batch->rows.len / sizeof(BatchRow));
}

/* Replaces the comma after the last row. */
extern void batch_close(Batch *batch);

/*
 * Drops the rows that a successful reply says were stored.  If any are left, sets the time when
 * they are due again.  Raises an error, naming the row, if the retries ran out, or if one was
 * refused and there are no `letters`.
 */
extern void batch_settle(Batch *batch, const HttpReply *reply, const BigQueryTable *table,
						 Letters *letters);

#endif
