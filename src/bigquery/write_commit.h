/*
 * write_commit.h
 *		Committing a pending stream to its table, exactly once, from any process.
 */
#ifndef RIVET_BIGQUERY_WRITE_COMMIT_H
#define RIVET_BIGQUERY_WRITE_COMMIT_H

#include "bigquery/write_stream.h"

/* For a finalized stream of an ensured table. */
extern char *write_commit_intent(const WriteStream *stream, int64 rows);
extern bool write_commit_is_intended(const char *intent);

/*
 * Returns why the rows are not in the table and never will be, or NULL; raises an error if that is
 * unknown.  `stream` is NULL unless this process has just prepared the intent.
 */
extern ErrorData *write_commit(WriteStream *stream, BigQueryTable *table, const Sink *sink,
							   const char *intent);

#endif
