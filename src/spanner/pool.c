/*
 * pool.c
 *		Reading queries and their partitions, several streams at once.
 *
 * The oldest stream that has rows is read until it has none, and flow control holds the others.  So
 * where the sink is the slower side, rows still come in long runs of neighbouring keys.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "spanner/pool.h"

#define DEFAULT_STREAMS 4

/* A stream may hold 20 MB, and a connection carries 100 calls. */
#define MAX_STREAMS 32

typedef struct Running
{
	SpannerStream *stream;
	int64 rows;
} Running;

struct SpannerPool
{
	SpannerClient *client;
	const SpannerType *row_type;
	RowReader *reader;
	int max_streams;

	List *pieces; /* of SpannerQuery; the first `nstarted` are running or done */
	int nstarted;
	Running running[MAX_STREAMS]; /* oldest first */
	int nrunning;

	int64 rows_done; /* of the pieces that are done */
	bool estimates;
};

SpannerPool *
spanner_pool_create(SpannerClient *client, const SpannerRows *rows, int parallel)
{
	SpannerPool *pool = palloc(sizeof(SpannerPool));

	*pool = (SpannerPool){client, rows->row_type, spanner_row_reader(rows),
						  parallel > 0 ? Min(parallel, MAX_STREAMS) : DEFAULT_STREAMS};
	return pool;
}

/* A partition cannot move to a new session. */
void
spanner_pool_add(SpannerPool *pool, SpannerQuery query)
{
	SpannerQuery *piece = palloc(sizeof(SpannerQuery));

	*piece = query;
	pool->pieces = lappend(pool->pieces, piece);
	if (query.statement->partition.len > 0)
		spanner_client_pin_session(pool->client, true);
}

/* Whether the query itself might still be served. */
static bool
is_refusal(const GrpcStatus *status)
{
	return status->code == GRPC_INVALID_ARGUMENT || status->code == GRPC_PERMISSION_DENIED ||
		   status->code == GRPC_UNIMPLEMENTED || status->code == GRPC_DEADLINE_EXCEEDED;
}

void
spanner_pool_add_split(SpannerPool *pool, SpannerQuery query, bool must_split)
{
	const SpannerStatement *statement = query.statement;
	GrpcStatus status;
	Spanner__PartitionResponse *reply = spanner_client_partition(pool->client, statement, &status);

	if (reply == NULL && status.code == GRPC_INVALID_ARGUMENT && query.alternative != NULL)
	{
		statement = query.alternative;
		reply = spanner_client_partition(pool->client, statement, &status);
	}
	if (reply == NULL && must_split && status.code == GRPC_INVALID_ARGUMENT)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("\"data_boost\" needs a query that Spanner can partition"),
				errdetail("Spanner says: %s", status.message),
				errhint("Leave out \"data_boost\", or only scan and filter one table."));
	if (reply == NULL && (must_split || !is_refusal(&status)))
		spanner_client_raise(pool->client, &status);

	/* Nothing promises that a query without partitions has no rows. */
	if (reply == NULL || reply->n_partitions == 0)
		spanner_pool_add(pool, query);
	for (size_t i = 0; reply != NULL && i < reply->n_partitions; i++)
	{
		SpannerStatement *partition = palloc(sizeof(SpannerStatement));

		*partition = *statement;
		partition->partition = reply->partitions[i]->partition_token;
		spanner_pool_add(pool, (SpannerQuery){partition});
	}
}

static void
start_streams(SpannerPool *pool)
{
	while (pool->nrunning < pool->max_streams && pool->nstarted < list_length(pool->pieces))
	{
		const SpannerQuery *piece = list_nth(pool->pieces, pool->nstarted++);

		pool->running[pool->nrunning++] = (Running){spanner_stream_start(
			pool->client, piece->statement, piece->alternative, pool->row_type)};
	}
}

static void
end_stream(SpannerPool *pool, int index)
{
	Running *running = &pool->running[index];

	pool->rows_done += running->rows;
	spanner_stream_close(running->stream);
	pool->nrunning--;
	memmove(running, running + 1, sizeof(Running) * (pool->nrunning - index));
	if (pool->estimates)
		run_totals.rows_expected =
			pool->rows_done * list_length(pool->pieces) / (pool->nstarted - pool->nrunning);
}

static void
read_some(SpannerPool *pool)
{
	GrpcCall *calls[MAX_STREAMS];
	int first = 0;

	for (int i = 0; i < pool->nrunning; i++)
		calls[i] = spanner_stream_call(pool->running[i].stream);
	grpc_wait(calls, pool->nrunning);
	while (first < pool->nrunning - 1 && !grpc_ready(calls[first]))
		first++;

	pool->running[first].rows += spanner_emit_rows(pool->reader, pool->running[first].stream);
	if (spanner_stream_call(pool->running[first].stream) == NULL)
		end_stream(pool, first);
}

static void
read_down_to(SpannerPool *pool, int streams)
{
	for (start_streams(pool); pool->nrunning > streams; start_streams(pool))
		read_some(pool);
}

/* Nor can streams that run beside other queries. */
void
spanner_pool_make_room(SpannerPool *pool)
{
	spanner_client_pin_session(pool->client, true);
	read_down_to(pool, pool->max_streams - 1);
}

int64
spanner_pool_drain(SpannerPool *pool, bool is_all)
{
	pool->estimates = is_all;
	read_down_to(pool, 0);
	spanner_client_pin_session(pool->client, false);
	return pool->rows_done;
}
