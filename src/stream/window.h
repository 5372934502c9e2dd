/*
 * window.h
 *		Sending protobuf rows over pipelined gRPC streams, until each is acknowledged.
 *
 * Rows are encoded straight into a batch.  A full batch joins the window of one stream, where it
 * stays until it is acknowledged, however many calls that takes.  While the window has no room the
 * writer waits, which stops the source.  A pool is one or more windows that share a budget of
 * memory, and that all move whenever one is waited for.
 *
 *		for each row:
 *			... proto_encode_row() into window_pool_buffer(pool) ...
 *			window_pool_add_row(pool);
 *		window_pool_close(pool);
 *
 * When one stream fails for good the pool is poisoned: it sends no more, collects what
 * acknowledgements it can within drain_budget, and has the protocol raise the error.
 */
#ifndef RIVET_STREAM_WINDOW_H
#define RIVET_STREAM_WINDOW_H

#include "lib/stringinfo.h"

#include "format/proto_row.h"
#include "net/grpc.h"

/* With a worker's other needs, this stays under 64 MB. */
#define WINDOW_DEFAULT_MEMORY INT64CONST(40000000)

#define WINDOW_GIVE_UP (-1)

typedef struct WindowPool WindowPool;

typedef struct WindowBatch
{
	int rows;
	int64 first_row; /* how many rows its window took before these */
	int64 ordinal;	 /* and how many the whole pool took */

	/* Private. */
	StringInfoData buffer;
	int start;	 /* of the rows; the room before them is for the envelope */
	int touched; /* the most that the buffer has held */
	dlist_node node;
} WindowBatch;

/* One stream.  The protocol may read the fields that are not private. */
typedef struct Window
{
	void *arg; /* from window_pool_add() */
	GrpcChannel *channel;
	Retry retry; /* for recover() to count in; zeroed by each new acknowledgement */

	/* Of the current call, or in recover() of the one that failed. */
	int64 sent; /* batches */
	int64 acked;
	bool greeted;

	/* Private. */
	WindowPool *pool;
	GrpcCall *call;
	dlist_head unacked; /* sent on this call, oldest first */
	dlist_head unsent;
	int batches; /* in both lists */
	int64 rows;
	int64 rows_sent; /* in `unacked` */
	int64 rows_taken;
	int64 suspects;		/* so many of the oldest rows hold one that was refused */
	int64 ack_deadline; /* or 0 */
	int64 start_at;		/* no new call before this */
	int64 leave_at;		/* when to take the next step in ending the call, or 0 */
	bool half_closed;
	GrpcStatus *breakage;
} Window;

/* Callbacks other than start() run in a short-lived memory context.  Any may raise an error. */
typedef struct WindowProtocol
{
	/* No batch is sent on a call until reply() has called window_greet(). */
	bool awaits_greeting;

	/* Calls grpc_start(), and sends the handshake if there is one.  Only once there are rows. */
	GrpcCall *(*start)(Window *window);

	/*
	 * Appends all of the request that precedes the batch's rows, which take `size` bytes.  Called
	 * again for each resend; window->sent is the request's number on this call, from 0.
	 */
	void (*wrap)(Window *window, const WindowBatch *batch, int size, StringInfo envelope);

	/* Reads a reply, and says what it means through the functions below. */
	void (*reply)(Window *window, const GrpcMessage *message);

	/*
	 * A call has ended, been broken or timed out with rows unacknowledged; a status of OK arrives
	 * as a transient UNAVAILABLE.  Returns the milliseconds to wait before they are sent again on
	 * a new call, or WINDOW_GIVE_UP.  Must not sleep, since other streams are running.
	 */
	int64 (*recover)(Window *window, const GrpcStatus *status);

	/* Raises the error for a window that gave up, once the pool has drained. */
	void (*raise)(Window *window, const GrpcStatus *status);

	/* Optional: which window takes the pool's nth batch, modulo their number.  Default: n. */
	int64 (*route)(void *first_arg, int64 n);
} WindowProtocol;

/* A batch is always admitted to an empty window of an empty pool.  Times are milliseconds. */
typedef struct WindowLimits
{
	int batch_rows;	   /* a batch is full at so many rows, */
	int batch_bytes;   /* or once it has so many bytes; */
	int request_bytes; /* a row that would take it past this goes in the next */

	int window_batches; /* unacknowledged on one stream */
	int64 window_rows;
	int64 pool_bytes; /* of buffers, on all streams */

	/* For the oldest batch, from when it became that.  Time spent in the source does not count. */
	int64 ack_timeout;
	int64 drain_budget;
} WindowLimits;

typedef struct WindowTotals
{
	int64 rows; /* acknowledged; the bytes are also added to run_totals */
	int64 bytes;
	int64 waited; /* microseconds for which the writer was held up */
} WindowTotals;

/* The pool lives in the current memory context, whose reset cancels its calls. */
extern WindowPool *window_pool_create(const WindowProtocol *protocol, const WindowLimits *limits);

/* Adds a stream.  Give each a channel of its own to give it a connection of its own. */
extern Window *window_pool_add(WindowPool *pool, GrpcChannel *channel, void *arg);

/* Where rows are appended.  The pointer stays the same; what lies before its `len` is not yours. */
extern StringInfo window_pool_buffer(WindowPool *pool);

/* Takes the row that was appended.  May wait, and may raise the pool's error. */
extern void window_pool_add_row(WindowPool *pool);

/* Waits until every row so far has been handed to a call.  The pool may then be left alone. */
extern void window_pool_send(WindowPool *pool);

/* Waits until every row so far is acknowledged. */
extern void window_pool_flush(WindowPool *pool);

/* Flushes, and ends the calls in good order. */
extern void window_pool_close(WindowPool *pool);

extern const WindowTotals *window_pool_totals(const WindowPool *pool);

/* For reply(): the handshake has been answered. */
extern void window_greet(Window *window);

/*
 * For reply() and recover(): the first `count` batches of this call are durable.  A stale count
 * changes nothing, and one beyond what was sent breaks the call.
 */
extern void window_ack(Window *window, int64 count);

/* For reply(): the server will end the call in so many milliseconds.  This is no failure. */
extern void window_rotate(Window *window, int64 time_left);

/* For reply(): ends the call, and has recover() judge this status, which is copied. */
extern void window_break(Window *window, const GrpcStatus *status);

/*
 * For recover(), when a service refuses a row without saying which.  Has the next calls send ever
 * fewer of the rows in doubt.  Returns true once the oldest row was refused on its own.
 */
extern bool window_narrow(Window *window);

/*
 * For recover(): gives up a row of the oldest batch, which then holds the rows before that one if
 * there are any.  Later rows keep their ordinals, and their `first_row` moves up.
 */
extern void window_drop_row(Window *window, int index);

/* The oldest unacknowledged batch, or NULL. */
extern const WindowBatch *window_oldest(const Window *window);

/* A batch's rows from the one at `index` on, for proto_describe_row(). */
extern Span window_batch_rows(const WindowBatch *batch, int index);

#endif
