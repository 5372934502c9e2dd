/*
 * gRPC calls. A call that fails, for whatever reason, ends with a status instead of raising an
 * error; only getting a token can raise one. A server stream is read like this:
 *
 *		for (;;)
 *		{
 *			call = grpc_start_with(channel, &method, &request.base);
 *			while ((message = grpc_receive(call)) != NULL)
 *				... use it, grpc_release(message), and zero retry on progress ...
 *			status = grpc_end(call);
 *			if (status.code == GRPC_OK)
 *				break;
 *			if (!grpc_retry(channel, &status, &retry))
 *				grpc_raise(channel, &status, "could not read from Spanner", NULL);
 *		}
 */
#ifndef RIVET_NET_GRPC_H
#define RIVET_NET_GRPC_H

#include "lib/ilist.h"
#include "nodes/pg_list.h"

#include "base/compat.h"
#include "net/endpoint.h"
#include "net/proto.h"
#include "net/retry.h"
#include "net/token.h"

#define GRPC_DEFAULT_MAX_MESSAGE (128 * 1024 * 1024)

typedef struct GrpcChannel GrpcChannel;
typedef struct GrpcCall GrpcCall;

typedef enum GrpcCode
{
	GRPC_OK,
	GRPC_CANCELLED,
	GRPC_UNKNOWN,
	GRPC_INVALID_ARGUMENT,
	GRPC_DEADLINE_EXCEEDED,
	GRPC_NOT_FOUND,
	GRPC_ALREADY_EXISTS,
	GRPC_PERMISSION_DENIED,
	GRPC_RESOURCE_EXHAUSTED,
	GRPC_FAILED_PRECONDITION,
	GRPC_ABORTED,
	GRPC_OUT_OF_RANGE,
	GRPC_UNIMPLEMENTED,
	GRPC_INTERNAL,
	GRPC_UNAVAILABLE,
	GRPC_DATA_LOSS,
	GRPC_UNAUTHENTICATED
} GrpcCode;

typedef struct GrpcStatus
{
	GrpcCode code;			   /* a lost, reset or silent connection is GRPC_UNAVAILABLE */
	const char *message;	   /* never NULL; safe to put in an error */
	const char *resource_type; /* from ResourceInfo, or NULL */
	int64 retry_after;		   /* milliseconds, from RetryInfo, or 0 */

	/*
	 * Whether grpc_retry() will try again: set for UNAVAILABLE (but not a bad certificate) and the
	 * server's RESOURCE_EXHAUSTED. Set it yourself for what else your service says to retry.
	 */
	bool transient;

	/* Private. */
	bool local; /* our own finding, not the server's word */
	bool timed_out;
	const char *hint;
	uint64 token_serial;
} GrpcStatus;

/* Use a designated initializer: all fields after path are optional. Needed only to start a call. */
typedef struct GrpcMethod
{
	const char *path;	/* "/google.spanner.v1.Spanner/CreateSession" */
	List *headers;		/* from endpoint_header() */
	size_t max_message; /* a longer one fails the call; default GRPC_DEFAULT_MAX_MESSAGE */

	/*
	 * How many milliseconds grpc_receive() waits with nothing moving on this call; default
	 * rivet.network_timeout. However long this is, a peer that stops answering pings fails the
	 * call after rivet.network_timeout.
	 */
	int64 patience;
} GrpcMethod;

/* A received message. It outlives its call, until grpc_release() or the end of the channel. */
typedef struct GrpcMessage
{
	uint8 *data; /* the holder may overwrite it */
	size_t size;

	/* Private. */
	size_t capacity;
	size_t unconsumed;
	GrpcChannel *channel;
	dlist_node node;
} GrpcMessage;

/*
 * A channel connects when a call needs it, and again after a loss or a GOAWAY. It ends when the
 * current memory context is reset, and leaves an idle connection to the next channel. service is
 * for messages: "Spanner".
 */
extern GrpcChannel *grpc_channel_create(const char *service, const Endpoint *endpoint,
										TokenSource *tokens);

/*
 * Makes a call with one request and one reply, with retries. The reply is in the current memory
 * context. On failure, returns NULL and sets *status, for grpc_raise().
 */
extern void *grpc_unary(GrpcChannel *channel, const GrpcMethod *method,
						const ProtobufCMessage *request,
						const ProtobufCMessageDescriptor *reply_type, GrpcStatus *status);

/*
 * Starts a bidirectional stream. It is cancelled when the current memory context is reset. May
 * wait for a token, but not for the connection.
 */
extern GrpcCall *grpc_start(GrpcChannel *channel, const GrpcMethod *method);

/* Starts a server stream: grpc_start(), one request, grpc_close_send(). */
extern GrpcCall *grpc_start_with(GrpcChannel *channel, const GrpcMethod *method,
								 const ProtobufCMessage *request);

/*
 * Queues a message, without waiting or copying: the bytes must stay unchanged until the server has
 * answered them or the call has ended. Does nothing on a call that has ended.
 */
extern void grpc_send(GrpcCall *call, const void *data, size_t size);

/* How many queued messages have not wholly left, and so cannot have been answered. */
extern int grpc_unsent(const GrpcCall *call);

/* Tells the server that nothing follows the queued messages. */
extern void grpc_close_send(GrpcCall *call);

/*
 * Waits for the next message. Returns NULL once the call has ended and all were taken. The server
 * is held to a few megabytes ahead of the reader.
 */
extern GrpcMessage *grpc_receive(GrpcCall *call);

/* Whether grpc_receive() would return without waiting. Does not turn the loop. */
extern bool grpc_ready(const GrpcCall *call);

/* Waits until one of the calls is ready.  Each has its own patience, as in grpc_receive(). */
extern void grpc_wait(GrpcCall *const *calls, int count);

/* Fails a running call as grpc_receive() does after a silence, of so many milliseconds. */
extern void grpc_time_out(GrpcCall *call, int64 waited);

extern void grpc_release(GrpcMessage *message);

/*
 * Frees the call, cancelling it if it is still running, and returns its status, whose strings are
 * in the current memory context.
 */
extern GrpcStatus grpc_end(GrpcCall *call);

/*
 * Decides whether to start a failed call again. If so, it has slept or dropped the refused token,
 * as the status requires.
 */
extern bool grpc_retry(GrpcChannel *channel, const GrpcStatus *status, Retry *retry);

/*
 * Raises an error with your message, the status as its SQLSTATE and detail, and your hint (may be
 * NULL). Network failures bring a hint of their own.
 */
pg_noreturn extern void grpc_raise(const GrpcChannel *channel, const GrpcStatus *status,
								   const char *message, const char *hint);

#endif
