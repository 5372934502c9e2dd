/*
 * write_stream.h
 *		A pending stream of the Storage Write API, whose rows show only once it is committed.
 */
#ifndef RIVET_BIGQUERY_WRITE_STREAM_H
#define RIVET_BIGQUERY_WRITE_STREAM_H

#include "bigquery/table.h"
#include "net/grpc.h"

typedef struct WriteStream
{
	const BigQueryTable *table;
	const char *table_id; /* of the table that takes the rows, which may be a staging table */
	const char *target;	  /* for messages */
	GrpcChannel *channel;
	char *parent; /* the table's path, in UTF-8 */
	char *name;	  /* in UTF-8; NULL until the stream is created */
	List *others; /* the names of workers' streams, which commit in one step with this one */
} WriteStream;

/* For a connected table.  Uses no network. */
extern WriteStream *write_stream_define(const BigQueryTable *table, const char *table_id,
										const char *target);

/* These two raise an error if they fail.  The second checks that the stream holds `rows`. */
extern void write_stream_create(WriteStream *stream);
extern void write_stream_finalize(const WriteStream *stream, int64 rows);

/* Adds a finalized stream of the same table, by its name in UTF-8. */
extern void write_stream_join(WriteStream *stream, char *name);

/*
 * Both return true if the stream is committed, and otherwise set *status.  That is GRPC_OK from the
 * second if the stream is still pending.
 */
extern bool write_stream_commit(const WriteStream *stream, GrpcStatus *status);
extern bool write_stream_is_committed(const WriteStream *stream, GrpcStatus *status);

extern GrpcCall *write_stream_start_appending(const WriteStream *stream);

/*
 * The milliseconds to wait before a failed call is made again, or -1.  `may_lag` says that the
 * failure can come from a table or column that streaming has yet to learn of, which takes minutes.
 */
extern int64 write_stream_retry_delay(const WriteStream *stream, const GrpcStatus *status,
									  bool may_lag, Retry *retry);

/* Raises 'could not <action> BigQuery table "<target>"'. */
pg_noreturn extern void write_stream_raise(const WriteStream *stream, const GrpcStatus *status,
										   const char *action);

/* For rivet_check(): reports whether the service answers. */
extern void write_stream_probe(Server *server);

#endif
