/*
 * gRPC is libnghttp2 over a connection that libcurl makes: libcurl's own HTTP/2 loses trailers and
 * cannot hold one stream back while it serves another.
 *
 * grpc_connection.c moves frames, grpc_inbox.c turns DATA into messages, grpc_status.c turns
 * trailers into a status, and grpc.c is what systems call. Whatever runs inside the event loop
 * must not raise an error: it ends the call with a failure, which grpc_end() later reports.
 */
#ifndef RIVET_NET_GRPC_INTERNAL_H
#define RIVET_NET_GRPC_INTERNAL_H

#include "net/grpc.h"
#include "net/transfer.h"

/* A flag for compression, and the length. */
#define GRPC_PREFIX_SIZE 5

/* How far the server may run ahead of a call's reader. At 30 ms it allows about 130 MB/s. */
#define GRPC_WINDOW (8 * 1024 * 1024)

typedef struct GrpcConnection GrpcConnection;

struct GrpcChannel
{
	const char *service;
	const Endpoint *endpoint;
	TokenSource *tokens;
	MemoryContext context; /* holds messages */
	MemoryContextCallback on_reset;
	dlist_head connections; /* newest first; the others are finishing their calls */
	dlist_head spares;		/* released messages, whose pages are already mapped */
	size_t spare_bytes;
};

typedef struct GrpcOutgoing
{
	uint8 prefix[GRPC_PREFIX_SIZE];
	const uint8 *data;
	size_t size;
	size_t sent; /* of prefix and data together */
	dlist_node node;
} GrpcOutgoing;

typedef struct GrpcInbox
{
	size_t max_message;
	uint8 prefix[GRPC_PREFIX_SIZE];
	size_t filled;		  /* of the arriving message, prefix included */
	size_t unconsumed;	  /* its bytes that still count against the window */
	GrpcMessage *partial; /* NULL until its prefix is whole */
	dlist_head messages;
} GrpcInbox;

/* The reply's headers and trailers that matter. */
typedef enum GrpcField
{
	FIELD_HTTP_STATUS,
	FIELD_CONTENT_TYPE,
	FIELD_STATUS,
	FIELD_MESSAGE,
	FIELD_DETAILS,
	FIELD_RETRY_INFO,
	FIELD_RESOURCE_INFO,
	FIELD_COUNT
} GrpcField;

struct GrpcCall
{
	GrpcChannel *channel; /* may be gone by the time that on_reset runs */
	MemoryContext context;
	MemoryContextCallback on_reset;
	uint64 token_serial;
	int64 patience;
	int64 silence; /* how much of it has been spent, in waits */
	bool moved;	   /* set whenever bytes of this call come or go */

	GrpcConnection *connection; /* NULL once the call has ended */
	int32 stream_id;
	dlist_node node; /* among the connection's calls */

	dlist_head outgoing;
	size_t unsent;
	bool send_closed;
	GrpcInbox inbox;

	char *fields[FIELD_COUNT];
	GrpcCode failure_code; /* GRPC_OK unless the call failed on our side */
	NetFailure failure;
};

/* grpc_connection.c */
extern void grpc_stream_open(GrpcCall *call, List *headers);
extern void grpc_stream_resume(GrpcCall *call);
extern void grpc_stream_consume(GrpcCall *call, size_t size);
extern void grpc_stream_close(GrpcCall *call);
extern void grpc_connections_close(GrpcChannel *channel);

/* grpc_inbox.c */
extern void grpc_inbox_add(GrpcCall *call, const uint8 *data, size_t size);
extern GrpcMessage *grpc_inbox_take(GrpcCall *call);
extern void grpc_inbox_clear(GrpcInbox *inbox);

/* grpc_status.c */
extern void grpc_call_note_field(GrpcCall *call, const char *name, const char *value);
extern bool grpc_call_is_grpc(const GrpcCall *call);
extern void grpc_call_fail(GrpcCall *call, GrpcCode code, const char *format, ...)
	pg_attribute_printf(3, 4);
extern GrpcStatus grpc_call_status(const GrpcCall *call);

#endif
