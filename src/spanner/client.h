/*
 * client.h
 *		A session with one Spanner database, and the snapshot that all its queries read.
 */
#ifndef RIVET_SPANNER_CLIENT_H
#define RIVET_SPANNER_CLIENT_H

#include "datatype/timestamp.h"

#include "base/compat.h"
#include "base/server.h"
#include "net/grpc.h"
#include "spanner/spanner.pb-c.h"
#include "spanner/type.h"

/* Spanner's own numbers. */
typedef enum SpannerPriority
{
	PRIORITY_LOW = 1,
	PRIORITY_MEDIUM,
	PRIORITY_HIGH,
} SpannerPriority;

typedef struct SpannerReadOptions
{
	SpannerPriority priority;
	int64 staleness;		/* microseconds; 0 for a strong read */
	bool data_boost;		/* for every partition */
	bool for_foreign_table; /* so no hint speaks of a job */
} SpannerReadOptions;

typedef struct SpannerParam
{
	const char *name;
	Spanner__Value value; /* a string is in UTF-8 */
	Spanner__Type type;	  /* SPANNER_UNTYPED leaves it to Spanner */
} SpannerParam;

typedef struct SpannerStatement
{
	const char *sql;
	List *params;	/* of SpannerParam */
	bool plan_only; /* describes the result, and runs nothing */
	bool may_be_slow;
	bool reads_changes;			   /* a change stream is read outside the snapshot */
	ProtobufCBinaryData partition; /* a token from spanner_client_partition(), or empty */
} SpannerStatement;

/* What a read that has failed would have needed to go on. */
typedef enum SpannerLoss
{
	LOST_NOTHING, /* it failed for another reason */
	LOST_SESSION,
	LOST_SNAPSHOT,
} SpannerLoss;

typedef struct SpannerClient SpannerClient;

/* Uses no network.  The client lives in the current memory context. */
extern SpannerClient *spanner_client_create(Server *server, const SpannerReadOptions *options);

/* For rivet_check(): reports whether Spanner answers and the credentials work. */
extern bool spanner_check_access(Server *server);

/*
 * Another client on the connection and session of `origin`, which must outlast it.  Its first query
 * reads at `read_time`, or sets that if it is zero; so clients that are given one read alike.
 */
extern SpannerClient *spanner_client_borrow(SpannerClient *origin, Spanner__Time *read_time);

/* The snapshot's time by Spanner's clock.  The first query fixes it. */
extern TimestampTz spanner_client_read_time(const SpannerClient *client);

/* Has the next query take a new snapshot. */
extern void spanner_client_forget_snapshot(SpannerClient *client);

/* Whether it has expired, or is so old that a long read had better take a new one. */
extern bool spanner_client_snapshot_is_old(const SpannerClient *client);

/*
 * The partitions of a query in the snapshot.  Returns NULL, with the reason in *status, if Spanner
 * does not split it.
 */
extern Spanner__PartitionResponse *spanner_client_partition(SpannerClient *client,
															const SpannerStatement *statement,
															GrpcStatus *status);

/* Partitions die with their session.  So while that is pinned, its loss is an error. */
extern void spanner_client_pin_session(SpannerClient *client, bool is_pinned);

/* After an error: what was lost.  The client can then serve another read. */
extern SpannerLoss spanner_client_take_loss(SpannerClient *client);

/* A parameter whose value is NULL until one is set.  Texts are in the server's encoding. */
extern SpannerParam *spanner_param(const char *name, SpannerCode code);
extern void spanner_param_set_text(SpannerParam *param, const char *text);
extern void spanner_param_set_utf8(SpannerParam *param, Wire text);
extern void spanner_param_set_number(SpannerParam *param, double number);
extern void spanner_param_set_bool(SpannerParam *param, bool value);

/* Makes the parameter an array of its type, from a list of SpannerParam. */
extern void spanner_param_set_array(SpannerParam *param, List *elements);

/* The rest is for stream.c and pool.c. */

extern GrpcChannel *spanner_client_channel(const SpannerClient *client);

/* Starts the query, after creating a session if there is none.  The token may be empty. */
extern GrpcCall *spanner_client_execute(SpannerClient *client, const SpannerStatement *statement,
										Wire resume_token);

/* Takes the Transaction message in a result's metadata, which may be empty. */
extern void spanner_client_note_transaction(SpannerClient *client, Wire message);

/*
 * If the status says that the session is gone, returns true and has the next query read the same
 * snapshot in a new one.
 */
extern bool spanner_client_drop_lost_session(SpannerClient *client, const GrpcStatus *status);

pg_noreturn extern void spanner_client_raise(SpannerClient *client, const GrpcStatus *status);

#endif
