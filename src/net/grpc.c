#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "utils/memutils.h"

#include "net/grpc_internal.h"

static void
close_channel(void *channel)
{
	grpc_connections_close(channel);
}

GrpcChannel *
grpc_channel_create(const char *service, const Endpoint *endpoint, TokenSource *tokens)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet gRPC channel", ALLOCSET_DEFAULT_SIZES);
	GrpcChannel *channel = MemoryContextAllocZero(context, sizeof(GrpcChannel));

	channel->service = service;
	channel->endpoint = endpoint;
	channel->tokens = tokens;
	channel->context = context;
	dlist_init(&channel->connections);
	dlist_init(&channel->spares);
	channel->on_reset = (MemoryContextCallback){.func = close_channel, .arg = channel};
	MemoryContextRegisterResetCallback(context, &channel->on_reset);
	return channel;
}

/* Leaves unread messages to the channel's context, which may already have freed them. */
static void
abandon(void *call)
{
	grpc_stream_close(call);
}

static List *
request_headers(GrpcCall *call, const GrpcMethod *method)
{
	const Endpoint *endpoint = call->channel->endpoint;
	List *headers = list_make4(endpoint_header(":method", "POST"),
							   endpoint_header(":scheme", endpoint->tls ? "https" : "http"),
							   endpoint_header(":authority", endpoint->authority),
							   endpoint_header(":path", method->path));

	headers = lappend(headers, endpoint_header("content-type", "application/grpc"));
	headers = lappend(headers, endpoint_header("te", "trailers"));
	headers = lappend(headers, endpoint_header("user-agent", "rivet"));
	headers = list_concat(headers, method->headers);
	return list_concat(headers,
					   token_headers(call->channel->tokens, endpoint, &call->token_serial));
}

GrpcCall *
grpc_start(GrpcChannel *channel, const GrpcMethod *method)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet gRPC call", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	GrpcCall *call = palloc0(sizeof(GrpcCall));
	List *headers;

	call->channel = channel;
	call->context = context;
	call->patience = method->patience > 0 ? method->patience : net_timeout;
	call->inbox.max_message =
		method->max_message > 0 ? method->max_message : GRPC_DEFAULT_MAX_MESSAGE;
	dlist_init(&call->inbox.messages);
	dlist_init(&call->outgoing);
	call->on_reset = (MemoryContextCallback){.func = abandon, .arg = call};
	MemoryContextRegisterResetCallback(context, &call->on_reset);

	headers = request_headers(call, method);

	/* Finds out whether the connection was closed while it lay idle. */
	loop_turn();
	grpc_stream_open(call, headers);
	MemoryContextSwitchTo(caller);
	return call;
}

GrpcCall *
grpc_start_with(GrpcChannel *channel, const GrpcMethod *method, const ProtobufCMessage *request)
{
	GrpcCall *call = grpc_start(channel, method);
	MemoryContext caller = MemoryContextSwitchTo(call->context);
	ProtobufCBinaryData packed = proto_pack(request);

	MemoryContextSwitchTo(caller);
	grpc_send(call, packed.data, packed.len);
	grpc_close_send(call);
	return call;
}

void
grpc_send(GrpcCall *call, const void *data, size_t size)
{
	uint32 length = pg_hton32((uint32) size);
	GrpcOutgoing *outgoing;

	Assert(!call->send_closed);
	if (call->connection == NULL)
		return;
	outgoing = MemoryContextAllocZero(call->context, sizeof(GrpcOutgoing));
	memcpy(outgoing->prefix + 1, &length, sizeof(length));
	outgoing->data = data;
	outgoing->size = size;
	dlist_push_tail(&call->outgoing, &outgoing->node);
	call->unsent += GRPC_PREFIX_SIZE + size;
	grpc_stream_resume(call);
}

int
grpc_unsent(const GrpcCall *call)
{
	dlist_iter iter;
	int count = 0;

	dlist_foreach(iter, unconstify(dlist_head *, &call->outgoing))
		count++;
	return count;
}

void
grpc_close_send(GrpcCall *call)
{
	call->send_closed = true;
	if (call->connection != NULL)
		grpc_stream_resume(call);
}

bool
grpc_ready(const GrpcCall *call)
{
	return call->connection == NULL ||
		   !dlist_is_empty(unconstify(dlist_head *, &call->inbox.messages));
}

/* Returns how much longer the call may be waited for, which is 0 if it is ready. */
static int64
spend_patience(GrpcCall *call, int64 waited)
{
	call->silence = call->moved ? 0 : call->silence + waited;
	call->moved = false;
	if (!grpc_ready(call) && call->silence >= call->patience)
		grpc_time_out(call, call->patience);
	return grpc_ready(call) ? 0 : call->patience - call->silence;
}

void
grpc_wait(GrpcCall *const *calls, int count)
{
	int64 waited = 0;

	CHECK_FOR_INTERRUPTS();
	loop_turn();
	for (;;)
	{
		int64 began = loop_now();
		int64 left = PG_INT32_MAX;

		for (int i = 0; i < count; i++)
		{
			int64 own = spend_patience(calls[i], waited);

			left = Min(left, own);
		}
		if (left == 0)
			return;
		loop_wait(began + left);
		waited = loop_now() - began;
	}
}

GrpcMessage *
grpc_receive(GrpcCall *call)
{
	call->silence = 0;
	grpc_wait(&call, 1);
	return grpc_inbox_take(call);
}

GrpcStatus
grpc_end(GrpcCall *call)
{
	GrpcStatus status;

	if (call->connection != NULL)
		grpc_call_fail(call, GRPC_CANCELLED, "The call was cancelled");
	status = grpc_call_status(call);
	grpc_inbox_clear(&call->inbox);
	MemoryContextDelete(call->context);
	return status;
}

static void *
try_unary(GrpcChannel *channel, const GrpcMethod *method, const ProtobufCMessage *request,
		  const ProtobufCMessageDescriptor *reply_type, GrpcStatus *status)
{
	GrpcCall *call = grpc_start_with(channel, method, request);
	GrpcMessage *message = grpc_receive(call);
	GrpcMessage *extra = grpc_receive(call);
	void *reply = NULL;

	if (extra != NULL)
	{
		grpc_release(extra);
		grpc_call_fail(call, GRPC_INTERNAL, "The reply has more than one message");
	}
	*status = grpc_end(call);
	if (status->code == GRPC_OK && message == NULL)
		*status = (GrpcStatus){
			.code = GRPC_INTERNAL, .message = "The reply has no message", .local = true};
	if (message == NULL)
		return NULL;
	if (status->code == GRPC_OK)
		reply = proto_unpack(channel->service, reply_type, message->data, message->size);
	grpc_release(message);
	return reply;
}

void *
grpc_unary(GrpcChannel *channel, const GrpcMethod *method, const ProtobufCMessage *request,
		   const ProtobufCMessageDescriptor *reply_type, GrpcStatus *status)
{
	Retry retry = {0};
	void *reply;

	do
		reply = try_unary(channel, method, request, reply_type, status);
	while (reply == NULL && grpc_retry(channel, status, &retry));
	return reply;
}
