/*
 * stream.c
 *		The rows of one query, each exactly once, however often the call breaks.
 *
 * A broken call resumes after the last message that bore a token, and what follows may then come
 * in another order.  So messages are held back until a token covers them, and a break drops them.
 *
 * Two things can still put us ahead of the point where a call resumes: the hold is bounded, and
 * tokens die with their session.  The new call then repeats rows that the caller has had.  We skip
 * as many, and compare a digest of them that ignores order.  Both calls read one snapshot, so if
 * the skipped rows are the same, so are the rest.  If not, the query fails.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "port/pg_crc32c.h"
#include "utils/memutils.h"

#include "net/loop.h"
#include "spanner/assembler.h"
#include "spanner/stream.h"

#define MAX_HELD_BYTES (12 * 1024 * 1024)
#define MAX_HELD_MESSAGES 1024

#define METADATA_ROW_TYPE WIRE_BYTES(1)
#define METADATA_TRANSACTION WIRE_BYTES(2)

/* A number of rows from the start of the result. */
typedef struct Position
{
	int64 rows;
	uint64 digest;
} Position;

typedef struct HeldPart
{
	GrpcMessage *message;
	ResultPart part;
} HeldPart;

struct SpannerStream
{
	MemoryContext context;
	MemoryContext call_context;
	SpannerClient *client;
	const SpannerStatement *statement;
	const SpannerStatement *alternative;
	const SpannerType *row_type;
	bool never_waits; /* and then `row_type` is known from the start */

	GrpcCall *call; /* NULL once it has ended well */
	Retry retry;
	Retry session_retry; /* never reset, since each new session starts from the first row */

	/* Of the held parts, the first `nfed` have gone to the assembler, and `nready` may. */
	HeldPart held[MAX_HELD_MESSAGES];
	int nheld;
	int nready;
	int nfed;
	size_t held_bytes;

	Assembler *assembler;
	Position assembled;
	Position returned; /* ahead of `assembled` while rows are repeated */
	size_t row_size;

	/* Where a new call starts: the assembler's own state, unless that has gone past the token. */
	StringInfoData token;
	bool past_token;
	Assembler *assembler_at_token;
	Position position_at_token;
};

static void
start_call(SpannerStream *stream)
{
	MemoryContext caller = MemoryContextSwitchTo(stream->call_context);

	MemoryContextReset(stream->call_context);
	stream->call = spanner_client_execute(stream->client, stream->statement,
										  wire_of(stream->token.data, stream->token.len));
	MemoryContextSwitchTo(caller);
}

static void
drop_held(SpannerStream *stream)
{
	for (int i = stream->nfed > 0 ? stream->nfed - 1 : 0; i < stream->nheld; i++)
		grpc_release(stream->held[i].message);
	stream->nheld = stream->nready = stream->nfed = 0;
	stream->held_bytes = 0;
}

/* The texts are those by which Google's own clients know a failure of the transport. */
static bool
is_resumable(const SpannerStream *stream, const GrpcStatus *status)
{
	static const char *const transport_failures[] = {
		"RST_STREAM",
		"Received unexpected EOS on DATA frame from server",
		"HTTP/2 error code: INTERNAL_ERROR",
		"Connection closed with unknown cause",
		"Authentication backend internal server error",
	};

	/* Spanner ends a call after an hour.  Without a token the next would get no further. */
	if (status->code == GRPC_DEADLINE_EXCEEDED && stream->token.len > 0)
		return true;
	for (size_t i = 0; status->code == GRPC_INTERNAL && i < lengthof(transport_failures); i++)
	{
		if (strstr(status->message, transport_failures[i]) != NULL)
			return true;
	}
	return status->transient;
}

