/*
 * A call's received messages. Each is copied once, into a buffer of its own that the reader gets.
 *
 * Bytes count against the stream's window until the reader takes their message, which bounds
 * memory. The message that the reader will take next is exempt while it arrives, or one larger
 * than the window could never be completed.
 */
#include "postgres.h"

#include "port/pg_bswap.h"

#include "net/grpc_internal.h"

/* Buffers from this size are rounded up to a multiple of it, and reused. */
#define SPARE_UNIT ((size_t) 32 * 1024)
#define MAX_SPARE_BYTES ((size_t) GRPC_WINDOW * 3 / 2)

static GrpcMessage *
take_spare(GrpcChannel *channel, size_t size)
{
	dlist_iter iter;

	dlist_foreach(iter, &channel->spares)
	{
		GrpcMessage *spare = dlist_container(GrpcMessage, node, iter.cur);

		if (spare->capacity >= size && spare->capacity <= 2 * size)
		{
			dlist_delete(&spare->node);
			channel->spare_bytes -= spare->capacity;
			return spare;
		}
	}
	return NULL;
}

static GrpcMessage *
allocate(GrpcChannel *channel, size_t size)
{
	size_t capacity = size < SPARE_UNIT ? size : TYPEALIGN(SPARE_UNIT, size);
	GrpcMessage *message = size < SPARE_UNIT ? NULL : take_spare(channel, size);

	if (message == NULL)
	{
		message = MemoryContextAllocExtended(channel->context, sizeof(GrpcMessage) + capacity,
											 MCXT_ALLOC_HUGE | MCXT_ALLOC_NO_OOM);
		if (message == NULL)
			return NULL;
		*message = (GrpcMessage){
			.data = (uint8 *) (message + 1), .capacity = capacity, .channel = channel};
	}
	message->size = size;
	return message;
}

void
grpc_release(GrpcMessage *message)
{
	GrpcChannel *channel = message->channel;

	if (message->capacity < SPARE_UNIT)
	{
		pfree(message);
		return;
	}
	dlist_push_head(&channel->spares, &message->node);
	channel->spare_bytes += message->capacity;
	while (channel->spare_bytes > MAX_SPARE_BYTES)
	{
		GrpcMessage *oldest = dlist_tail_element(GrpcMessage, node, &channel->spares);

		dlist_delete(&oldest->node);
		channel->spare_bytes -= oldest->capacity;
		pfree(oldest);
	}
}

/* Acts on a whole prefix. Returns false if that ended the call. */
static bool
begin_message(GrpcCall *call)
{
	GrpcInbox *inbox = &call->inbox;
	uint32 size;

	memcpy(&size, inbox->prefix + 1, sizeof(size));
	size = pg_ntoh32(size);
	if (inbox->prefix[0] != 0)
		grpc_call_fail(call, GRPC_INTERNAL, "A message is compressed or malformed");
	else if (size > inbox->max_message)
		grpc_call_fail(call, GRPC_RESOURCE_EXHAUSTED,
					   "A message of %u bytes is over the limit of %zu", size, inbox->max_message);
	else
	{
		inbox->partial = allocate(call->channel, size);
		if (inbox->partial == NULL)
			grpc_call_fail(call, GRPC_RESOURCE_EXHAUSTED, "Out of memory for %u bytes", size);
	}
	return inbox->partial != NULL;
}

static void
exempt_next_message(GrpcCall *call)
{
	if (dlist_is_empty(&call->inbox.messages) && call->inbox.unconsumed > 0)
	{
		grpc_stream_consume(call, call->inbox.unconsumed);
		call->inbox.unconsumed = 0;
	}
}

void
grpc_inbox_add(GrpcCall *call, const uint8 *data, size_t size)
{
	GrpcInbox *inbox = &call->inbox;

	while (size > 0)
	{
		GrpcMessage *message = inbox->partial;
		size_t end = GRPC_PREFIX_SIZE + (message != NULL ? message->size : 0);
		size_t piece = Min(size, end - inbox->filled);

		memcpy(message != NULL ? message->data + (inbox->filled - GRPC_PREFIX_SIZE)
							   : inbox->prefix + inbox->filled,
			   data, piece);
		data += piece;
		size -= piece;
		inbox->filled += piece;
		inbox->unconsumed += piece;
		if (inbox->filled < end)
			break;
		if (message == NULL && !begin_message(call))
			return;
		if (inbox->filled == GRPC_PREFIX_SIZE + inbox->partial->size)
		{
			inbox->partial->unconsumed = inbox->unconsumed;
			dlist_push_tail(&inbox->messages, &inbox->partial->node);
			inbox->partial = NULL;
			inbox->filled = inbox->unconsumed = 0;
		}
	}
	exempt_next_message(call);
}

GrpcMessage *
grpc_inbox_take(GrpcCall *call)
{
	GrpcMessage *message;

	if (dlist_is_empty(&call->inbox.messages))
		return NULL;
	message = dlist_head_element(GrpcMessage, node, &call->inbox.messages);
	dlist_delete(&message->node);
	grpc_stream_consume(call, message->unconsumed);
	exempt_next_message(call);
	return message;
}

void
grpc_inbox_clear(GrpcInbox *inbox)
{
	if (inbox->partial != NULL)
		grpc_release(inbox->partial);
	inbox->partial = NULL;
	while (!dlist_is_empty(&inbox->messages))
		grpc_release(dlist_container(GrpcMessage, node, dlist_pop_head_node(&inbox->messages)));
}
