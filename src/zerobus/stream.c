/*
 * stream.c
 *		Zerobus's EphemeralStream, as a protocol for the in-flight window.
 *
 * A call begins with create_stream and its reply.  Each batch then takes the next offset, from 0 on
 * every call, and an acknowledgement covers all offsets up to its own.  A refusal ends the call,
 * and does not say what was refused.
 */
#include "postgres.h"

#include "common/pg_prng.h"

#include "format/proto_wire.h"
#include "zerobus/stream.h"
#include "zerobus/zerobus.pb-c.h"

/* Field numbers, under the names of their messages. */
#define REQUEST_CREATE_STREAM 1
#define REQUEST_BATCH 3
#define CREATE_TABLE_NAME 1
#define CREATE_DESCRIPTOR 3
#define CREATE_RECORD_TYPE 4
#define BATCH_OFFSET 1
#define BATCH_PROTO_RECORDS 2

#define RECORD_TYPE_PROTO 1

#define MAX_REPLY (64 * 1024)

/* No wait that the server asks for is longer than this. */
#define MAX_SERVER_DELAY 60000

/* However small retry_backoff is, a table that is not ready is not asked for more often. */
#define MIN_SETTLING_DELAY 100

static Span
make_handshake(const ZerobusStreams *streams)
{
	StringInfoData create;
	StringInfoData request;

	initStringInfo(&create);
	proto_append_string(&create, CREATE_TABLE_NAME, streams->table->name);
	proto_append_bytes(&create, CREATE_DESCRIPTOR, streams->descriptor.data,
					   streams->descriptor.length);
	proto_append_integer(&create, CREATE_RECORD_TYPE, RECORD_TYPE_PROTO);
	initStringInfo(&request);
	proto_append_bytes(&request, REQUEST_CREATE_STREAM, create.data, create.len);
	return (Span){request.data, request.len};
}

static GrpcCall *
start(Window *window)
{
	ZerobusStreams *streams = window->arg;
	GrpcMethod method = {
		.path = ZEROBUS_STREAM_METHOD,
		.headers =
			list_make1(endpoint_header("x-databricks-zerobus-table-name", streams->table->name)),
		.max_message = MAX_REPLY,
	};
	GrpcCall *call;

	if (streams->handshake.data == NULL)
	{
		zerobus_table_ensure(streams->table);
		streams->handshake = make_handshake(streams);
	}
	call = grpc_start(window->channel, &method);
	grpc_send(call, streams->handshake.data, streams->handshake.length);
	list_free_deep(method.headers);
	return call;
}

static void
wrap(Window *window, const WindowBatch *batch, int size, StringInfo envelope)
{
	int offset_size =
		proto_varint_size(PROTO_VARINT(BATCH_OFFSET)) + proto_varint_size(window->sent);

	proto_append_header(envelope, REQUEST_BATCH,
						offset_size + proto_field_size(BATCH_PROTO_RECORDS, size));
	proto_append_integer(envelope, BATCH_OFFSET, window->sent);
	proto_append_header(envelope, BATCH_PROTO_RECORDS, size);
}

static int64
milliseconds_left(const Zerobus__Duration *duration)
{
	if (duration == NULL || duration->seconds < 0)
		return 0;
	if (duration->seconds >= MAX_SERVER_DELAY / 1000)
		return MAX_SERVER_DELAY;
	return duration->seconds * 1000 + Max(duration->nanos, 0) / 1000000;
}

static void
reply(Window *window, const GrpcMessage *message)
{
	static const GrpcStatus malformed = {
		.code = GRPC_INTERNAL, .message = "A reply is malformed", .local = true};
	const Zerobus__Reply *reply =
		proto_try_unpack(&zerobus__reply__descriptor, message->data, message->size);

	if (reply == NULL)
		window_break(window, &malformed);
	else if (reply->created != NULL)
		window_greet(window);
	else if (reply->ack != NULL)
		window_ack(window, Min(reply->ack->up_to_offset, PG_INT64_MAX - 1) + 1);
	else if (reply->close_signal != NULL)
		window_rotate(window, milliseconds_left(reply->close_signal->time_left));
}

static bool
refuses_rows(const Window *window, const GrpcStatus *status)
{
	return (status->code == GRPC_INVALID_ARGUMENT || status->code == GRPC_OUT_OF_RANGE) &&
		   window->sent > window->acked;
}

static bool
is_transient(const GrpcStatus *status)
{
	/* Such as a bad certificate, or a peer that is no gRPC server. */
	if (status->local)
		return status->transient || status->code == GRPC_INTERNAL;

	switch (status->code)
	{
		case GRPC_INVALID_ARGUMENT:
		case GRPC_NOT_FOUND:
		case GRPC_PERMISSION_DENIED:
		case GRPC_FAILED_PRECONDITION:
		case GRPC_OUT_OF_RANGE:
		case GRPC_UNIMPLEMENTED:
		case GRPC_UNAUTHENTICATED:
			return false;
		default:
			return true;
	}
}