/* Sets the stream back to where the next call starts, or raises the failure. */
static void
recover(SpannerStream *stream, GrpcStatus *status)
{
	drop_held(stream);
	if (status->code == GRPC_INVALID_ARGUMENT && stream->alternative != NULL)
	{
		stream->statement = stream->alternative;
		stream->alternative = NULL;
	}
	else if (spanner_client_drop_lost_session(stream->client, status))
	{
		if (!retry_sleep(&stream->session_retry, 0))
			spanner_client_raise(stream->client, status);
		resetStringInfo(&stream->token);
		stream->assembled = (Position){0};
		if (stream->assembler != NULL)
			assembler_reset(stream->assembler);
	}
	else
	{
		status->transient = is_resumable(stream, status);
		if (!grpc_retry(spanner_client_channel(stream->client), status, &stream->retry))
			spanner_client_raise(stream->client, status);
		if (stream->past_token)
		{
			assembler_copy(stream->assembler, stream->assembler_at_token);
			stream->assembled = stream->position_at_token;
		}
	}
	stream->past_token = false;
}

static void
end_call(SpannerStream *stream)
{
	MemoryContext caller = MemoryContextSwitchTo(stream->call_context);
	GrpcStatus status = grpc_end(stream->call);

	stream->call = NULL;
	if (status.code != GRPC_OK)
		recover(stream, &status);
	MemoryContextSwitchTo(caller);

	if (status.code != GRPC_OK)
		start_call(stream);
	else if (stream->assembler == NULL)
		wire_malformed("The result is empty, without even its columns.");
	else
		stream->nready = stream->nheld;
}

/* A row type that is not known yet goes in the memory context of spanner_stream_open()'s caller. */
static void
read_metadata(SpannerStream *stream, Wire message)
{
	Wire row_type = wire_of(message.at, 0);
	Wire transaction = row_type;
	MemoryContext caller;

	while (message.at < message.end)
	{
		Wire body;
		uint64 tag = wire_field(&message, &body);

		if (tag == METADATA_ROW_TYPE)
			row_type = body;
		else if (tag == METADATA_TRANSACTION)
			transaction = body;
	}
	if (!stream->statement->reads_changes)
		spanner_client_note_transaction(stream->client, transaction);
	if (stream->assembler != NULL)
		return;

	if (!stream->never_waits)
		stream->row_type = spanner_type_read_struct(row_type);
	stream->alternative = NULL;
	caller = MemoryContextSwitchTo(stream->context);
	if (stream->never_waits &&
		!spanner_type_equal(spanner_type_read_struct(row_type), stream->row_type))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the query's result has other columns than its plan"),
				errhint("If a column's type follows that of @bookmark, cast it."));
	stream->assembler = assembler_create(stream->row_type->nfields);
	stream->assembler_at_token = assembler_create(stream->row_type->nfields);
	MemoryContextSwitchTo(caller);
}

static void
take_token(SpannerStream *stream, Wire token)
{
	if (wire_size(token) != (size_t) stream->token.len ||
		memcmp(token.at, stream->token.data, stream->token.len) != 0)
		stream->retry = (Retry){0};
	resetStringInfo(&stream->token);
	appendBinaryStringInfo(&stream->token, token.at, (int) wire_size(token));
	stream->past_token = false;
}

/* Waits for one message, or for the call's end.  No held part may be ready. */
static void
receive(SpannerStream *stream)
{
	GrpcMessage *message = grpc_receive(stream->call);
	ResultPart part;

	if (message == NULL)
	{
		end_call(stream);
		return;
	}
	part = result_part_read(wire_of(message->data, message->size));
	stream->held[stream->nheld++] = (HeldPart){message, part};
	stream->held_bytes += message->size;

	if (part.metadata.at != NULL)
		read_metadata(stream, part.metadata);
	else if (stream->assembler == NULL)
		wire_malformed("The result does not begin with its columns.");

	if (part.resume_token.at != NULL)
		take_token(stream, part.resume_token);
	else if (!stream->past_token)
	{
		if (stream->held_bytes < MAX_HELD_BYTES && stream->nheld < MAX_HELD_MESSAGES)
			return;
		assembler_copy(stream->assembler_at_token, stream->assembler);
		stream->position_at_token = stream->assembled;
		stream->past_token = true;
	}
	stream->nready = stream->nheld;
}