/* The jitter keeps streams that failed together from coming back together. */
static int64
backoff(const ZerobusSettings *settings, const GrpcStatus *status)
{
	int64 jitter =
		(int64) pg_prng_uint64_range(&pg_global_prng_state, 0, settings->retry_backoff / 4);

	return Max(settings->retry_backoff + jitter, Min(status->retry_after, MAX_SERVER_DELAY));
}

#define ROW_REMEDY "Correct the row, or leave it out with the source's \"where\"."

/* The oldest row was refused on its own. */
static int64
give_up_row(Window *window, const GrpcStatus *status)
{
	const ZerobusStreams *streams = window->arg;
	const WindowBatch *oldest = window_oldest(window);

	if (streams->letters == NULL)
		return WINDOW_GIVE_UP;
	letters_refuse(streams->letters, oldest->ordinal + 1, NULL,
				   &(ValueFault){ERRCODE_DATA_EXCEPTION,
								 psprintf("Zerobus refused it: %s", status->message), ROW_REMEDY},
				   proto_show_row(streams->encoder, window_batch_rows(oldest, 0), NULL));
	window_drop_row(window, 0);
	return 0;
}

static int64
recover(Window *window, const GrpcStatus *status)
{
	const ZerobusStreams *streams = window->arg;

	/* Grants are part of a token, so a new token may cure either. */
	if (status->code == GRPC_UNAUTHENTICATED || status->code == GRPC_PERMISSION_DENIED)
	{
		GrpcStatus refusal = *status;

		refusal.code = GRPC_UNAUTHENTICATED;
		return grpc_retry(window->channel, &refusal, &window->retry) ? 0 : WINDOW_GIVE_UP;
	}
	if (refuses_rows(window, status))
		return window_narrow(window) ? give_up_row(window, status) : 0;
	if ((status->code == GRPC_INVALID_ARGUMENT || status->code == GRPC_NOT_FOUND) &&
		zerobus_table_is_settling(streams->table))
		return Max(backoff(streams->settings, status), MIN_SETTLING_DELAY);
	if (is_transient(status) && window->retry.failures++ < streams->settings->max_ack_retries)
		return backoff(streams->settings, status);
	return WINDOW_GIVE_UP;
}

static const char *
hint_for(const GrpcStatus *status)
{
	if (is_transient(status))
		return "The next run sends the rows again.  To ride out longer outages, raise the sink's "
			   "\"max_ack_retries\" or \"retry_backoff\".";
	switch (status->code)
	{
		case GRPC_INVALID_ARGUMENT:
			return "If the table's columns have just changed, run the job again.";
		case GRPC_NOT_FOUND:
			return "Check that the server's endpoint and workspace_url belong to one workspace.";
		case GRPC_PERMISSION_DENIED:
			return "Grant the service principal USE CATALOG, USE SCHEMA, SELECT and MODIFY.";
		case GRPC_FAILED_PRECONDITION:
		case GRPC_UNIMPLEMENTED:
			return "Zerobus writes only to managed Delta tables, in the regions that it serves.";
		default:
			return NULL;
	}
}

static void
raise_poison(Window *window, const GrpcStatus *status)
{
	const ZerobusStreams *streams = window->arg;
	const WindowBatch *oldest = window_oldest(window);
	const char *table = streams->table->name;
	GrpcStatus shown = *status;

	/* The key stays out of the primary message, which monitoring roles may see. */
	if (refuses_rows(window, status))
	{
		shown.message = psprintf(
			"Row %s: %s",
			proto_describe_row(streams->encoder, window_batch_rows(oldest, 0), oldest->ordinal + 1),
			status->message);
		grpc_raise(window->channel, &shown, psprintf("a row for \"%s\" was refused", table),
				   ROW_REMEDY "  " DEAD_LETTER_HINT);
	}

	if (status->timed_out)
		shown.hint = "Check the endpoint and the network.  If Zerobus is only slow, raise the "
					 "sink's \"server_ack_timeout\", and rivet.network_timeout if that is less.";
	grpc_raise(
		window->channel, &shown,
		is_transient(status) && window->retry.failures > 1
			? psprintf("could not write to \"%s\" in %d tries", table, window->retry.failures)
			: psprintf("could not write to \"%s\"", table),
		hint_for(status));
}

static int64
route(void *streams, int64 n)
{
	return n / ((ZerobusStreams *) streams)->batches_per_turn;
}

const WindowProtocol zerobus_protocol = {
	.awaits_greeting = true,
	.start = start,
	.wrap = wrap,
	.reply = reply,
	.recover = recover,
	.raise = raise_poison,
	.route = route,
};