/* Gives the assembler another part, if there is one. */
static bool
feed(SpannerStream *stream)
{
	if (stream->nfed > 0 && stream->nfed == stream->nheld)
		drop_held(stream);
	while (stream->nfed == stream->nready)
	{
		if (stream->call == NULL)
			return false;
		CHECK_FOR_INTERRUPTS();
		loop_turn();
		if (stream->never_waits && !grpc_ready(stream->call))
			return false;
		receive(stream);
	}
	if (stream->nfed > 0)
		grpc_release(stream->held[stream->nfed - 1].message);
	assembler_feed(stream->assembler, &stream->held[stream->nfed++].part);
	return true;
}

static SpannerStream *
create_stream(SpannerClient *client, const SpannerStatement *statement,
			  const SpannerStatement *alternative)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "Spanner stream", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	SpannerStream *stream = palloc0(sizeof(SpannerStream));

	stream->context = context;
	stream->call_context = AllocSetContextCreate(context, "Spanner call", ALLOCSET_SMALL_SIZES);
	stream->client = client;
	stream->statement = statement;
	stream->alternative = alternative;
	initStringInfo(&stream->token);
	MemoryContextSwitchTo(caller);

	start_call(stream);
	return stream;
}

SpannerStream *
spanner_stream_open(SpannerClient *client, const SpannerStatement *statement,
					const SpannerStatement *alternative, const SpannerType **row_type)
{
	SpannerStream *stream = create_stream(client, statement, alternative);

	while (stream->assembler == NULL)
		receive(stream);
	*row_type = stream->row_type;
	return stream;
}

SpannerStream *
spanner_stream_start(SpannerClient *client, const SpannerStatement *statement,
					 const SpannerStatement *alternative, const SpannerType *row_type)
{
	SpannerStream *stream = create_stream(client, statement, alternative);

	stream->row_type = row_type;
	stream->never_waits = true;
	return stream;
}

GrpcCall *
spanner_stream_call(const SpannerStream *stream)
{
	return stream->call;
}

static void
raise_rows_differ(void)
{
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("could not resume reading from Spanner"),
			errdetail("The call broke where it had no resume token, and the next did not begin "
					  "with the same rows."),
			errhint("Try again. A query with ORDER BY on a unique key can always resume."));
}

static void
advance(Position *position, Wire row)
{
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, row.at, wire_size(row));

	/* CRCs are linear, so their plain sums would agree too easily. */
	position->digest += (uint64) murmurhash32(crc) << 32 | crc;
	position->rows++;
}

const SpannerValue *
spanner_stream_next(SpannerStream *stream)
{
	do
	{
		const SpannerValue *values;
		Wire encoded;

		while (stream->nfed > 0 && (values = assembler_next(stream->assembler, &encoded)) != NULL)
		{
			CHECK_FOR_INTERRUPTS();
			advance(&stream->assembled, encoded);
			if (likely(stream->assembled.rows > stream->returned.rows))
			{
				stream->returned = stream->assembled;
				stream->row_size = wire_size(encoded);
				stream->retry = (Retry){0};
				return values;
			}
			if (stream->assembled.rows == stream->returned.rows &&
				stream->assembled.digest != stream->returned.digest)
				raise_rows_differ();
		}
	} while (feed(stream));

	if (stream->call != NULL)
		return NULL;
	if (assembler_is_mid_row(stream->assembler))
		wire_malformed("The result ends inside a row.");
	if (stream->assembled.rows < stream->returned.rows)
		raise_rows_differ();
	return NULL;
}

size_t
spanner_stream_row_size(const SpannerStream *stream)
{
	return stream->row_size;
}

void
spanner_stream_close(SpannerStream *stream)
{
	MemoryContext caller = MemoryContextSwitchTo(stream->context);

	drop_held(stream);
	if (stream->call != NULL)
		grpc_end(stream->call);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(stream->context);
}
